"""A trial's output files: three CSV tables and an HTML page with the progress curves."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from leafscope.core.files import write_text
from leafscope.core.types import Array
from leafscope.reporting import charts
from leafscope.reporting.csv_writer import open_csv_writer
from leafscope.trials.analysis_report import write_analysis
from leafscope.trials.curves import SeveritySeries, TreatmentSummary
from leafscope.trials.progress import DiseaseProgress

PROGRESS_FILES = ("progress.csv", "audpc.csv", "treatments.csv", "progress.html")
SUMMARY_HEADINGS = ("Days", "Rank", "AUDPC, %-days", "Missing", "Mean", "Standard error", "Plants")
SUMMARY_LEGEND = (
    "AUDPC is of all plants; a range puts every missing measurement at 0% and at 100%. Rank 1 is "
    "the lowest, and is given only where no range overlaps. Mean and standard error are of the "
    "plants measured on the first and last day."
)


def format_summary(treatment: TreatmentSummary) -> list[str]:
    """Return the text under each of `SUMMARY_HEADINGS`."""
    expected_count = sum(len(p.measurements) for curve in treatment.curves for p in curve.points)
    return [
        "{:g} to {:g}".format(*treatment.span),
        str(treatment.rank or "-"),
        " to ".join(dict.fromkeys(map(_format_area, treatment.audpc_bounds or [None]))),
        f"{sum(treatment.missing_counts.values())} of {expected_count}",
        *map(_format_area, (treatment.audpc, treatment.standard_error)),
        f"{len(treatment.areas)} of {len(treatment.curves)}",
    ]


def write_progress(progress: DiseaseProgress, directory: Path) -> None:
    """Write `PROGRESS_FILES` to `directory`, and the files of any analysis."""
    from leafscope.reporting.environment import render_template  # Jinja is slow to import

    *csv_paths, page_path = (directory / name for name in PROGRESS_FILES)
    tables = progress.point_rows(), progress.audpc_rows(), progress.treatment_rows()
    for path, rows in zip(csv_paths, tables, strict=True):
        with open_csv_writer(path, list(rows[0])) as write_rows:
            write_rows(rows)
    page = render_template(
        "progress.html",
        treatments=progress.treatments,
        notes=progress.notes,
        headings=SUMMARY_HEADINGS,
        legend=SUMMARY_LEGEND,
        format_summary=format_summary,
        line_keys=[charts.render_line_key(*_get_style(i)) for i in range(len(progress.treatments))],
        charts=_render_charts(progress.treatments),
    )
    write_text(page_path, page)
    if progress.analysis:
        write_analysis(progress.analysis, "Severity", directory)


def _format_area(audpc: float | None) -> str:
    return "-" if audpc is None else f"{audpc:.1f}"


def _get_style(treatment_index: int) -> tuple[int, int]:
    """Return colour and dash indices. The dashes change when the colours are used up."""
    return treatment_index, treatment_index // len(charts.COLOURS)


def _render_charts(treatments: Sequence[TreatmentSummary]) -> list[str]:
    """Return SVG charts with equal axes: the treatments' means, then each treatment's plants."""
    days = [day for treatment in treatments for day in treatment.span]
    percents = [p.severity_percent or 0 for t in treatments for c in t.curves for p in c.points]
    y_max = min(100, max(5, 1.1 * max(percents)))
    layout = "Day", "Diseased area, %", (min(days), max(*days, min(days) + 1)), (0, y_max)
    mean_axes, plant_charts = charts.create_axes(*layout), []
    for index, treatment in enumerate(treatments):
        style = charts.get_line_style(*_get_style(index))
        (x, low), (_, high) = (_split_series(treatment.get_bound_series(side)) for side in (0, 1))
        mean_axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
        tooltip = charts.TOOLTIP + treatment.name
        mean_axes.plot(*_split_series(treatment.mean_curve), marker="o", gid=tooltip, **style)
        axes, style["markersize"] = charts.create_axes(*layout), 3
        for curve in treatment.curves:
            tooltip = f"{charts.TOOLTIP}{curve.plant.label}: "
            gid = f"{tooltip}AUDPC {_format_area(curve.audpc)}"
            axes.plot(
                *_split_series(curve.measured_series), marker="o", alpha=0.5, gid=gid, **style
            )
            if missing := [p.visit.day for p in curve.points if p.severity_percent is None]:
                gid = f"{tooltip}not measured"
                axes.plot(missing, [y_max] * len(missing), "kx", gid=gid, clip_on=False)
        plant_charts.append(charts.render_svg(axes))
    return [charts.render_svg(mean_axes), *plant_charts]


def _split_series(series: SeveritySeries) -> Array:
    """Return days and percentages as the two rows of an array."""
    return np.reshape(series, (-1, 2)).T
