"""Agreement between predicted and reference masks of leaves and lesions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import MASK_LEAF, MASK_LESION, Array

AreaFractions = tuple[float, float, float]
"""The fractions of the frame in the reference mask, in the predicted mask, and in both."""


@dataclass(frozen=True)
class MaskOverlap:
    """The overlap of two masks, for the leaf (lesions included) and for the lesions."""

    leaf: AreaFractions
    lesion: AreaFractions

    @classmethod
    def from_masks(cls, reference: Array, predicted: Array) -> Self:
        """Compare two arrays of mask codes; raise ImageError if `reference` has no leaf."""
        if not reference.any():
            raise ImageError("its mask has no leaf")
        pairs = ((reference >= code, predicted >= code) for code in (MASK_LEAF, MASK_LESION))
        return cls(*((float(a.mean()), float(b.mean()), float((a & b).mean())) for a, b in pairs))

    @property
    def severities(self) -> tuple[float, float]:
        """The reference and predicted severity, from 0 to 1; a missed leaf is predicted as 0."""
        return self.lesion[0] / self.leaf[0], self.lesion[1] / (self.leaf[1] or 1)

    @property
    def severity_error(self) -> float:
        """The absolute difference between the two `severities`."""
        return abs(self.severities[1] - self.severities[0])


def compute_concordance(pairs: Array) -> float:
    """Return Lin's concordance coefficient of `pairs` (n, 2); NaN if column 0 is constant."""
    first, second = pairs.T
    if not np.ptp(first):
        return float("nan")
    covariance = ((first - first.mean()) * (second - second.mean())).mean()
    denominator = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    return float(2 * covariance / denominator)


def compute_pooled_iou(fractions: Array | Sequence[AreaFractions]) -> float:
    """Return the IoU of the summed `fractions` (n, 3), or 1 if all masks are empty."""
    reference, predicted, shared = np.sum(fractions, axis=0)
    return float(shared / (reference + predicted - shared)) if reference + predicted else 1.0
