"""Builds trial analyses from plain percentages."""

from leafscope.trials.design import read_trial
from leafscope.trials.measurements import SeverityMeasurement
from leafscope.trials.options import AnalysisOptions
from leafscope.trials.progress import DiseaseProgress


def analyse_trial(directory, table_text, percents, **options):
    """Write and analyse a trial table. `percents` is by photo name; None is a withheld photo."""
    (path := directory / "trial.csv").write_text(table_text, encoding="utf-8", newline="")
    measurements = {
        photo: SeverityMeasurement(None, cause="withheld")
        if percent is None
        else SeverityMeasurement(percent, (percent, percent))
        for photo, percent in percents.items()
    }
    trial = read_trial(path, measurements, options=AnalysisOptions(**options))
    return DiseaseProgress.from_measurements(trial, measurements)
