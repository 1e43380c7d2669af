"""`leafscope cluster`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope.cli import console, options
from leafscope.cli.camera import add_camera_options

if TYPE_CHECKING:
    from leafscope.clustering.results import ClusteringResult
    from leafscope.imaging.camera import Camera

RESULT_FILE = "clusters.json"
CLUSTER_SHEET, FEATURE_SHEET = "cluster-{}-of-{}", "features"
COLUMNS = ("source", "cluster", "distance", "error")
_FEATURES_HELP = "auto, all, or numbers from the feature sheet: 3,17."


@add_camera_options
def cluster_photos(
    paths: options.PathsArgument,
    camera: "Camera",
    method: Annotated[str, typer.Option(help="symptoms or clu-ae.")] = "symptoms",
    k: Annotated[
        int | None,
        typer.Option("--k", "-k", help="The number of clusters.", show_default="best of 2 to 4"),
    ] = None,
    as_json: options.JsonLinesOption = False,
    csv: options.CsvOption = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write a sheet for each cluster here.")
    ] = None,
    features: Annotated[
        str | None,
        typer.Option(help=_FEATURES_HELP, show_default="auto", rich_help_panel="Autoencoder"),
    ] = None,
    side: options.SideOption = None,
    epochs: options.EpochsOption = None,
    seed: int = 0,
    overwrite: options.OverwriteResultsOption = False,
) -> None:
    """Group unlabelled leaves by their symptoms."""
    from leafscope.cli.outputs import create_request, guard_results
    from leafscope.clustering.api import cluster
    from leafscope.imaging.discovery import ANNOTATED_SUFFIX
    from leafscope.imaging.sources import ExpandedSources
    from leafscope.reporting.csv_writer import open_csv_writer

    photos = ExpandedSources(camera.expand(paths))
    request = create_request("cluster", (), photos, overwrite)
    # The sheets' names depend on the number of clusters, which may not be known yet.
    sheets = out.glob(CLUSTER_SHEET.format("*", k or "*") + ANNOTATED_SUFFIX) if out else ()
    names = [RESULT_FILE, FEATURE_SHEET + ANNOTATED_SUFFIX, *(path.name for path in sheets)]
    guard = guard_results(request, csv, out, names=names)
    with guard as (csv_path, output), open_csv_writer(csv_path, COLUMNS) as write_rows:
        result = cluster(
            photos,
            method=method,
            k=k,
            camera=camera,
            features=features,
            side=side,
            epochs=epochs,
            seed=seed,
            progress=console.track_progress if method == "symptoms" else console.log_progress,
        )
        write_rows(member.to_dict() for member in result.members)
        request.failed_sources.update(member.source for member in result.members if member.error)
        if output:
            _save_result(result, output.staging)
    if as_json:
        for member in result.members:
            console.print_json(member.to_dict())
    else:
        _print_summary(result)
    if out:
        console.log_message(f"The sheets are in {out}")
    console.report_failures([f"Skipped {m.source}: {m.error}" for m in result.members if m.error])


def _print_summary(result: "ClusteringResult") -> None:
    from rich import box
    from rich.table import Table

    table = Table("k", "Silhouette", "Davies-Bouldin", "", box=box.SIMPLE_HEAD, pad_edge=False)
    for quality in result.quality:
        metrics = f"{quality.silhouette:.2f}", f"{quality.davies_bouldin:.2f}"
        table.add_row(str(quality.k), *metrics, "chosen" if quality.k == result.k else "")
    console.stdout.print(table)
    for number in range(1, result.k + 1):
        members = result.get_members(number)
        examples = ", ".join(member.short_path for member in members[:3])
        console.print_lines(f"Cluster {number}: {len(members)} photos, such as {examples}")
    if result.features:
        console.print_lines(f"Features: {', '.join(map(str, result.features))}")
    else:
        console.print_lines(
            "Cluster 1 has the fewest symptoms. A larger --k separates types of symptom."
        )


def _save_result(result: "ClusteringResult", directory: Path) -> None:
    from leafscope.core.files import write_text
    from leafscope.imaging.drawing.output import save_plot

    write_text(directory / RESULT_FILE, json.dumps(result.to_dict(), indent=1))
    for number in range(1, result.k + 1):
        save_plot(CLUSTER_SHEET.format(number, result.k), result.plot(number), directory)
    if result.draw_feature_sheet:
        save_plot(FEATURE_SHEET, result.draw_feature_sheet(), directory)
