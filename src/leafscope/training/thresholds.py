"""Searches for decision thresholds on validation results."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from leafscope.core.types import Array
from leafscope.imaging.geometry import compute_iou

MIN_ANSWER_ACCURACY = 0.91
THRESHOLD_GRID = (0.5, 0.55, 0.6, 0.625, 0.65, 0.675, 0.7, 0.725, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99)


def find_confidence_threshold(check_answers: Callable[[float], Sequence[bool]]) -> float | None:
    """Return the lowest threshold that gives the most answers at `MIN_ANSWER_ACCURACY`, or None.

    `check_answers` returns, for each answer given at a threshold, whether it is correct.
    """
    answer_counts = {}
    for threshold in THRESHOLD_GRID:
        is_correct = check_answers(threshold)
        # One pseudo-count of error, so that a few answers cannot justify a low threshold.
        if sum(is_correct) >= MIN_ANSWER_ACCURACY * (len(is_correct) + 1):
            answer_counts[threshold] = len(is_correct)
    return max(answer_counts, key=answer_counts.__getitem__, default=None)


def find_score_threshold(photos: Iterable[tuple[Array, Array, Array]], candidates: Array) -> float:
    """Return the detection score in `candidates` with the best F1 at an IoU of 0.5.

    Each of `photos` has true boxes (m, 4), predicted boxes (n, 4) and their scores (n,).
    """
    match_counts, box_counts = np.zeros((2, len(candidates)))
    for true_xyxy, xyxy, scores in photos:
        matches = compute_iou(true_xyxy, xyxy) >= 0.5
        match_counts += ((matches * scores).max(axis=1)[:, None] >= candidates).sum(axis=0)
        box_counts += (scores[:, None] >= candidates).sum(axis=0) + len(true_xyxy)
    return round(float(candidates[np.argmax(match_counts / np.maximum(box_counts, 1))]), 3)
