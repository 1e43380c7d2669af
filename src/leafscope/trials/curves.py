"""Disease progress curves, and the area under them (AUDPC) with its missing-data bounds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev

import numpy as np

from leafscope.trials.design import PlantVisit
from leafscope.trials.measurements import SeverityMeasurement
from leafscope.trials.plants import TrialPlant

Bounds = tuple[float, float]
SeveritySeries = list[tuple[float, float]]
"""Pairs of day and severity in percent."""

MISSING_CAUSES = {
    "withheld": "withheld",
    "unreadable": "unreadable",
    "no_leaf": "with no leaf",
    "not_given": "not given",
    "skipped": "skipped",
    "partial": "with withheld leaves",
}


@dataclass(frozen=True)
class ProgressPoint:
    """A plant's measurements on one day. A skipped day has one missing measurement."""

    visit: PlantVisit
    measurements: tuple[SeverityMeasurement, ...]

    @cached_property
    def severity_percent(self) -> float | None:
        """The mean of the photos that were measured, or None if there are none."""
        percents = [each.percent for each in self.measurements if each.percent is not None]
        return round(fmean(percents), 3) if percents else None

    @cached_property
    def bounds(self) -> Bounds:
        """The mean severity with all missing leaf area at 0% and at 100%."""
        low, high = _average_bounds(each.bounds for each in self.measurements)
        return round(low, 3), round(high, 3)

    def to_dict(self) -> dict[str, object]:
        """Return a row of progress.csv."""
        missing_count = sum(each.percent is None for each in self.measurements)
        return self.visit.to_dict() | {
            "severity_percent": self.severity_percent,
            "photos": len(self.measurements) - missing_count,
            "photos_missing": missing_count,
            **_build_missing_columns("severity", self.bounds, _count_missing([self])),
            "leaves_withheld": sum(each.withheld_leaf_count for each in self.measurements),
        }


@dataclass(frozen=True)
class ProgressCurve:
    """One plant's points in chronological order: one per assessment, measured or not."""

    plant: TrialPlant
    points: tuple[ProgressPoint, ...]

    @property
    def days(self) -> list[float]:
        """The day of each assessment."""
        return [point.visit.day for point in self.points]

    @property
    def measured_series(self) -> SeveritySeries:
        """The points that have a severity."""
        series = ((point.visit.day, point.severity_percent) for point in self.points)
        return [(day, percent) for day, percent in series if percent is not None]

    @property
    def span(self) -> tuple[float, float] | None:
        """The first and last measured day, or None if fewer than two days were measured."""
        series = self.measured_series
        return (series[0][0], series[-1][0]) if len(series) > 1 else None

    @property
    def complete(self) -> bool:
        """Whether the first and the last assessment were measured; a column of audpc.csv."""
        return self.span == (self.days[0], self.days[-1])

    @property
    def audpc(self) -> float | None:
        """The area in percent-days by the trapezoid rule, which interpolates missing days."""
        return _integrate_series(self.measured_series) if self.span else None

    @property
    def audpc_bounds(self) -> Bounds | None:
        """The AUDPC over all assessments, with every missing value at 0% and at 100%."""
        low, high = (_integrate_series(self.get_bound_series(side)) for side in (0, 1))
        return (low, high) if len(self.points) > 1 else None

    def get_bound_series(self, side: int) -> SeveritySeries:
        """Return every point's lower bound if `side` is 0, or its upper bound if it is 1."""
        return [(point.visit.day, point.bounds[side]) for point in self.points]

    def to_dict(self) -> dict[str, object]:
        """Return a row of audpc.csv."""
        audpc, span = self.audpc, self.span
        return self.plant.to_dict() | {
            "audpc": audpc,
            "audpc_per_day": span and round((audpc or 0) / (span[1] - span[0]), 3),
            "first_day": span and span[0],
            "last_day": span and span[1],
            "days_measured": len(self.measured_series),
            "complete": self.complete,
            **_build_missing_columns("audpc", self.audpc_bounds, _count_missing(self.points)),
        }


