"""The ranked contact sheet of `anomaly score`, and the HTML report of `evaluate`."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import PIL.Image

from leafscope.anomaly.results import Anomaly
from leafscope.imaging.drawing import contact_sheet
from leafscope.metrics.evaluation import Evaluation
from leafscope.reporting import charts
from leafscope.reporting.environment import encode_base64_jpeg, render_template

MAX_ERRORS_SHOWN = 12  # each of missed photos and of false alarms


def rank_results(results: Iterable[Anomaly]) -> list[Anomaly]:
    """Sort by descending score; `uncertain` and `no_leaf` results follow, and errors come last."""
    by_score = sorted(results, key=lambda r: math.inf if r.score is None else -r.score)
    return sorted(by_score, key=lambda result: result.status not in ("normal", "anomalous"))


def draw_ranking(results: Iterable[Anomaly]) -> PIL.Image.Image:
    """Draw the heat maps of the highest-scoring photos."""
    scored, tiles = [result for result in rank_results(results) if result.score is not None], []
    for rank, result in enumerate(scored[: contact_sheet.MAX_TILES], start=1):
        pixels = result.draw_heat_map(contact_sheet.TILE_PIXELS).pixels
        title = f"#{rank}   {result.score:.3g}   {result.status.replace('_', ' ')}"
        short_path = "/".join(Path(result.source).parts[-2:])
        tiles.append(contact_sheet.SheetTile(pixels, title, short_path, result.status))
    flagged_count = sum(result.status == "anomalous" for result in scored)
    title = f"{flagged_count} of {len(scored)} photos are abnormal"
    legend = "Brighter marks are more abnormal; dimmed areas were not scored."
    return contact_sheet.draw_contact_sheet(tiles, title, f"The top {len(tiles)} scores. {legend}")


def render_evaluation_report(evaluations: Sequence[Evaluation]) -> str:
    """Return an HTML page that compares the models, and shows the first one's worst errors."""
    reports = [evaluation.to_dict() for evaluation in evaluations]
    axes = charts.create_axes("Healthy flagged, %", "Diseased flagged, %", diagonal=True)
    for model_index, report in enumerate(reports):
        for curve_index, curve in enumerate(report["roc"]):
            style = charts.get_line_style(model_index, curve_index)
            tooltip = f"{charts.TOOLTIP}{report['model']}, {curve['score']}"
            axes.plot(*(100 * np.transpose(curve["points"])), gid=tooltip, **style)
        x, y = (100 * report["metrics"][name]["value"] for name in ("false_alarms", "recall"))
        axes.plot(x, y, marker="o", **charts.get_line_style(model_index))
    errors = [p for p in evaluations[0].outcomes if p.is_diseased != p.result.anomalous]
    errors.sort(key=lambda photo: photo.result.score)
    shown = [photo for photo in errors if photo.is_diseased][:MAX_ERRORS_SHOWN]
    shown += [photo for photo in reversed(errors) if not photo.is_diseased][:MAX_ERRORS_SHOWN]
    return render_template(
        "anomaly_evaluation.html",
        reports=reports,
        roc_chart=charts.render_svg(axes),
        render_line_key=charts.render_line_key,
        notes=dict.fromkeys(note for evaluation in evaluations for note in evaluation.notes),
        errors=[(photo, encode_base64_jpeg(photo.result.plot(caption=False))) for photo in shown],
    )
