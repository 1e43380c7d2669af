"""The terminal output of a trial's analysis."""

from typing import TYPE_CHECKING

from leafscope.cli import console

if TYPE_CHECKING:
    from leafscope.trials.analysis import TrialAnalysis


def report_analysis(analysis: "TrialAnalysis", print_tables: bool) -> None:
    """Log the analysis's notes, after each stratum's table if `print_tables`."""
    from rich import box
    from rich.table import Column, Table
    from rich.text import Text

    from leafscope.trials.analysis_report import describe_test, format_summary_table

    for stratum in analysis.strata if print_tables else ():
        (first, *others), rows = format_summary_table(stratum)
        columns = (Column(heading, justify="right", overflow="fold") for heading in others)
        title = Text(console.sanitise_text(stratum.name or "Means of plots"))
        table = Table(Column(first, overflow="fold"), *columns, title=title, box=box.SIMPLE_HEAD)
        for row in rows:
            table.add_row(*(Text(console.sanitise_text(cell)) for cell in row))
        console.stdout.print(table)
        console.print_lines(describe_test(stratum))
    for note in analysis.notes:
        console.log_message(note)
