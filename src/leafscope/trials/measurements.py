"""The severity of one photo, as the input of a trial analysis."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SeverityMeasurement:
    """A photo's severity, with the bounds that its unmeasured leaf area allows.

    Attributes:
        percent: The measured severity, or None if it is missing.
        bounds: The severity in percent with all unmeasured area healthy, and with all diseased.
        cause: Why `percent` is None: withheld, unreadable, no_leaf, not_given or skipped.
        withheld_leaf_count: The number of leaves that `percent` excludes.
    """

    percent: float | None
    bounds: tuple[float, float] = (0.0, 100.0)
    cause: str | None = None
    withheld_leaf_count: int = 0
