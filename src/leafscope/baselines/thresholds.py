"""A baseline's decision thresholds, fitted to its predictions on the validation photos."""

from collections.abc import Sequence

import numpy as np

from leafscope.diagnosis.evaluation.outcomes import DiagnosisOutcome
from leafscope.diagnosis.evaluation.summary import is_correct
from leafscope.inference.leaf_decisions import Thresholds
from leafscope.training.thresholds import find_confidence_threshold, find_score_threshold

# Baselines have no health head, so these values disable the rules that read it.
INITIAL_THRESHOLDS = Thresholds(
    has_leaf=0, healthy_below=0.999, diseased_above=0.001, abnormal_above=0.999
)
UNREACHABLE_CONFIDENCE = 1.01  # makes every answer `uncertain`
SCORE_THRESHOLD_GRID = np.arange(0.05, 0.96, 0.025)
MAX_MISSED_FRACTION = 0.05  # of the photos that have a leaf


def fit_thresholds(outcomes: Sequence[DiagnosisOutcome], target: str) -> Thresholds:
    """Return the confidence threshold and, if there are boxes, the detection thresholds."""
    answers = [
        (leaf.confidence or 0, leaf.label == label)
        for outcome in outcomes
        for label, leaf in zip(outcome.sample.labels, outcome.classifications, strict=False)
    ]
    if target == "photos":
        answers = [(outcome.diagnosis.confidence or 0, is_correct(outcome)) for outcome in outcomes]
    confidence = find_confidence_threshold(lambda t: [correct for c, correct in answers if c >= t])
    values = {"confidence": confidence or UNREACHABLE_CONFIDENCE}
    photos = [
        (boxes.xyxy, np.array([p.box for p in proposals]), np.array([p.score for p in proposals]))
        for boxes, proposals in ((outcome.sample.boxes, outcome.proposals) for outcome in outcomes)
        if boxes is not None
    ]
    if photos:
        values["leaf_score"] = find_score_threshold(photos, SCORE_THRESHOLD_GRID)
    # A valid photo of a leaf may have no infected area, so that target has no `no_leaf` threshold.
    if target != "areas" and (top_scores := [scores[0] for xyxy, _, scores in photos if len(xyxy)]):
        low_score = np.quantile(top_scores, MAX_MISSED_FRACTION, method="lower")
        values["has_leaf"] = min(values["leaf_score"], round(0.9 * float(low_score), 3))
    return INITIAL_THRESHOLDS.model_copy(update=values)
