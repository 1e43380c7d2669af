"""Derives the decision and outlier thresholds from the scores of held-out healthy leaves."""

import math
from collections.abc import Sequence

import numpy as np

from leafscope.core.errors import UsageError
from leafscope.core.types import Array

# Scores are rounded before comparison, so that the printed values agree with the status.
SIGNIFICANT_DIGITS = 5
# A threshold that is correct on average would be too low for half of all fits.
CONFIDENCE_LEVEL = 0.8
OUTLIER_DEVIATIONS = 2.75  # robust standard deviations

Scores = Sequence[float] | Array


def estimate_centre_and_spread(scores: Scores, min_spread: float = 1e-6) -> tuple[float, float]:
    """Return the median, and the standard deviation estimated by the median absolute deviation."""
    centre = float(np.median(scores))
    return centre, max(1.4826 * float(np.median(np.abs(np.subtract(scores, centre)))), min_spread)


def compute_outlier_threshold(scores: Scores, min_spread: float = 0.8) -> float:
    """Return the highest plausible healthy score. The default suits standardised scores."""
    values, threshold = np.asarray(scores), math.inf
    # Two passes, because outliers inflate the first estimate of the spread.
    for _ in range(2):
        centre, spread = estimate_centre_and_spread(values[values <= threshold], min_spread)
        # The last factor allows for the uncertainty of a spread from few scores.
        threshold = centre + OUTLIER_DEVIATIONS * spread * (1 + 4 / len(values))
    return threshold


def check_false_alarm_rate(false_alarm: float) -> None:
    """Raise `UsageError` unless `false_alarm` is above 0 and at most 0.5."""
    if not 0 < false_alarm <= 0.5:
        raise UsageError(
            f"the false-alarm rate must be above 0 and at most 0.5, not {false_alarm:g}; "
            "write 0.05 for 5%"
        )


def compute_threshold(scores: Sequence[float], false_alarm: float) -> float:
    """Return a threshold that at most `false_alarm` of new healthy leaves exceed.

    It is a non-parametric tolerance limit at `CONFIDENCE_LEVEL`. If `scores` are too few for one,
    it is a normal prediction limit, and never below the highest score.
    """
    from scipy.special import bdtr, stdtrit  # slow to import

    check_false_alarm_rate(false_alarm)
    count = len(scores)
    if rank := int((bdtr(np.arange(count), count, false_alarm) <= 1 - CONFIDENCE_LEVEL).sum()):
        return sorted(scores)[-rank]
    deviations = stdtrit(count - 1, 1 - false_alarm) * math.sqrt(1 + 1 / count)
    return round_score(max(*scores, float(np.mean(scores) + deviations * np.std(scores, ddof=1))))


def round_score(score: float) -> float:
    """Round to `SIGNIFICANT_DIGITS`."""
    return float(f"{score:.{SIGNIFICANT_DIGITS}g}")
