"""Metrics with 95% confidence intervals, from a percentile bootstrap over whole photos."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import bootstrap

from leafscope.core.types import Array

RESAMPLE_COUNT = 500

Estimate = dict[str, Any]
"""The JSON keys `value`, `interval` (low and high) and `photos` (their count)."""


def estimate_fraction(flags: Sequence[bool]) -> Estimate | None:
    """Estimate the fraction of photos whose flag is true; None if there are no photos."""
    values = np.array(flags)
    estimate = estimate_metric(lambda indices: float(values[indices].mean()), len(values))
    # If all flags are equal then so are all resamples, so use the exact binomial bound.
    if estimate and estimate["value"] in (0, 1):
        bound = 0.025 ** (1 / len(values))
        estimate["interval"] = [bound, 1.0] if estimate["value"] else [0.0, 1 - bound]
    return estimate


def estimate_metric(statistic: Callable[[Array], float], photo_count: int) -> Estimate | None:
    """Estimate `statistic`, a function of photo indices; None if `photo_count` is 0.

    Resamples for which `statistic` is NaN are left out of the interval.
    """
    if not photo_count:
        return None
    indices, rng = np.arange(photo_count), np.random.default_rng(0)
    distribution = [value := float(statistic(indices))]
    if photo_count > 1:  # SciPy rejects a single observation.
        # SciPy warns about NaN resamples, and its own interval is then NaN.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            distribution = bootstrap(
                (indices,), statistic, n_resamples=RESAMPLE_COUNT, method="percentile", rng=rng
            ).bootstrap_distribution
    interval = np.nanquantile(distribution, [0.025, 0.975]).tolist()
    return {"value": value, "interval": interval, "photos": photo_count}
