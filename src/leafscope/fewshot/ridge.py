"""Ridge regression with closed-form leave-one-group-out scores, and their calibration."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from leafscope.core.types import Array

PENALTY = 0.2  # for points with a total variance of 1
_BIAS_INPUT = 3.0  # large, so that the intercept is hardly penalised
_SLOPE_BOUNDS = 0.1, 60.0


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """A fitted multi-output ridge regression.

    Attributes:
        weights: (channels + 1, targets), with the intercepts in the last row.
        held_out: Each row's scores (rows, targets) from a fit without its group.
    """

    weights: Array
    held_out: Array

    @classmethod
    def from_examples(cls, points: Array, targets: Array, classes: Array, groups: Array) -> Self:
        """Fit with sample weights that give each of `classes` the same total weight."""
        _, class_indices, counts = np.unique(classes, return_inverse=True, return_counts=True)
        sample_weights = len(points) / len(counts) / counts[class_indices]
        root_weights = np.sqrt(sample_weights).astype(np.float32)[:, None]
        mean, spread = points.mean(axis=0), compute_spread(points)
        inputs = np.pad((points - mean) / spread, [(0, 0), (0, 1)], constant_values=_BIAS_INPUT)
        left, values, right = np.linalg.svd(inputs * root_weights, full_matrices=False)
        outputs = (targets * root_weights).astype(np.float32)
        weights = right.T @ ((values / (values**2 + PENALTY))[:, None] * (left.T @ outputs))
        # With the hat matrix H = F F', a group's held-out residuals are (I - H)^-1 times its
        # in-sample residuals.
        factor = left * np.sqrt(values**2 / (values**2 + PENALTY))
        residuals = outputs - factor @ (factor.T @ outputs)
        order = np.argsort(groups, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            block = np.eye(len(rows)) - factor[rows] @ factor[rows].T
            residuals[rows] = np.linalg.solve(block, residuals[rows])
        slopes = weights[:-1] / spread
        intercepts = _BIAS_INPUT * weights[-1] - mean @ slopes
        return cls(np.vstack([slopes, intercepts]), targets - residuals / root_weights)

    def rescale_scores(self, slope: float, shift: float | Array = 0) -> "RidgeFit":
        """Return a fit whose scores are `slope * scores + shift`."""
        weights = self.weights * np.float32(slope)
        weights[-1] += shift
        return RidgeFit(weights, self.held_out * slope + shift)


def compute_spread(points: Array) -> float:
    """Return the root of the total variance of `points` (n, channels)."""
    return float(np.sqrt(points.var(axis=0).sum())) + 1e-6


def fit_logit_scale(scores: Array, one_hot: Array, group_count: int) -> float:
    """Return the inverse temperature at which the softmax of `scores` best fits `one_hot`.

    The labels are smoothed by about half an error, because a few photos that are all classified
    correctly do not justify certainty.
    """
    smoothing = 1 / (group_count + 2)
    targets = (1 - smoothing) * one_hot + smoothing / one_hot.shape[1]

    def compute_loss(scale: float) -> float:
        return float(-(targets * special.log_softmax(scale * scores, axis=1)).sum())

    return float(optimize.minimize_scalar(compute_loss, bounds=_SLOPE_BOUNDS).x)


def fit_platt_scaling(scores: Array, flags: Array, weights: Array | int = 1) -> tuple[float, float]:
    """Return the positive slope and the shift that map `scores` to logits of boolean `flags`."""
    targets = np.where(flags, (flags.sum() + 1) / (flags.sum() + 2), 1 / ((~flags).sum() + 2))

    def compute_loss(parameters: Array) -> float:
        logits = parameters[0] * scores + parameters[1]
        return float((weights * (np.logaddexp(0, logits) - targets * logits)).sum())

    slope, shift = optimize.minimize(compute_loss, [5, 0], bounds=[_SLOPE_BOUNDS, (None, None)]).x
    return float(slope), float(shift)
