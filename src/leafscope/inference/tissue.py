"""The tissue head's output: per-cell leaf and symptom predictions for any crop."""

from dataclasses import dataclass

from leafscope.core.types import Array


@dataclass(frozen=True, eq=False)
class TissueMap:
    """Per-cell predictions, each of shape (rows, columns).

    Attributes:
        leaf: The probability that a cell shows a leaf.
        symptom: The logit that it shows a disease symptom.
    """

    leaf: Array
    symptom: Array
