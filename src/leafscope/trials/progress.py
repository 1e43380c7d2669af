"""A trial's progress curves by treatment, ranked only where missing data cannot change a rank."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Self

from leafscope.trials.curves import (
    ProgressCurve,
    ProgressPoint,
    TreatmentSummary,
    format_missing,
    have_equal_durations,
)
from leafscope.trials.design import PlantVisit, TrialDesign
from leafscope.trials.measurements import SeverityMeasurement
from leafscope.trials.plants import TrialPlant

if TYPE_CHECKING:
    from leafscope.trials.analysis import TrialAnalysis

MAX_ASSESSMENT_DAYS = 2  # from the first to the last photo of one assessment

_Observation = tuple[PlantVisit, SeverityMeasurement]
_NOT_GIVEN = SeverityMeasurement(None, cause="not_given")
_SKIPPED = SeverityMeasurement(None, cause="skipped")


@dataclass(frozen=True)
class DiseaseProgress:
    """The progress curves of a trial, and the comparison of its treatments.

    Attributes:
        treatments: The treatments, in the order of the trial table.
        notes: Messages about unmatched rows, missing measurements and omitted ranks.
        analysis: The ANOVA on plot means, or None if there are fewer than two treatments.
    """

    treatments: tuple[TreatmentSummary, ...]
    notes: tuple[str, ...]
    analysis: "TrialAnalysis | None" = None

    @classmethod
    def from_measurements(
        cls, trial: TrialDesign, measurements: Mapping[str, SeverityMeasurement]
    ) -> Self:
        """Join `measurements`, keyed by photo name, to the visits of `trial`."""
        observations = [(visit, measurements[photo]) for photo, visit in trial.visits.items()]
        observations += [(visit, _NOT_GIVEN) for visit in trial.unmatched_visits]
        all_curves, curves = build_curves(observations), defaultdict(list)
        for curve in all_curves:
            curves[curve.plant.treatment].append(curve)
        treatments = [TreatmentSummary(name, tuple(each)) for name, each in curves.items()]
        notes = list(trial.notes)
        for treatment in treatments:
            if missing := format_missing(treatment.missing_counts):
                notes.append(f"Missing measurements in {treatment.name or 'all'}: {missing}.")
        if count := sum(len(each.curves) - len(each.areas) for each in treatments):
            notes.append(f"Plants that lack a first or last day, and are in no mean: {count}.")
        if len(treatments) > 1 and not _have_equal_spans(treatments):
            notes.append("The treatments span different days, so their areas do not compare.")
        elif len(treatments) > 1 and all(each.audpc_bounds for each in treatments):
            treatments = list(_rank_treatments(treatments))
            if unranked := [each.name for each in treatments if each.rank is None]:
                notes.append(
                    "Not ranked, because the missing measurements could reverse the order of "
                    f"their means: {', '.join(unranked)}."
                )
        analysis = None
        if trial.options:
            from leafscope.trials.analysis import TrialAnalysis  # scipy.stats is slow to import

            analysis = TrialAnalysis.from_curves(all_curves, trial.options)
        return cls(tuple(treatments), tuple(notes), analysis)

    def point_rows(self) -> list[dict[str, object]]:
        """Return the rows of progress.csv: one per plant and day."""
        curves = (curve for treatment in self.treatments for curve in treatment.curves)
        return [point.to_dict() for curve in curves for point in curve.points]

    def audpc_rows(self) -> list[dict[str, object]]:
        """Return the rows of audpc.csv: one per plant."""
        return [curve.to_dict() for treatment in self.treatments for curve in treatment.curves]

    def treatment_rows(self) -> list[dict[str, object]]:
        """Return the rows of treatments.csv: one per treatment."""
        return [treatment.to_dict() for treatment in self.treatments]


def build_curves(observations: Iterable[_Observation]) -> list[ProgressCurve]:
    """Return a curve for each plant, with a point for every assessment of its environment."""
    by_environment = defaultdict(list)
    for observation in observations:
        by_environment[observation[0].plant.environment].append(observation)
    return [curve for group in by_environment.values() for curve in _build_curves(group)]


def _build_curves(observations: Sequence[_Observation]) -> Iterator[ProgressCurve]:
    by_plant: dict[TrialPlant, dict[float, list[_Observation]]] = defaultdict(dict)
    for visit, measurement in observations:
        by_plant[visit.plant].setdefault(visit.day, []).append((visit, measurement))
    dates = {visit.day: visit.date for visit, _ in observations}
    # Assessments before the first photo or after the last are omitted: a table may list dates
    # that are still to come.
    observed = {visit.day for visit, each in observations if each != _NOT_GIVEN} or set(dates)
    assessments = _group_assessment_days(visit for visit, _ in observations)
    assessments = [a for a in assessments if a[-1] >= min(observed) and a[0] <= max(observed)]
    for plant, by_day in by_plant.items():
        points = []
        for days in assessments:
            day = next(filter(by_day.__contains__, days), days[0])
            skipped = PlantVisit(plant, day, dates[day], {}), _SKIPPED
            visits, measurements = zip(*by_day.get(day, [skipped]), strict=True)
            points.append(ProgressPoint(visits[0], measurements))
        yield ProgressCurve(plant, tuple(points))


def _group_assessment_days(visits: Iterable[PlantVisit]) -> list[list[float]]:
    """Group days chronologically; nearby days are one assessment if they share no plant."""
    plants_by_day: defaultdict[float, set[TrialPlant]] = defaultdict(set)
    for visit in visits:
        plants_by_day[visit.day].add(visit.plant)
    assessments: list[list[float]] = []
    assessed: set[TrialPlant] = set()
    for day, plants in sorted(plants_by_day.items()):
        if not assessments or day - assessments[-1][0] > MAX_ASSESSMENT_DAYS or plants & assessed:
            assessments.append([])
            assessed = set()
        assessments[-1].append(day)
        assessed |= plants
    return assessments


def _have_equal_spans(treatments: Sequence[TreatmentSummary]) -> bool:
    first_days = [treatment.span[0] for treatment in treatments]
    if max(first_days) - min(first_days) > MAX_ASSESSMENT_DAYS:
        return False
    durations = [fmean(c.days[-1] - c.days[0] for c in each.curves) for each in treatments]
    return have_equal_durations(durations)


def _rank_treatments(treatments: Sequence[TreatmentSummary]) -> Iterator[TreatmentSummary]:
    """Rank the treatments whose bounds overlap no others. Exactly equal areas share a rank."""
    bounds = [treatment.audpc_bounds or (0, 0) for treatment in treatments]
    for treatment, (low, high) in zip(treatments, bounds, strict=True):
        lower_count = sum(other_high < low for _, other_high in bounds)
        higher_count = sum(other_low > high for other_low, _ in bounds)
        tie_count = bounds.count((low, high)) if low == high else 1
        is_certain = lower_count + tie_count + higher_count == len(bounds)
        yield replace(treatment, rank=lower_count + 1 if is_certain else None)
