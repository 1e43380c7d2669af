"""The analysis of a survey whose table has treatments, on each plot's incidence."""

from collections.abc import Mapping
from datetime import date

from leafscope.surveying.incidence import UnitCounts
from leafscope.trials.analysis import TrialAnalysis
from leafscope.trials.design import PlantVisit
from leafscope.trials.measurements import SeverityMeasurement
from leafscope.trials.options import AnalysisOptions
from leafscope.trials.plants import TrialPlant
from leafscope.trials.progress import build_curves
from leafscope.trials.units import ExperimentalUnit


def analyse_incidence(
    counts: Mapping[tuple[ExperimentalUnit, str | None], UnitCounts], options: AnalysisOptions
) -> tuple[TrialAnalysis, list[str]]:
    """Return the analysis of `counts`, which are by unit and ISO date, and notes on the data.

    Undated photos are one assessment if all are undated, and are left out otherwise.
    """
    dates = {text: date.fromisoformat(text) for _, text in counts if text}
    first_date, observations, undated_count = min(dates.values(), default=None), [], 0
    for (unit, text), unit_counts in sorted(counts.items(), key=lambda item: item[0][0]):
        if dates and not text:
            undated_count += unit_counts.statuses.total()
            continue
        plant = TrialPlant(unit, unit.treatment, unit.block, unit.name, (), (unit.environment,))
        day = (dates[text] - first_date).days if text and first_date else 0
        visit = PlantVisit(plant, day, dates.get(text or ""), {})
        observations.append((visit, _measure_incidence(unit_counts)))
    notes = [f"Plants or photos without a date, left out of the trial: {undated_count}."]
    analysis = TrialAnalysis.from_curves(build_curves(observations), options)
    return analysis, notes if undated_count else []


def _measure_incidence(counts: UnitCounts) -> SeverityMeasurement:
    """Count abnormal units as diseased, since a trial's disease may be one that the model lacks."""
    diseased = counts.statuses["diseased"] + counts.abnormal_count
    healthy, total = counts.statuses["healthy"], counts.compute_statistics()["units"]
    if not diseased + healthy:
        return SeverityMeasurement(None, cause="withheld")
    bounds = 100 * diseased / total, 100 - 100 * healthy / total
    return SeverityMeasurement(100 * diseased / (diseased + healthy), bounds)
