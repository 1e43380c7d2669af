"""`survey`: list the photos, diagnose those without a stored result, and write the outputs."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leafscope.core.database import open_transaction
from leafscope.core.errors import DatasetError, UsageError
from leafscope.core.outputs import OutputRequest, guard_directory
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.datasets.notes import NoteCollector
from leafscope.diagnosis.api import load
from leafscope.diagnosis.manifest import DEFAULT_MODEL
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.tiling import Tiles, parse_tiles
from leafscope.surveying import destination, placements
from leafscope.surveying.cache_key import compute_cache_key
from leafscope.surveying.grid import TreatmentGrid
from leafscope.surveying.inventory import FileInventory
from leafscope.surveying.job import SurveyJob, split_batches
from leafscope.surveying.outdated_results import explain_outdated_results
from leafscope.surveying.report import write_survey_report
from leafscope.surveying.schema import SCHEMA, STORE_FILE
from leafscope.surveying.store import SurveyStore
from leafscope.surveying.summary import SurveySummary
from leafscope.surveying.tree import PhotoTree
from leafscope.surveying.video_dates import resolve_video_dates
from leafscope.trials.analysis_report import ANALYSIS_FILES, write_analysis
from leafscope.trials.options import AnalysisOptions

if TYPE_CHECKING:
    from leafscope.trials.analysis import TrialAnalysis

MIN_INSPECTIONS_FOR_PROGRESS = 200  # fewer finish before a progress bar can be read
_LOGGER = logging.getLogger(__name__)


@dataclass(frozen=True)
class SurveyResult:
    """The summary of a survey.

    Attributes:
        out: The output directory.
        photos: The number of photos, pages and frames with each status.
        diagnosed: How many of them this run diagnosed; the others had a stored result.
        incidence: The rows of incidence.csv for the whole survey, that for any disease first.
        failures: The name and error message of the first 50 files that could not be read.
        notes: Why any photos were diagnosed again, and remarks on the data.
        analysis: The ANOVA of the plots' incidence, if a table gave two or more treatments.
    """

    out: Path
    photos: dict[str, int]
    diagnosed: int
    incidence: list[dict[str, Any]] = field(repr=False)
    failures: list[tuple[str, str]] = field(repr=False)
    notes: tuple[str, ...] = field(repr=False)
    analysis: "TrialAnalysis | None" = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `leafscope survey --json` prints."""
        counts = {"photos": self.photos, "diagnosed": self.diagnosed, "incidence": self.incidence}
        return {"schema": 1, **counts, "notes": list(self.notes)}


