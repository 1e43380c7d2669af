"""`leafscope anomaly fit` and `leafscope anomaly score`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope import anomaly
from leafscope.cli import console, options
from leafscope.cli.camera import add_camera_options

if TYPE_CHECKING:
    from leafscope.imaging.camera import Camera

RECOMMENDED_HELD_OUT_COUNT = 20
COLUMNS = (
    "source",
    "status",
    "score",
    "threshold",
    "anomalous",
    "cue",
    "x",
    "y",
    "error",
    "reason",
)
RANKING_SHEET, RECONSTRUCTION_SUFFIX = "ranking", ".bands"
_FALSE_ALARM_HELP = "The fraction of healthy leaves to flag."

app = typer.Typer(no_args_is_help=True, help="Find disease from healthy leaves alone.")


@app.command("fit")
@add_camera_options
def fit_model(
    healthy: Annotated[
        list[str], typer.Argument(metavar="HEALTHY...", help="Photos or directories of photos.")
    ],
    out: Annotated[Path, typer.Option(help="The model directory to write.")],
    camera: "Camera",
    method: Annotated[
        str, typer.Option(help="patches, or ano-ae-s3, -s5, -m3, -m5 or -b3; ano-ae is b3.")
    ] = "patches",
    false_alarm: Annotated[float, typer.Option(help=_FALSE_ALARM_HELP)] = 0.05,
    keep_suspects: Annotated[
        bool, typer.Option("--keep-suspects", help="Treat every photo as healthy, even outliers.")
    ] = False,
    score: Annotated[
        str | None,
        typer.Option(help="s_x or s_z.", show_default="s_z", rich_help_panel="Autoencoder"),
    ] = None,
    side: options.SideOption = None,
    epochs: options.EpochsOption = None,
    seed: Annotated[int, typer.Option(rich_help_panel="Autoencoder")] = 0,
    overwrite: options.OverwriteOption = False,
) -> None:
    """Fit a model to photos of healthy leaves."""
    failures: list[str] = []
    spec = anomaly.fit(
        healthy,
        out=out,
        method=method,
        false_alarm=false_alarm,
        keep_suspects=keep_suspects,
        camera=camera,
        score=score,
        side=side,
        epochs=epochs,
        seed=seed,
        overwrite=overwrite,
        progress=console.track_progress if method == "patches" else console.log_progress,
        on_skip=lambda photo, cause: failures.append(f"Skipped {photo}: {cause}"),
    ).spec
    console.print_lines(f"Fitted on {spec.photos} photos; the model is in {out}")
    threshold = f"The threshold is {spec.threshold:.3g}, for {100 * false_alarm:g}% false alarms"
    console.print_lines(f"{threshold}, from {len(spec.healthy_scores)} held-out leaves.")
    if len(spec.healthy_scores) < max(RECOMMENDED_HELD_OUT_COUNT, 1 / false_alarm - 1):
        console.print_lines(
            "That is too few to be sure of the rate; more healthy photos would help."
        )
    if spec.suspects:
        console.print_lines(
            "These outliers were excluded. If they are healthy, add --keep-suspects."
        )
        console.print_lines(
            *(f"  {outlier.score:8.3g}  {outlier.source}" for outlier in spec.suspects)
        )
    console.report_failures(failures)


@app.command("score")
@add_camera_options
def score_photos(
    paths: options.PathsArgument,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A directory from `anomaly fit`.")],
    camera: "Camera",
    false_alarm: Annotated[
        float | None, typer.Option(help=_FALSE_ALARM_HELP, show_default="the model's")
    ] = None,
    as_json: options.JsonLinesOption = False,
    csv: options.CsvOption = None,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write heat maps and a ranked sheet here.")
    ] = None,
    overwrite: options.OverwriteResultsOption = False,
) -> None:
    """Rank leaves by how abnormal they are, and show where."""
    from leafscope.anomaly.report import draw_ranking
    from leafscope.cli.outputs import create_request, guard_results
    from leafscope.imaging.discovery import ANNOTATED_SUFFIX
    from leafscope.imaging.drawing.output import save_photo_plot, save_plot
    from leafscope.imaging.sources import ExpandedSources
    from leafscope.reporting.csv_writer import open_csv_writer

    spec = (loaded_model := anomaly.load(model)).spec
    photos = ExpandedSources(spec.reader.override_camera(camera).camera.expand(paths))
    stream = loaded_model.stream(photos, camera=camera, false_alarm=false_alarm)
    request = create_request("anomaly score", [model], photos, overwrite)
    suffixes = [ANNOTATED_SUFFIX]
    if spec.autoencoder:
        suffixes.append(RECONSTRUCTION_SUFFIX + ANNOTATED_SUFFIX)
    guard = guard_results(request, csv, out, suffixes, [RANKING_SHEET + ANNOTATED_SUFFIX])
    results = []
    with guard as (csv_path, output), open_csv_writer(csv_path, COLUMNS) as write_rows:
        for result in console.track_progress(stream, len(photos), "Scoring"):
            results.append(result)
            if as_json:
                console.print_json(result.to_dict(), writes_files=bool(csv or out))
            write_rows([result.to_dict() | dict(zip("xy", result.spot or (), strict=False))])
            if result.error:
                request.failed_sources.add(result.source)
            elif output:
                save_photo_plot(result.source, result.plot(), output.staging)
                if spec.autoencoder:
                    sheet = loaded_model.draw_reconstruction(result.source, camera=camera)
                    save_photo_plot(result.source, sheet, output.staging, RECONSTRUCTION_SUFFIX)
                output.publish_files(result.source)
        if output:
            save_plot(RANKING_SHEET, draw_ranking(results), output.staging)
    if not as_json:
        _print_ranking(results)
    if out:
        console.log_message(f"The heat maps are in {out}")
    if any(result.error for result in results):
        raise typer.Exit(1)


def _print_ranking(results: "list[anomaly.Anomaly]") -> None:
    from rich.text import Text

    from leafscope.anomaly.report import rank_results
    from leafscope.cli.table import STATUS_STYLES, print_photo_table

    rows = []
    for result in rank_results(results):
        status = Text(result.status, STATUS_STYLES.get(result.status, ""))
        detail = Text(console.sanitise_text(result.error or result.advice or result.cue or ""))
        score = Text("" if result.score is None else f"{result.score:.3g}")
        rows.append((result.source, [status, detail, score]))
    notes = {f"The threshold is {result.threshold:.3g}." for result in results}
    print_photo_table(("Status", "Cue", "Score"), rows, notes, Counter(r.status for r in results))
