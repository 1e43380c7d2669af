"""`leafscope diagnose`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope.cli import console, options
from leafscope.cli.camera import add_camera_options

if TYPE_CHECKING:
    from leafscope.imaging.camera import Camera


_MAX_DETAILED_PHOTOS = 5  # up to this count, the table has a row for each leaf

_CROP = typer.Option("--crop", help="Consider only this crop's labels.")
_MIN_SCORE = typer.Option(
    "--min-score", help="List leaves from this score up, 0 to 1.", show_default="the model's"
)
_SEVERITY = typer.Option("--severity", help="Add each leaf's diseased area in percent.")
_SEVERITY_MODEL = typer.Option(
    "--severity-model", metavar="DIR", help="Add severity with a model from `severity fit`."
)
_OUT = typer.Option("--out", file_okay=False, help="Write annotated images to this directory.")


@add_camera_options
def diagnose_photos(
    paths: options.PathsArgument,
    camera: "Camera",
    model: options.ModelOption = "field",
    crop: Annotated[str | None, _CROP] = None,
    min_score: Annotated[float | None, _MIN_SCORE] = None,
    tiles: options.TilesOption = "auto",
    severity: Annotated[bool, _SEVERITY] = False,
    severity_model: Annotated[str | None, _SEVERITY_MODEL] = None,
    as_json: options.JsonLinesOption = False,
    csv: options.CsvOption = None,
    output_directory: Annotated[Path | None, _OUT] = None,
    overwrite: options.OverwriteResultsOption = False,
) -> None:
    """Detect leaves in photos, and report each one's disease and the confidence."""
    from leafscope.cli.outputs import create_request, guard_results
    from leafscope.cli.table import DiagnosisTable
    from leafscope.diagnosis import api, csv_rows
    from leafscope.imaging.discovery import ANNOTATED_SUFFIX
    from leafscope.imaging.drawing.output import save_photo_plot
    from leafscope.imaging.sources import ExpandedSources
    from leafscope.inference.model_directory import identify_model
    from leafscope.reporting.csv_writer import open_csv_writer

    loaded_model, severity_option = api.load(model, camera), severity_model or severity
    photos = ExpandedSources(loaded_model.expand_sources(paths))
    results = loaded_model.stream(
        photos,
        crop=crop,
        min_score=min_score,
        severity=severity_option,
        tiles=loaded_model.check_tiles(tiles),
    )
    model_names = [model, severity_model or "severity"] if severity_option else [model]
    request = create_request("diagnose", [*map(identify_model, model_names)], photos, overwrite)
    columns = csv_rows.list_columns(has_severity=bool(severity_option))
    table = DiagnosisTable(detailed=len(photos) <= _MAX_DETAILED_PHOTOS)
    status_counts: Counter[str] = Counter()
    destinations = guard_results(request, csv, output_directory, [ANNOTATED_SUFFIX])
    with destinations as (csv_path, output), open_csv_writer(csv_path, columns) as write_rows:
        for result in console.track_progress(results, len(photos), "Diagnosing"):
            status_counts[result.status] += 1
            if as_json:
                console.print_json(result.to_dict(), writes_files=bool(csv or output_directory))
            else:
                table.add_diagnosis(result)
            write_rows(csv_rows.build_leaf_rows(result))
            if result.error:
                request.failed_sources.add(result.source)
            elif output:
                save_photo_plot(result.source, result.plot(), output.staging)
                output.publish_files(result.source)
    if not as_json:
        table.print_table(status_counts)
    if output_directory:
        console.log_message(f"Annotated images are in {output_directory}")
    if status_counts["error"]:
        raise typer.Exit(1)
