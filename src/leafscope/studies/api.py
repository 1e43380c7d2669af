"""`study`: run the experiments in a configuration file, and write their report."""

from collections.abc import Callable
from pathlib import Path

from leafscope.core.errors import DatasetError
from leafscope.core.outputs import OutputRequest, guard_directory
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.diagnosis.api import load
from leafscope.studies import experiments, report
from leafscope.studies.arms import StudyArms
from leafscope.studies.config import read_study_config
from leafscope.studies.records import RECORD_FILE, RUNS_DIRECTORY, ExperimentRunner
from leafscope.studies.results import StudyResult
from leafscope.training.feature_cache import get_cache_directory
from leafscope.training.sources import read_source
from leafscope.training.trainer import Hardware


def study(
    config: str | Path,
    *,
    out: str | Path,
    cache: str | Path | None = None,
    devices: int = 1,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
) -> StudyResult:
    """Run the experiments that `out` has no record of, and write the report of all of them.

    Args:
        config: A YAML file that lists the data sets and methods.
        out: Directory for the records, the models and `study.html`, `.md`, `.csv` and `.json`.
        cache: Directory for features and checkpoints; by default `$LEAFSCOPE_CACHE` or the user's
            cache.
        devices: Number of GPUs, or of CPU processes without a GPU.
        overwrite: Replace report files that were edited, or that belong to another study.
        progress: Wraps long iterations, to report their progress.
        log: Receives messages.

    Returns:
        The result tables. `to_dict()` gives the content of `study.json`.

    Raises:
        UsageError: The configuration is invalid.
        DatasetError: A data set is unsuitable; for example, the field photos have no test split.
        ModelError: A model cannot be loaded, or training diverged.
        OutputError: `out` has report files that would be lost.
    """
    settings, out = read_study_config(Path(config)), Path(out)
    for name in settings.models:
        load(name)  # fail now if it is not a model
    request = OutputRequest("study", [Path(config)], overwrite=overwrite)
    is_resumed = any(out.glob(f"{RUNS_DIRECTORY}/*/{RECORD_FILE}"))
    with guard_directory(out, request, report.REPORT_FILES, backup=is_resumed) as output:
        field = read_source(settings.field, "field", 0, log)
        if not field.test:
            raise DatasetError(f"a study measures on the test split, and {field.name} has none")
        hardware, cache = Hardware(settings.precision, devices), get_cache_directory(cache)
        runner = ExperimentRunner(settings, field, out, cache, hardware, progress, log)
        tables, filter_reports = [], {}
        if settings.classifiers and settings.lab:
            arms = StudyArms(runner, read_source(settings.lab, "lab", 0, log))
            tables.append(experiments.compare_training_data(runner, arms))
            filter_reports = arms.filter_reports
        tables += [experiments.compare_detectors(runner)] if settings.detectors else []
        tables += [experiments.compare_two_stage_methods(runner)] if settings.two_stage else []
        report.write_report(result := StudyResult(tables, filter_reports), settings, output.staging)
    return result
