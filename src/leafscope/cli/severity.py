"""`leafscope severity measure` and `leafscope severity fit`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope import severity
from leafscope.cli import console, options
from leafscope.cli.camera import add_camera_options
from leafscope.cli.trial import report_analysis
from leafscope.core.errors import UsageError

if TYPE_CHECKING:
    from rich.text import Text

    from leafscope.imaging.camera import Camera
    from leafscope.trials.progress import DiseaseProgress

MIN_RELIABLE_CONCORDANCE = 0.9
MAX_DETAILED_PHOTOS = 5  # with more photos, the table has no row for each leaf

app = typer.Typer(no_args_is_help=True, help="Measure the diseased fraction of each leaf's area.")


@app.command("measure")
@add_camera_options
def measure_severity(
    paths: options.PathsArgument,
    camera: "Camera",
    model: options.ModelOption = "severity",
    dpi: Annotated[
        str | None, typer.Option("--dpi", metavar="N|file", help="The scan's resolution, for mm².")
    ] = None,
    pixels_per_mm: Annotated[
        float | None, typer.Option("--pixels-per-mm", help="The photos' scale, read from a ruler.")
    ] = None,
    table: Annotated[
        Path | None,
        typer.Option("--table", dir_okay=False, help="CSV of photo, plant and date, for a trial."),
    ] = None,
    dates: options.DatesOption = None,
    check: options.CheckOption = None,
    design: options.DesignOption = None,
    as_json: options.JsonLinesOption = False,
    csv: options.CsvOption = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", file_okay=False, help="Write overlays, masks and curves here."),
    ] = None,
    overwrite: options.OverwriteResultsOption = False,
) -> None:
    """Segment leaves and lesions, and report the percentage of leaf area that is diseased."""
    from leafscope.cli.outputs import create_request, guard_results
    from leafscope.cli.table import print_photo_table
    from leafscope.imaging.sources import ExpandedSources, get_source_name
    from leafscope.inference.model_directory import identify_model
    from leafscope.severity.report import IMAGE_SUFFIXES, open_leaf_table, save_images
    from leafscope.trials.analysis_report import ANALYSIS_FILES
    from leafscope.trials.design import read_trial
    from leafscope.trials.options import AnalysisOptions
    from leafscope.trials.progress import DiseaseProgress
    from leafscope.trials.report import PROGRESS_FILES, write_progress

    for name, value in {"dates": dates, "check": check, "design": design}.items():
        if value is not None and not table:
            raise UsageError(f"--{name} needs --table")
    severity_model = severity.load(model)
    photos = ExpandedSources(severity_model.resolve_camera(camera).expand(paths))
    results = severity_model.stream(photos, dpi=dpi, pixels_per_mm=pixels_per_mm, camera=camera)
    trial, names = None, tuple[str, ...]()
    if table:
        trial = read_trial(
            table, map(get_source_name, photos), dates, AnalysisOptions(check, design)
        )
        names = PROGRESS_FILES + (ANALYSIS_FILES if trial.options else ())
    inputs = [identify_model(model), *([table] if table else [])]
    request = create_request("severity measure", inputs, photos, overwrite)
    guard = guard_results(request, csv, out, IMAGE_SUFFIXES, names)
    rows, measurements, advice, statuses = [], {}, dict[str, None](), Counter[str]()
    with guard as (csv_path, output), open_leaf_table(csv_path, trial) as write_result:
        for result in console.track_progress(results, len(photos), "Measuring"):
            statuses[result.status] += 1
            measurements[result.source] = result.to_measurement()
            if as_json:
                console.print_json(result.to_dict(), writes_files=bool(csv or out))
            rows += list(_format_rows(result, detailed=len(photos) <= MAX_DETAILED_PHOTOS))
            if result.reason:
                advice[f"Withheld ({result.reason.replace('_', ' ')}): {result.advice}"] = None
            write_result(result)
            if result.error:
                request.failed_sources.add(result.source)
            elif output:
                save_images(result, output.staging)
                output.publish_files(result.source)
        progress = DiseaseProgress.from_measurements(trial, measurements) if trial else None
        if progress and output:
            write_progress(progress, output.staging)
    if not as_json:
        print_photo_table(("Status", "Note", "Diseased", "Lesions"), rows, advice, statuses)
        if progress:
            _print_progress(progress)
    for note in progress.notes if progress else ():
        console.log_message(note)
    if progress and progress.analysis:
        report_analysis(progress.analysis, print_tables=not as_json)
    if out:
        pages = " and ".join(name for name in names if name.endswith(".html"))
        console.log_message(f"The results are in {out}" + f"; open {pages}" * bool(pages))
    elif trial:
        console.log_message("Add --out DIR for the curves and each plant's AUDPC.")
    if statuses["error"]:
        raise typer.Exit(1)


@app.command("fit")
@add_camera_options
def fit_severity_model(
    dataset: Annotated[Path, typer.Argument(help="A directory with images/ and masks/.")],
    out: Annotated[Path, typer.Option("--out", help="The model directory to write.")],
    camera: "Camera",
    overwrite: options.OverwriteOption = False,
) -> None:
    """Adapt the segmentation to your crop, from five masks or more."""
    failures: list[str] = []
    metrics = severity.fit(
        dataset,
        out=out,
        camera=camera,
        overwrite=overwrite,
        progress=console.track_progress,
        log=console.log_message,
        on_skip=lambda photo, cause: failures.append(f"Skipped {photo}: {cause}"),
    ).spec.fit
    assert metrics
    concordances = metrics.concordance, metrics.concordance_before
    after, before = ("undefined" if value is None else f"{value:.3f}" for value in concordances)
    console.print_lines(
        f"Fitted on {metrics.masks} masks; the model is in {out}",
        f"Cross-validated: concordance {after}, lesion IoU {metrics.lesion_iou:.2f}.",
        f"As shipped: concordance {before}, lesion IoU {metrics.lesion_iou_before:.2f}.",
    )
    if (metrics.concordance or 0) <= (metrics.concordance_before or -1):
        console.print_lines(
            "Fitting did not help on these masks; the shipped model is the safer one."
        )
    if (metrics.concordance or 0) < MIN_RELIABLE_CONCORDANCE:
        console.print_lines(
            "That is too low to rely on. Add masks, from healthy to badly diseased."
        )
    console.report_failures(failures)


def _format_rows(result: "severity.Severity", detailed: bool) -> "Iterator[tuple[str, list[Text]]]":
    """Yield the photo's name and cells; then those of each of several leaves, if `detailed`."""
    from rich.text import Text

    from leafscope.cli.table import STATUS_STYLES

    photo, has_several = result.to_dict(), len(result.leaves) > 1
    note = f"{len(result.leaves)} leaves" if has_several else result.error
    entries = [(result.source, photo["status"], note, photo)]
    for number, leaf in enumerate(photo["leaves"] if has_several and detailed else (), start=1):
        entries.append(("", "withheld" if leaf["reason"] else "measured", f"leaf {number}", leaf))
    for name, status, note, values in entries:
        area, percent = values["leaf_area_mm2"], values["severity_percent"]
        notes = note, area and f"{area:.0f} mm²", (values["reason"] or "").replace("_", " ")
        metrics = ("", "") if percent is None else (f"{percent:.1f}%", str(values["lesion_count"]))
        texts = console.sanitise_text(", ".join(filter(None, notes))), *metrics
        yield name, [Text(status, STATUS_STYLES.get(status, "")), *map(Text, texts)]


def _print_progress(progress: "DiseaseProgress") -> None:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from leafscope.trials.report import SUMMARY_HEADINGS, SUMMARY_LEGEND, format_summary

    columns = (Column(heading, justify="right", overflow="fold") for heading in SUMMARY_HEADINGS)
    table = Table(Column("Treatment", overflow="fold"), *columns, box=box.SIMPLE_HEAD, padding=0)
    for treatment in progress.treatments:
        table.add_row(
            Text(console.sanitise_text(treatment.name or "all")), *format_summary(treatment)
        )
    console.stdout.print(table)
    console.print_lines(SUMMARY_LEGEND)
