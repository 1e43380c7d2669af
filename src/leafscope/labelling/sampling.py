"""The query strategy, which selects the photos to label next."""

from typing import Literal

import numpy as np

from leafscope.core.types import Array
from leafscope.fewshot.ridge import PENALTY, compute_spread

COLD_START_LABELS = 12  # needed before the model's uncertainty is informative
MARGIN_SCALE = 0.1  # the gap between the top two scores at which uncertainty falls to 1/e
MAX_CANDIDATES = 1000  # unlabelled photos, and as many labelled ones; it bounds the time per batch

QueryReason = Literal["most_abnormal", "least_abnormal", "typical", "uncertain"]
_COLD_START: tuple[QueryReason, ...] = ("most_abnormal", "least_abnormal", "typical", "typical")


def select_queries(
    points: Array, symptom: Array, is_queried: Array, margins: Array | None, count: int
) -> list[tuple[int, QueryReason]]:
    """Greedily select the rows whose labels would be most informative about the others.

    Ridge regression is equivalent to a Gaussian process, so a label's value is the posterior
    variance that it removes from the candidates, weighted by their uncertainty.

    Args:
        points: Normalised embeddings (n, channels).
        symptom: Symptom logits (n,).
        is_queried: Marks the rows (n,) that have been labelled or skipped.
        margins: The gap (n,) between each row's top two scores; None during the cold start.
        count: The maximum number of rows to select.
    """
    rng = np.random.default_rng(queried_count := int(is_queried.sum()))
    candidates = rng.permutation(np.flatnonzero(~is_queried))
    if len(candidates) > MAX_CANDIDATES:
        ranked = candidates[np.argsort((-symptom if margins is None else margins)[candidates])]
        candidates = np.union1d(ranked[: MAX_CANDIDATES // 2], candidates[: MAX_CANDIDATES // 2])
    queried = rng.permutation(np.flatnonzero(is_queried))[:MAX_CANDIDATES]
    inputs = points[np.concatenate([candidates, queried])]
    inputs = (inputs - inputs.mean(axis=0)) / compute_spread(inputs)
    kernel, size = inputs @ inputs.T + 1, len(candidates)
    cross, gram = kernel[size:, :size], kernel[size:, size:] + PENALTY * np.eye(len(queried))
    covariance = kernel[:size, :size] - cross.T @ np.linalg.solve(gram, cross)

    weights = np.ones(size) if margins is None else np.exp(-margins[candidates] / MARGIN_SCALE)
    (low, high), logits = np.quantile(symptom, [0.25, 0.9]), symptom[candidates]
    eligibility = {"most_abnormal": logits >= high, "least_abnormal": logits <= low}
    is_available, queries = np.ones(size, bool), list[tuple[int, QueryReason]]()
    for index in range(queried_count, queried_count + min(count, size)):
        reason: QueryReason = _COLD_START[index % 4] if margins is None else "uncertain"
        if not (is_eligible := is_available & eligibility.get(reason, True)).any():
            is_eligible, reason = is_available, "typical"
        gains = (weights * is_available) @ covariance**2 / (covariance.diagonal() + PENALTY)
        best = int(np.where(is_eligible, gains * weights**0.5, -1).argmax())
        # Condition on this row as if it were labelled, so that the next query differs from it.
        covariance -= np.outer(*[covariance[best]] * 2) / (covariance[best, best] + PENALTY)
        is_available[best] = False
        queries.append((int(candidates[best]), reason))
    return queries
