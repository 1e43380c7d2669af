"""Disease incidence: the fraction of sampling units that are diseased."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from leafscope.diagnosis.results import Diagnosis
from leafscope.metrics.proportions import compute_wilson_interval

_COUNT_COLUMNS = ("units", "affected", "unaffected", "uncertain", "failed", "no_leaf")
_FRACTION_COLUMNS = ("incidence", "interval_low", "interval_high", "at_least", "at_most")
INCIDENCE_COLUMNS = {
    **dict.fromkeys(("by", "plot", "date", "condition"), str),
    **dict.fromkeys(_COUNT_COLUMNS, int),
    **dict.fromkeys(_FRACTION_COLUMNS, float),
    "abnormal": int,
}


@dataclass
class UnitCounts:
    """The number of sampling units by status and by condition.

    `abnormal_count` counts the uncertain units that are clearly diseased, of an unknown cause.
    """

    statuses: Counter[str] = field(default_factory=Counter)
    conditions: Counter[str] = field(default_factory=Counter)
    abnormal_count: int = 0

    @classmethod
    def from_parts(cls, parts: Iterable["UnitCounts"]) -> "UnitCounts":
        """Return the sum of `parts`."""
        total = cls()
        for part in parts:
            total.statuses += part.statuses
            total.conditions += part.conditions
            total.abnormal_count += part.abnormal_count
        return total

    def add_unit(self, unit: Diagnosis) -> None:
        """Count the diagnosis of one sampling unit."""
        self.statuses[unit.status] += 1
        self.conditions.update(unit.conditions)
        self.abnormal_count += unit.status == "uncertain" and unit.abnormal

    def compute_urgency(self) -> tuple[float, float, float]:
        """Return a sort key that no diagnosis of the unanswered units could raise.

        It has three fractions: possibly diseased, visibly diseased, and of unknown cause.
        """
        statistics = self.compute_statistics()
        unit_count = statistics["units"] or 1
        diseased_fraction = (statistics["affected"] + self.abnormal_count) / unit_count
        return statistics["at_most"] or 0, diseased_fraction, self.abnormal_count / unit_count

    def compute_statistics(self, condition: str | None = None) -> dict[str, Any]:
        """Return the numeric columns of incidence.csv, for `condition` or for any disease.

        Images with no leaf are not units. `incidence` and its 95% interval are among the answered
        units. `at_least` and `at_most` are among all units, if none or all of the uncertain and
        failed ones were affected.
        """
        statuses = self.statuses
        affected = self.conditions[condition] if condition else statuses["diseased"]
        answered = statuses["diseased"] + statuses["healthy"]
        uncertain, failed = statuses["uncertain"], statuses["error"]
        units = answered + uncertain + failed
        counts = units, affected, answered - affected, uncertain, failed, statuses["no_leaf"]
        fractions: list[float | None] = [None] * len(_FRACTION_COLUMNS)
        if answered:
            incidence = affected / answered
            fractions[:3] = incidence, *compute_wilson_interval(incidence, answered)
        if units:
            fractions[3:] = affected / units, (affected + uncertain + failed) / units
        values = *counts, *(value and round(value, 4) for value in fractions), self.abnormal_count
        return dict(zip((*_COUNT_COLUMNS, *_FRACTION_COLUMNS, "abnormal"), values, strict=True))


class IncidenceTable:
    """Counts for the whole survey, each plot, each date, and each plot on each date."""

    def __init__(self) -> None:
        self.groups: defaultdict[tuple[str, str, str], UnitCounts] = defaultdict(UnitCounts)
        self.total = self.groups["all", "", ""]

    def add_unit(self, unit: Diagnosis, plot: str, date: str) -> None:
        """Count `unit` in the total and in each of its groups."""
        self.total.add_unit(unit)
        for key in (("plot", plot, ""), ("date", "", date), ("plot and date", plot, date)):
            self.groups[key].add_unit(unit)

    def build_rows(self) -> Iterator[dict[str, Any]]:
        """Yield a row for each group and each condition in the survey, zeros included."""
        for (grouping, plot, date), counts in sorted(self.groups.items()):
            group = {"by": grouping, "plot": plot or None, "date": date or None}
            for condition in (None, *sorted(self.total.conditions)):
                yield {**group, "condition": condition, **counts.compute_statistics(condition)}
