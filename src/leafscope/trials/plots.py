"""The disease progress of an experimental unit, averaged over its subsamples."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from leafscope.core.types import Array
from leafscope.trials.curves import ProgressCurve, ProgressPoint, SeveritySeries
from leafscope.trials.units import ExperimentalUnit

RESPONSES = ("audpc", "relative_audpc", "audps", "final")


@dataclass(frozen=True, eq=False)
class PlotCurve:
    """One unit's mean at each assessment of its environment.

    Attributes:
        days: The mean day (assessments,) of its subsamples.
        dates: The ISO date of each assessment, or None if the table has day numbers.
        percents: The disease (assessments,); NaN where no subsample was measured.
        bounds: `percents` (assessments, 2) with everything unmeasured at 0% and at 100%.
        counts: The number (assessments,) of subsamples that were measured.
    """

    unit: ExperimentalUnit
    days: Array
    dates: tuple[str | None, ...]
    percents: Array
    bounds: Array
    counts: Array

    @classmethod
    def from_curves(cls, curves: Sequence[ProgressCurve], is_resampled: bool) -> Self:
        """Average the `curves` of one unit. `is_resampled` says that no plant recurs."""
        points = [curve.points for curve in curves]
        days = np.array([curve.days for curve in curves])
        percents = np.array([[p.severity_percent for p in row] for row in points], float)
        is_measured = ~np.isnan(percents)
        is_expected = np.array(
            [[not (is_resampled and _is_skipped(p)) for p in row] for row in points]
        )
        bounds = np.array([[point.bounds for point in row] for row in points])
        bounds = np.stack([_average_rows(bounds[..., side], is_expected) for side in (0, 1)], 1)
        counts, percents = is_measured.sum(axis=0), _impute_plants(days, percents)
        means = _average_rows(percents, ~np.isnan(percents) & (counts > 0))
        mean_days = np.where(counts > 0, _average_rows(days, is_measured), days[0])
        visits = (
            min((p.visit for p in column), key=lambda v: v.day)
            for column in zip(*points, strict=True)
        )
        dates = tuple(visit.date and visit.date.isoformat() for visit in visits)
        bounds = np.where(np.isnan(bounds), (0, 100), bounds)
        return cls(curves[0].plant.unit, mean_days, dates, means, bounds, counts)

    @property
    def duration(self) -> float:
        """The days from the first to the last assessment."""
        return float(self.days[-1] - self.days[0])

    @property
    def missing_fraction(self) -> float:
        """The unmeasured fraction of the leaf area, or of the sampled plants."""
        return float(np.diff(self.bounds).mean()) / 100

    @property
    def measured_series(self) -> SeveritySeries:
        """The assessments that have a value."""
        return [
            (day, x) for day, x in zip(self.days, self.percents, strict=True) if not np.isnan(x)
        ]

    @cached_property
    def responses(self) -> dict[str, float]:
        """The values of those `RESPONSES` that exist; an area needs the first and last assessment.

        AUDPS (Simko and Piepho 2012) gives those two a full interval's weight, where the
        trapezoid rule gives them half.
        """
        first, last = self.percents[[0, -1]].tolist()
        values = {"final": last}
        if self.duration:
            audpc = float(np.trapezoid(_interpolate_gaps(self.days, self.percents), self.days))
            values["audpc"], values["relative_audpc"] = audpc, audpc / (100 * self.duration)
            values["audps"] = audpc + (first + last) / 2 * self.duration / (len(self.days) - 1)
        return {name: value for name, value in values.items() if not np.isnan(value)}

    def to_dict(self) -> dict[str, object]:
        """Return a row of plots.csv."""
        low, high = np.trapezoid(self.bounds, self.days, axis=0) if self.duration else (None, None)
        values = {name: self.responses.get(name) for name in RESPONSES}
        values |= {"audpc_low": low, "audpc_high": high}
        values |= {"missing_percent": 100 * self.missing_fraction}
        values |= {"first_day": self.days[0], "last_day": self.days[-1]}
        return self._get_identifiers() | {name: round_value(x) for name, x in values.items()}

    def list_assessments(self) -> Iterator[dict[str, object]]:
        """Yield the rows of tidy.csv."""
        for index, date in enumerate(self.dates):
            values = self.days[index], self.percents[index], *self.bounds[index]
            names = "day", "percent", "percent_low", "percent_high"
            numbers = dict(zip(names, map(round_value, values), strict=True))
            yield {
                **self._get_identifiers(),
                "date": date,
                **numbers,
                "subsamples": int(self.counts[index]),
            }

    def _get_identifiers(self) -> dict[str, object]:
        stratum, _, treatment, block, name = self.unit
        return {"stratum": stratum, "treatment": treatment, "block": block, "plot": name}


def build_plot_curves(curves: Sequence[ProgressCurve]) -> list[PlotCurve]:
    """Group the plants' `curves` by experimental unit."""
    by_unit = defaultdict(list)
    for curve in curves:
        by_unit[curve.plant.unit].append(curve)
    is_resampled = all(sum(not _is_skipped(p) for p in curve.points) <= 1 for curve in curves)
    return [PlotCurve.from_curves(members, is_resampled) for members in by_unit.values()]


def round_value(value: float | None) -> float | None:
    """Round to six significant digits for a CSV file; NaN becomes None."""
    return None if value is None or np.isnan(value) else float(f"{value:.6g}")


def _is_skipped(point: ProgressPoint) -> bool:
    return point.measurements[0].cause == "skipped"


def _average_rows(values: Array, mask: Array) -> Array:
    """Return each column's mean over the rows in `mask`, or NaN if it has none."""
    return np.asarray(np.ma.array(values, mask=~mask).mean(axis=0).filled(np.nan))


def _interpolate_gaps(days: Array, percents: Array) -> Array:
    """Fill the NaNs that lie between two measured days."""
    if not (is_measured := ~np.isnan(percents)).any():
        return percents
    return np.interp(days, days[is_measured], percents[is_measured], np.nan, np.nan)


def _impute_plants(days: Array, percents: Array) -> Array:
    """Fill the NaNs in `percents` (plants, assessments), so that losing a plant shifts no mean.

    Before its first and after its last measurement, a plant changes as the other plants do.
    """
    filled = np.array([*map(_interpolate_gaps, days, percents)])
    for view in (filled, filled[:, ::-1]):
        for known, following in pairwise(view.T):
            changes = (following - known)[:, None]
            estimates = (known + _average_rows(changes, ~np.isnan(changes))).clip(0, 100)
            np.copyto(following, estimates, where=np.isnan(following))
    return filled
