"""Output files: the CSV of leaves, overlays and masks, and the evaluation page."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from leafscope.core.files import build_output_name
from leafscope.imaging.discovery import ANNOTATED_SUFFIX, MASK_SUFFIX
from leafscope.imaging.drawing.output import save_photo_plot
from leafscope.metrics.evaluation import Evaluation
from leafscope.reporting.csv_writer import BOX_COLUMNS, open_csv_writer
from leafscope.severity.results import METRIC_KEYS, Severity
from leafscope.trials.design import TrialDesign

IMAGE_SUFFIXES = (ANNOTATED_SUFFIX, MASK_SUFFIX)
MAX_SHOWN_ERRORS = 12
_PHOTO_COLUMNS = ("source", "photo_status", "photo_severity_percent", "error")
_LEAF_COLUMNS = ("leaf", *BOX_COLUMNS, "whole", "reason", *METRIC_KEYS)


@contextmanager
def open_leaf_table(
    path: Path | None, trial: TrialDesign | None
) -> Iterator[Callable[[Severity], None]]:
    """Yield a function that writes a CSV row for each leaf of a result, or one if it has none.

    The rows include the cells of `trial`; a heading that is taken gets the prefix `table_`.
    """
    trial_cells = {}
    for photo, visit in trial.visits.items() if trial else ():
        taken = {*_PHOTO_COLUMNS, *_LEAF_COLUMNS, *visit.to_dict()}
        cells = {f"table_{h}" if h in taken else h: text for h, text in visit.extra_cells.items()}
        trial_cells[photo] = visit.to_dict() | cells
    columns = (*_PHOTO_COLUMNS, *next(iter(trial_cells.values()), ()), *_LEAF_COLUMNS)

    def write_result(result: Severity) -> None:
        values = result.source, result.status, result.severity_percent, result.error
        shared = dict(zip(_PHOTO_COLUMNS, values, strict=True)) | trial_cells.get(result.source, {})
        rows = [leaf.to_dict() for leaf in result.leaves]
        for number, row in enumerate(rows, start=1):
            row.update(zip(BOX_COLUMNS, row["box"], strict=True), leaf=number)
        write_rows(row | shared for row in rows or [{}])

    with open_csv_writer(path, columns) as write_rows:
        yield write_result


def save_images(result: Severity, directory: Path) -> None:
    """Write the overlay and the mask of `result`, named after its photo."""
    save_photo_plot(result.source, result.plot(), directory)
    mask_name = build_output_name(Path(result.source), MASK_SUFFIX)
    result.mask().save(directory / mask_name, compress_level=3)


def render_evaluation_report(evaluations: Sequence[Evaluation]) -> str:
    """Return the HTML page of one severity evaluation, the only element of `evaluations`."""
    from leafscope.reporting import charts, environment  # Jinja is slow to import

    summary, outcomes = evaluations[0].to_dict(), evaluations[0].outcomes
    limits = 0, max(5, 105 * max(max(outcome.overlap.severities) for outcome in outcomes))
    titles = "Reference severity, %", "Measured severity, %"
    axes = charts.create_axes(*titles, limits, limits, diagonal=True)
    for row in summary["severities"]:
        tooltip, style = charts.TOOLTIP + row["source"], charts.get_line_style()
        axes.plot(row["traced"], row["found"], marker="o", alpha=0.6, gid=tooltip, **style)
    worst = sorted(outcomes, key=lambda each: -each.overlap.severity_error)[:MAX_SHOWN_ERRORS]
    errors = [(*each, environment.encode_base64_jpeg(each.result.plot(False))) for each in worst]
    summary |= {"chart": charts.render_svg(axes), "largest_errors": errors}
    return environment.render_template("severity_evaluation.html", **summary)
