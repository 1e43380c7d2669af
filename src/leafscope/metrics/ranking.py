"""Metrics of how well scores rank two classes."""

import numpy as np
from scipy.stats import rankdata

from leafscope.core.types import Array


def compute_auroc(is_positive: Array, scores: Array) -> float:
    """Return the area under the ROC curve, or NaN if only one class is present.

    A bootstrap resample can have one class. scikit-learn rejects that, and its checks are slow.
    """
    ranks = rankdata(scores)[is_positive]
    u_statistic = float(ranks.sum() - len(ranks) * (len(ranks) + 1) / 2)
    pair_count = len(ranks) * (len(scores) - len(ranks))
    return u_statistic / pair_count if pair_count else np.nan
