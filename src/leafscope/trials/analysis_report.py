"""The output files of a trial's analysis: four CSV tables and an HTML report."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from leafscope.core.files import write_text
from leafscope.reporting import charts
from leafscope.reporting.csv_writer import open_csv_writer
from leafscope.trials.curves import average_series

if TYPE_CHECKING:  # they import scipy.stats, which is slow to load
    from leafscope.trials.analysis import StratumAnalysis, TrialAnalysis
    from leafscope.trials.anova import AnovaResult

ANALYSIS_FILES = ("summary.csv", "anova.csv", "plots.csv", "tidy.csv", "trial.html")
_HEADINGS = {
    "audpc": "AUDPC",
    "relative_audpc": "Relative AUDPC",
    "audps": "AUDPS",
    "final": "Last, %",
}


def format_summary_table(stratum: "StratumAnalysis") -> tuple[list[str], list[list[str]]]:
    """Return the headings and rows for a reader, from the most diseased treatment to the least."""
    main, rows = stratum.main_response, []
    summaries: list[Any] = list(stratum.list_summary_rows())
    for row in sorted(summaries, key=lambda row: np.inf if row[main] is None else -row[main]):
        cells = [row["treatment"], str(row["plots"])]
        for name in stratum.responses:
            mean = _format_number(row[name], 3 if name == "relative_audpc" else 1)
            letters = row[f"{name}_letters"] if name in (main, "final") else None
            cells.append(f"{mean} {letters}" if letters else mean)
        percents = row[f"{main}_percent_control"], row["missing_percent"]
        rows.append(cells + [_format_number(value, 0) for value in percents])
    headings = [_HEADINGS[name] for name in stratum.responses]
    return ["Treatment", "Plots", *headings, "Control, %", "Missing, %"], rows


def describe_test(stratum: "StratumAnalysis") -> str:
    """Return the design and the result of the main response's F test, in a few sentences."""
    result = stratum.responses.get(stratum.main_response)
    if result is None or result.anova is None:
        return "The treatments were not tested."
    *_, term, residual = result.anova.terms
    p_value = _format_p_value(term.p_value or 0, equals_sign="= ")
    hsd = "" if result.anova.hsd is None else f", HSD {result.anova.hsd:.3g}"
    return (
        f"{stratum.design_title}. {_HEADINGS[stratum.main_response]}: "
        f"F({term.df}, {residual.df}) = {term.f_value:.2f}, p {p_value}{hsd}. "
        "Means that share a letter do not differ by Tukey's test at 5%."
    )


def write_analysis(analysis: "TrialAnalysis", measure: str, directory: Path) -> None:
    """Write `ANALYSIS_FILES`. `measure` says what the percentages are, such as `Severity`."""
    from leafscope.reporting.environment import render_template  # Jinja is slow to import
    from leafscope.trials.analysis import ANOVA_COLUMNS

    *csv_paths, page_path = (directory / name for name in ANALYSIS_FILES)
    tables = (
        analysis.summary_rows(),
        analysis.anova_rows(),
        analysis.plot_rows(),
        analysis.tidy_rows(),
    )
    for path, rows in zip(csv_paths, tables, strict=True):
        with open_csv_writer(path, list(rows[0]) if rows else ANOVA_COLUMNS) as write_rows:
            write_rows(rows)
    page = render_template(
        "trial.html",
        analysis=analysis,
        measure=measure,
        titles=_HEADINGS,
        notes=(),
        format_summary_table=format_summary_table,
        format_p_value=_format_p_value,
        describe_test=describe_test,
        render_curves=_render_curves,
        render_residuals=_render_residuals,
    )
    write_text(page_path, page)


def _format_number(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:z.{decimals}f}"


def _format_p_value(value: float, equals_sign: str = "") -> str:
    return "< 0.001" if value < 0.001 else f"{equals_sign}{value:.3f}"


def _render_curves(stratum: "StratumAnalysis", measure: str) -> tuple[str, Mapping[str, str]]:
    """Return a chart of each treatment's mean and of its units, and the treatments' line keys."""
    axes, keys = charts.create_axes("Day", f"{measure}, %", None, None), {}
    analysed = set(stratum.analysed_plots)
    for index, (name, plots) in enumerate(stratum.treatments.items()):
        indices, tooltip = (index, index // len(charts.COLOURS)), charts.TOOLTIP + name
        if series := [plot.measured_series for plot in plots if plot in analysed]:
            style, keys[name] = charts.get_line_style(*indices), charts.render_line_key(*indices)
            x, y = np.transpose([point for each in series for point in each])
            axes.scatter(x, y, 9, style["color"], alpha=0.35, linewidths=0, clip_on=False)
            axes.plot(*np.transpose(average_series(series)), marker="o", gid=tooltip, **style)
    axes.set_ylim(bottom=0)
    return charts.render_svg(axes), keys


def _render_residuals(anova: "AnovaResult", title: str) -> Iterator[str]:
    """Yield the residuals against the fitted values, and against the normal quantiles."""
    from scipy import stats

    (quantiles, ordered), (slope, *_) = stats.probplot(anova.residuals)
    for x_title, x, y, line_slope in (
        (f"Fitted: {title}", anova.fitted, anova.residuals, 0),
        ("Normal quantile", quantiles, ordered, slope),
    ):
        axes = charts.create_axes(x_title, "Residual", None, None)
        axes.scatter(x, y, 22, charts.COLOURS[0], alpha=0.7, linewidths=0)
        axes.axline((x.mean(), 0), slope=line_slope, **charts.REFERENCE_LINE_STYLE)
        yield charts.render_svg(axes)