def survey(
    photos: str | Path,
    *,
    out: str | Path | None = None,
    model: str | Path | Model = DEFAULT_MODEL,
    crop: str | None = None,
    tiles: Tiles = "auto",
    table: str | Path | None = None,
    dates: str | None = None,
    check: str | None = None,
    design: str | None = None,
    every: float = 2.0,
    cell: float = 20.0,
    treat_above: float = 0.2,
    ray: str | None = None,
    progress: ProgressCallback = ignore_progress,
    prune: bool = False,
    overwrite: bool = False,
    log: Callable[[str], None] = _LOGGER.warning,
) -> SurveyResult:
    """Diagnose the photos of a field, and write incidence tables, maps and a report.

    A repeated call resumes: it diagnoses only the content that has no stored result from
    this model, crop and tiling.

    Args:
        photos: A directory, a video or an fsspec URL.
        out: The output directory; by default `NAME-survey` in the working directory.
        model: A shipped model's name, a model directory or a loaded model.
        crop: Consider only this crop's labels.
        tiles: `auto`, `off` or a number, as in `diagnose`.
        table: A CSV file that gives photos a plot, plant, treatment, date or position.
        dates: `day-first` or `month-first`, for ambiguous dates in `table`.
        check: The untreated treatment, as in `severity.progress`.
        design: `crd` or `rcbd`; by default the latter if the table has blocks.
        every: The interval between a video's frames, in seconds.
        cell: The side of a grid cell, in metres.
        treat_above: The diseased fraction from which a cell is to be treated.
        ray: The address of a running Ray cluster to diagnose on.
        progress: Receives each long stage's items, to display progress.
        prune: Remove the results of photos that are no longer present.
        overwrite: Replace a survey of other photos in `out`, and result files that were edited.
        log: Receives the reason why photos are diagnosed again, before that starts.

    Returns:
        The counts and the overall incidence.

    Raises:
        UsageError: An option is out of range, or `out` holds other files.
        DatasetError: `photos` has no photo or video, or `table` or the store cannot be used.
    """
    if not (0.1 <= every <= 3600 and 1 <= cell <= 10_000 and 0 < treat_above <= 1):
        raise UsageError(
            "--every must be from 0.1 to 3600 seconds, --cell from 1 to 10000 metres, and "
            f"--treat-above a fraction above 0 and up to 1; got {every}, {cell} and {treat_above}"
        )
    tree, notes = PhotoTree.from_location(photos), NoteCollector(Path())
    job = SurveyJob(tree, crop, ray, parse_tiles(tiles))
    out = Path(out) if out else destination.choose_default_directory(tree)
    if table and Path(table).resolve().parent == out.resolve():
        raise UsageError(f"the results could replace {table}; keep it outside {out}")
    # `check_destination` decides whether these are the same photos, so the request has no inputs.
    request = OutputRequest("survey", overwrite=overwrite)
    is_resumed = os.path.isfile(out / STORE_FILE)
    with guard_directory(out, request, destination.OUTPUT_NAMES, backup=is_resumed) as output:
        content = destination.check_destination(out, tree, overwrite)
        model = model if isinstance(model, Model) else load(model)
        model.get_rules(crop)  # Reject an unknown crop before any work.
        model.check_tiles(tiles)
        files = tree.list_files()
        if (first_file := next(files, None)) is None:
            raise DatasetError(f"{tree.name} holds no photos or videos")
        table_rows = placements.read_table(Path(table), dates) if table else []
        with SCHEMA.open_database(out / STORE_FILE) as database:
            inventory = FileInventory(database, tree)
            if file_count := inventory.add_listing(chain([first_file], files)):
                inspections = job.inspect_files(inventory.list_uninspected())
                if file_count >= MIN_INSPECTIONS_FOR_PROGRESS:
                    inspections = progress(inspections, file_count, "Reading")
                for inspection_batch in split_batches(inspections):
                    inventory.add_inspections(inspection_batch)
            with open_transaction(database):
                if content == destination.DirectoryContent.OTHER_SURVEY:
                    inventory.clear_files()
                destination.record_location(database, tree, out)
                inventory.merge_listing(every)
                if table:
                    known = inventory.list_files()
                    matches = placements.match_rows(table_rows, known, tree, Path(table), notes)
                    inventory.set_placements(matches)
                resolve_video_dates(database)
                inventory.remove_edited_versions()
                inventory.remove_unused_rows(prune)
            store = SurveyStore(database, compute_cache_key(model.spec, crop, job.tiles))
            units = store.list_units() if table else []
            options = AnalysisOptions(check, design).resolve_options(units)
            output.check_files(ANALYSIS_FILES if options else ())
            queued_count, outdated = store.queue_items(), store.count_outdated_results()
            run_notes = [
                explain_outdated_results(group, model.spec, crop, job.tiles) for group in outdated
            ]
            for note in run_notes:
                log(note)
            if queued_count:
                results = job.diagnose_items(store.list_queued_items(), model)
                for batch in split_batches(progress(results, queued_count, "Diagnosing")):
                    store.add_results(batch)
            store.record_cache_key()
            summary = SurveySummary(TreatmentGrid(cell, treat_above))
            summary.write_tables(store.read_results(), output.staging, model.spec.is_healthy)
        analysis, trial_notes = None, list[str]()
        if options and summary.trial_counts:
            from leafscope.surveying.trial import analyse_incidence  # scipy.stats is slow to load

            analysis, trial_notes = analyse_incidence(summary.trial_counts, options)
            write_analysis(analysis, "Incidence", output.staging)
        else:
            output.remove_files(ANALYSIS_FILES)
        # The report omits `run_notes`, so that it does not depend on earlier runs.
        data_notes = (*notes.format_notes(), *summary.list_notes(), *trial_notes)
        write_survey_report(summary, tree, model, data_notes, output.staging)
    incidence = list(takewhile(lambda row: row["by"] == "all", summary.incidence.build_rows()))
    counts = dict(sorted(summary.status_counts.items()))
    all_notes = (*run_notes, *data_notes)
    return SurveyResult(out, counts, queued_count, incidence, summary.failures, all_notes, analysis)
