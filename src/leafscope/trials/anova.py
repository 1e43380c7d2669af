"""Analysis of variance and Tukey's test, for completely randomised and block designs."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from leafscope.core.types import Array

ALPHA = 0.05
_MIN_RELATIVE_ERROR = 1e-18  # of the sum of squared values; anything less is rounding


class DesignError(Exception):
    """The units allow no test of the treatments. The message names the cause."""


class AnovaTerm(NamedTuple):
    """A row of an ANOVA table. The residual has no `f_value` or `p_value`."""

    source: str
    df: int
    sum_of_squares: float
    mean_square: float
    f_value: float | None = None
    p_value: float | None = None


@dataclass(frozen=True, eq=False)
class AnovaResult:
    """An additive model of treatments, and of blocks if there are any.

    Attributes:
        terms: The blocks, the treatments and the residual. Each sum of squares is adjusted for
            the other term (type II), which matters only if the design is unbalanced.
        means: Each treatment's least-squares mean, in which all blocks have equal weight.
        standard_errors: Those of `means`, from the pooled residual.
        letters: Treatments that share a letter do not differ by the Tukey-Kramer test at `ALPHA`.
        hsd: The honestly significant difference, or None if it is not the same for all pairs.
        fitted: Each unit's fitted value (units,).
        residuals: Each unit's observed minus fitted value (units,).
    """

    terms: tuple[AnovaTerm, ...]
    means: dict[str, float]
    standard_errors: dict[str, float]
    letters: dict[str, str]
    hsd: float | None
    fitted: Array
    residuals: Array


def fit_anova(values: Array, treatments: Sequence[str], blocks: Sequence[str]) -> AnovaResult:
    """Fit `values` (units,). Give all units the same block for a completely randomised design.

    Raises:
        DesignError: The treatments cannot be tested.
    """
    names, treatment_columns = _encode_factor(treatments)
    block_columns = _encode_factor(blocks)[1]
    if (count := len(names)) < 2:
        raise DesignError("fewer than two treatments have a value")
    if count == len(values):
        raise DesignError("no treatment has more than one experimental unit")
    # With block effects that sum to 0, the treatments' coefficients are their adjusted means.
    matrix = np.hstack([treatment_columns, block_columns[:, 1:] - block_columns[:, :1]])
    inverse, rank = linalg.pinv(matrix, return_rank=True)
    if rank < matrix.shape[1]:
        raise DesignError("treatments are confounded with blocks: some share no block with others")
    if not (residual_df := len(values) - int(rank)):
        raise DesignError("too few experimental units remain to estimate the error")
    coefficients = inverse @ values
    residuals = values - matrix @ coefficients
    if (error := float(residuals @ residuals)) <= _MIN_RELATIVE_ERROR * (values @ values):
        raise DesignError("the replicates do not vary")
    variance = error / residual_df

    def test_term(source: str, columns: Array, other_columns: Array) -> AnovaTerm:
        reduced = values - other_columns @ (values @ other_columns / other_columns.sum(axis=0))
        df, squares = columns.shape[1] - 1, max(float(reduced @ reduced) - error, 0)
        f_value = squares / df / variance
        return AnovaTerm(
            source, df, squares, squares / df, f_value, float(stats.f.sf(f_value, df, residual_df))
        )

    terms = (
        [test_term("block", block_columns, treatment_columns)] if matrix.shape[1] > count else []
    )
    terms.append(test_term("treatment", treatment_columns, block_columns))
    terms.append(AnovaTerm("residual", residual_df, error, variance))
    means, covariance = coefficients[:count], variance * inverse[:count] @ inverse[:count].T
    variances = covariance.diagonal()
    pair_variances = (variances[:, None] + variances - 2 * covariance).clip(0)
    limits = _compute_critical_range(count, residual_df) * np.sqrt(pair_variances / 2)
    letters = assign_letters(means, np.abs(means[:, None] - means) <= limits)
    pair_limits = limits[np.triu_indices(count, 1)]
    return AnovaResult(
        terms=tuple(terms),
        means=dict(zip(names, means.tolist(), strict=True)),
        standard_errors=dict(zip(names, np.sqrt(variances).tolist(), strict=True)),
        letters=dict(zip(names, letters, strict=True)),
        hsd=float(pair_limits[0]) if np.allclose(pair_limits, pair_limits[0], atol=0) else None,
        fitted=values - residuals,
        residuals=residuals,
    )


def assign_letters(means: Array, is_similar: Array) -> list[str]:
    """Return a compact letter display: two items share a letter exactly if `is_similar` (n, n).

    `a` goes to the highest of `means` (n,). After z and Z come a2, b2 and so on.
    """
    order = np.argsort(-means, kind="stable")
    is_similar = is_similar[np.ix_(order, order)] | np.eye(len(order), dtype=bool)
    is_uncovered, letters, group_count = is_similar.copy(), [""] * len(order), 0
    for first in range(len(order)):
        while is_uncovered[first].any():
            members = [first]
            is_candidate = is_similar[first].copy()
            is_candidate[first] = False
            while is_candidate.any():
                # A pair without a letter goes first, so that every group covers a new one.
                members.append(member := int(np.argmax(is_candidate * (1 + is_uncovered[first]))))
                is_candidate &= is_similar[member]
                is_candidate[member] = False
            is_uncovered[np.ix_(members, members)] = False
            cycle, index = divmod(group_count, len(string.ascii_letters))
            group_count += 1
            for member in order[members]:
                letters[member] += string.ascii_letters[index] + (str(cycle + 1) if cycle else "")
    return letters


def _encode_factor(levels: Sequence[str]) -> tuple[list[str], Array]:
    """Return the distinct `levels`, and their indicator columns (units, levels)."""
    indices = {name: index for index, name in enumerate(dict.fromkeys(levels))}
    return list(indices), np.eye(len(indices))[[indices[name] for name in levels]]


@cache
def _compute_critical_range(mean_count: int, residual_df: int) -> float:
    return float(stats.studentized_range.ppf(1 - ALPHA, mean_count, residual_df))