@dataclass(frozen=True)
class TreatmentSummary:
    """The curves of one treatment's plants.

    `rank` is 1 for the lowest AUDPC, and None if missing measurements could change it.
    """

    name: str
    curves: tuple[ProgressCurve, ...]
    rank: int | None = None

    @property
    def span(self) -> tuple[float, float]:
        """The first and last assessment day of any plant."""
        days = [day for curve in self.curves for day in curve.days]
        return min(days), max(days)

    @property
    def areas(self) -> list[float]:
        """The AUDPC of each complete curve."""
        return [curve.audpc or 0 for curve in self.curves if curve.complete]

    @property
    def audpc(self) -> float | None:
        """The mean AUDPC of the complete curves."""
        return fmean(self.areas) if self.areas else None

    @cached_property
    def audpc_bounds(self) -> Bounds | None:
        """The mean bounds of all curves, complete or not."""
        bounds = [curve.audpc_bounds for curve in self.curves]
        return _average_bounds(filter(None, bounds)) if all(bounds) else None

    @property
    def missing_counts(self) -> dict[str, int]:
        """The number of missing or partial measurements for each of `MISSING_CAUSES`."""
        return _count_missing(point for curve in self.curves for point in curve.points)

    @property
    def standard_error(self) -> float | None:
        """The standard error of `audpc`."""
        return stdev(self.areas) / len(self.areas) ** 0.5 if len(self.areas) > 1 else None

    @property
    def mean_curve(self) -> SeveritySeries:
        """The mean of the complete curves only, so that losing a diseased plant cannot lower it."""
        return average_series([each.measured_series for each in self.curves if each.complete])

    def get_bound_series(self, side: int) -> SeveritySeries:
        """Return the mean of all plants with missing values at 0% (`side` 0) or 100% (`side` 1)."""
        return average_series([curve.get_bound_series(side) for curve in self.curves])

    def to_dict(self) -> dict[str, object]:
        """Return a row of treatments.csv."""
        return {
            "treatment": self.name,
            "rank": self.rank,
            **_build_missing_columns("audpc", self.audpc_bounds, self.missing_counts),
            "audpc": self.audpc and round(self.audpc, 3),
            "standard_error": self.standard_error and round(self.standard_error, 3),
            "plants_in_mean": len(self.areas),
            "plants": len(self.curves),
            "first_day": self.span[0],
            "last_day": self.span[1],
        }


def format_missing(counts: dict[str, int]) -> str:
    """Format counts by cause, such as "2 withheld, 1 skipped"."""
    return ", ".join(f"{count} {MISSING_CAUSES[cause]}" for cause, count in counts.items())


def have_equal_durations(durations: Sequence[float]) -> bool:
    """Tolerate 5%, up to one day, because the assessments of a large trial vary in duration."""
    return max(durations) - min(durations) <= min(1, 0.05 * max(durations))


def _count_missing(points: Iterable[ProgressPoint]) -> dict[str, int]:
    counts = Counter(
        each.cause or ("partial" if each.withheld_leaf_count else None)
        for point in points
        for each in point.measurements
    )
    return {cause: counts[cause] for cause in MISSING_CAUSES if counts[cause]}


def _build_missing_columns(
    prefix: str, bounds: Bounds | None, counts: dict[str, int]
) -> dict[str, object]:
    return {
        f"{prefix}_low": bounds and round(bounds[0], 3),
        f"{prefix}_high": bounds and round(bounds[1], 3),
        "missing": sum(counts.values()),
        "missing_causes": format_missing(counts),
    }


def _average_bounds(bounds: Iterable[Bounds]) -> Bounds:
    low, high = zip(*bounds, strict=True)
    return fmean(low), fmean(high)


def _integrate_series(series: SeveritySeries) -> float:
    days, percents = zip(*series, strict=True)
    return round(float(np.trapezoid(percents, days)), 3)


def average_series(all_series: Sequence[SeveritySeries]) -> SeveritySeries:
    """Return the mean on every day of any series, interpolating the others."""
    days = sorted({day for series in all_series for day, _ in series})
    percents = [np.interp(days, *np.transpose(series)) for series in all_series]
    return list(zip(days, np.mean(percents, axis=0).tolist(), strict=True)) if days else []
