"""`leafscope evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope.cli import console
from leafscope.cli.camera import add_camera_options
from leafscope.cli.options import OverwriteResultsOption, TilesOption
from leafscope.core.errors import UsageError

if TYPE_CHECKING:
    from leafscope.imaging.camera import Camera
    from leafscope.metrics.evaluation import Evaluation

REPORT_JSON, REPORT_HTML = "report.json", "report.html"


@add_camera_options
def run_evaluation(
    dataset: Annotated[
        list[Path],
        typer.Argument(
            help="Class directories, YOLO, Pascal VOC, COCO, or a CSV of paths and labels. Several "
            "data sets, or a directory of SOURCE/SPLIT/CLASS, give results by source."
        ),
    ],
    camera: "Camera",
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|DIR", help="Repeat it to compare anomaly models.", show_default="field"
        ),
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="train, valid or test.", show_default="test")
    ] = None,
    crop: Annotated[
        list[str] | None,
        typer.Option(help="The crop of classes that name none; once, or for each data set."),
    ] = None,
    healthy: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The healthy class, for anomaly models.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every metric as JSON.")] = False,
    out: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write report.html and report.json here.")
    ] = None,
    unknown_classes: Annotated[
        bool, typer.Option("--unknown-classes", help="Measure answers on classes the model lacks.")
    ] = False,
    tiles: TilesOption = "auto",
    overwrite: OverwriteResultsOption = False,
) -> None:
    """Measure a model on labelled photos."""
    from leafscope import dispatch
    from leafscope.anomaly import report as anomaly_report
    from leafscope.cli.outputs import guard_results
    from leafscope.core.files import write_text
    from leafscope.core.outputs import OutputRequest
    from leafscope.diagnosis.evaluation import report as diagnosis_report
    from leafscope.diagnosis.tiling import parse_tiles
    from leafscope.inference.model_directory import identify_model, locate_model, read_task
    from leafscope.severity import report as severity_report

    models = model or ["field"]
    tasks = {read_task(locate_model(name)) for name in models}
    if len(models) > 1 and tasks != {"anomaly"}:
        raise UsageError("only anomaly models can be compared in one report")
    inputs = [*dataset, f"split={split or 'test'}", *map(identify_model, models)]
    inputs += [f"crop={name}" for name in crop or ()]
    inputs += [f"tiles={tiles}"] * (tiles != "auto")
    request = OutputRequest("evaluate", inputs, overwrite=overwrite)
    results = []
    with guard_results(request, None, out, names=[REPORT_JSON, REPORT_HTML]) as (_, output):
        for name in models:
            result = dispatch.evaluate(
                dataset,
                model=name,
                split=split,
                crop=crop,
                healthy=healthy,
                camera=camera,
                tiles=parse_tiles(tiles),
                unknown_classes=unknown_classes,
                progress=console.track_progress,
            )
            results.append(result)
            if as_json:
                console.print_json(result.to_dict(), writes_files=bool(out))
            else:
                _print_metrics(result)
        if output:
            reports = [result.to_dict() for result in results]
            document = reports if reports[1:] else reports[0]
            write_text(output.staging / REPORT_JSON, json.dumps(document, indent=1))
            other_reports = {"anomaly": anomaly_report, "severity": severity_report}
            report = other_reports.get(tasks.pop(), diagnosis_report)
            write_text(output.staging / REPORT_HTML, report.render_evaluation_report(results))
    for note in dict.fromkeys(note for result in results for note in result.notes):
        console.log_message(note)
    if out:
        console.log_message(f"The report is {out / REPORT_HTML}")


def _print_metrics(result: "Evaluation") -> None:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from leafscope.diagnosis.evaluation.source_table import build_source_table
    from leafscope.reporting.environment import format_interval, format_percent
    from leafscope.reporting.metric_titles import METRIC_TITLES

    metrics = {METRIC_TITLES[name]: metric for name, metric in result.summary["metrics"].items()}
    if len(curves := result.summary.get("roc", ())) > 1:
        metrics |= {f"AUROC of {curve['score']}": curve["auroc"] for curve in curves}
    for row in result.summary.get("grades", ()):
        for name in ("auroc", "recall"):
            metrics[f"Grade {row['grade']}: {METRIC_TITLES[name]}"] = row[name]
    columns = (Column(heading, justify="right") for heading in ("%", "95% interval", "Photos"))
    title = console.sanitise_text(f"{result.model} on {result.dataset}, {result.split}")
    table = Table(title, *columns, box=box.SIMPLE_HEAD)
    for name, metric in metrics.items():
        cells = format_percent(metric["value"]), format_interval(metric["interval"])
        table.add_row(Text(console.sanitise_text(name)), *cells, str(metric["photos"]))
    console.stdout.print(table)
    if rows := build_source_table(result.summary):
        (first_heading, *headings), *rows = rows
        # One word to a line leaves the width to the source names.
        columns = (Column(x.replace(" ", "\n"), justify="right", overflow="fold") for x in headings)
        first_column = Column(first_heading, overflow="fold", min_width=12)
        table = Table(first_column, *columns, box=box.SIMPLE_HEAD, padding=0)
        for row in rows:
            table.add_row(*(Text(console.sanitise_text(cell)) for cell in row))
        console.stdout.print(table)
