"""`leafscope survey`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from leafscope.cli import console
from leafscope.cli.options import (
    CheckOption,
    DatesOption,
    DesignOption,
    ModelOption,
    OverwriteResultsOption,
    TilesOption,
)
from leafscope.cli.trial import report_analysis

if TYPE_CHECKING:
    from leafscope.surveying.api import SurveyResult

_MAX_CONDITION_ROWS = 15


def run_survey(
    photos: Annotated[
        str, typer.Argument(metavar="DIR", help="A directory, a video, or a URL such as s3://...")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The output directory.", show_default="NAME-survey")
    ] = None,
    model: ModelOption = "field",
    crop: Annotated[str | None, typer.Option(help="Consider only this crop's labels.")] = None,
    tiles: TilesOption = "auto",
    table: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False, help="A CSV of photo and plot, plant, treatment, date or position."
        ),
    ] = None,
    dates: DatesOption = None,
    check: CheckOption = None,
    design: DesignOption = None,
    every: Annotated[float, typer.Option(help="Seconds between a video's frames.")] = 2.0,
    cell: Annotated[float, typer.Option(help="The side of a grid cell, in metres.")] = 20.0,
    treat_above: Annotated[
        float, typer.Option(help="The diseased fraction from which a cell is to be treated.")
    ] = 0.2,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Diagnose on this Ray cluster.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Remove the results of photos that are gone from DIR.")
    ] = False,
    overwrite: OverwriteResultsOption = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Compute incidence and maps for a field. Run it again to resume, or to add photos."""
    from leafscope.diagnosis.tiling import parse_tiles
    from leafscope.surveying import api

    logged_notes = set()

    def log_note(note: str) -> None:
        logged_notes.add(note)
        console.log_message(note)

    result = api.survey(
        photos,
        out=out,
        model=model,
        crop=crop,
        tiles=parse_tiles(tiles),
        table=table,
        dates=dates,
        check=check,
        design=design,
        every=every,
        cell=cell,
        treat_above=treat_above,
        ray=ray,
        prune=prune,
        overwrite=overwrite,
        progress=console.track_progress,
        log=log_note,
    )
    if as_json:
        console.print_json(result.to_dict())
    else:
        _print_summary(result)
    if result.analysis:
        report_analysis(result.analysis, print_tables=not as_json)
        console.log_message(f"The trial's report is {result.out / 'trial.html'}")
    for note in (*result.notes, f"The report is {result.out / 'report.html'}"):
        if note not in logged_notes:
            console.log_message(note)
    console.report_failures([f"{name}: {cause}" for name, cause in result.failures])


def _print_summary(result: "SurveyResult") -> None:
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from leafscope.knowledge.labels import describe
    from leafscope.reporting.environment import format_interval, format_percent

    headings = ("Units", "% of answered", "95% interval", "% of all, bounds")
    table = Table("", *(Column(text, justify="right") for text in headings), box=box.SIMPLE_HEAD)
    overall, *conditions = sorted(result.incidence, key=lambda row: -row["affected"])
    for row in (overall, *conditions[:_MAX_CONDITION_ROWS]):
        name = describe(row["condition"]).name if row["condition"] else "Any disease"
        ranges = (row["interval_low"], row["interval_high"]), (row["at_least"], row["at_most"])
        cells = format_percent(row["incidence"]), *map(format_interval, ranges)
        table.add_row(Text(console.sanitise_text(name)), str(row["affected"]), *cells)
    console.stdout.print(table)
    if omitted_count := len(conditions[_MAX_CONDITION_ROWS:]):
        console.print_lines(f"Rarer diseases, listed in incidence.csv: {omitted_count}")
    if abnormal_count := overall["abnormal"]:
        console.print_lines(f"Units to scout that are abnormal, cause unknown: {abnormal_count}")
    counts = ", ".join(f"{count} {status}" for status, count in result.photos.items())
    console.print_lines(
        f"{sum(result.photos.values())} photos, {result.diagnosed} done now: {counts}"
    )
