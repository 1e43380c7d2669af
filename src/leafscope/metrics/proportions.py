"""Confidence intervals for a binomial proportion."""

_Z_SQUARED = 1.959964**2  # the standard normal quantile for 95%, squared


def compute_wilson_interval(fraction: float, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval, which is valid for few trials and near 0 and 1."""
    correction = _Z_SQUARED / trial_count
    centre, scale = fraction + correction / 2, 1 + correction
    half_width = (correction * fraction * (1 - fraction) + correction**2 / 4) ** 0.5
    return max(0.0, (centre - half_width) / scale), min(1.0, (centre + half_width) / scale)
