"""A study's report files: JSON, Markdown, CSV, and HTML with charts."""

import json
from pathlib import Path

from leafscope.core.files import write_text
from leafscope.reporting import charts
from leafscope.reporting.csv_writer import open_csv_writer
from leafscope.reporting.environment import format_percent, render_template
from leafscope.studies.config import StudyConfig
from leafscope.studies.results import StudyResult, StudyTable

JSON_FILE, MARKDOWN_FILE, HTML_FILE, CSV_FILE = "study.json", "study.md", "study.html", "study.csv"
REPORT_FILES = JSON_FILE, MARKDOWN_FILE, HTML_FILE, CSV_FILE
CSV_COLUMNS = ("table", "method", "arm", "measure", "value", "low", "high", "seeds")


def write_report(result: StudyResult, config: StudyConfig, directory: Path) -> None:
    """Write the four report files in `directory`."""
    write_text(directory / JSON_FILE, json.dumps(result.to_dict(), indent=1))
    write_text(directory / MARKDOWN_FILE, result.format_markdown())
    page = render_template("study.html", study=result, config=config, render_chart=_render_chart)
    write_text(directory / HTML_FILE, page)
    csv_rows = []
    for table in result.tables:
        for row in table.rows:
            method, *arm = row.description.values()
            for title, metric in row.metrics.items():
                numbers = metric["value"], *metric["interval"], len(metric["seeds"])
                csv_rows.append((table.title, method, ", ".join(arm), title, *numbers))
    with open_csv_writer(directory / CSV_FILE, CSV_COLUMNS) as write_rows:
        write_rows(dict(zip(CSV_COLUMNS, cells, strict=True)) for cells in csv_rows)


def _render_chart(table: StudyTable, title: str) -> str:
    """Plot the metric `title` with its interval, on one line for each row that has it."""
    rows = [row for row in table.rows if title in row.metrics]
    figure = charts.create_figure((6, 0.7 + 0.5 * len(rows)))
    axes = charts.create_axes(f"{title}, %", "", y_range=(len(rows) - 0.7, -0.7), figure=figure)
    axes.set_yticks([])
    for y, row in enumerate(rows):
        metric, style = row.metrics[title], charts.get_line_style()
        label = ", ".join(filter(None, row.description.values()))
        axes.text(1, y - 0.25, label, in_layout=False)
        axes.plot([100 * bound for bound in metric["interval"]], [y, y], **style)
        tooltip = charts.TOOLTIP + format_percent(metric["value"])
        axes.plot(100 * metric["value"], y, marker="o", gid=tooltip, **style)
    return charts.render_svg(axes)
