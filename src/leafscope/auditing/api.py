"""The `audit` function, which reads a data set, extracts features and runs every check."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from leafscope.auditing import annotation_checks, background_bias, duplicates
from leafscope.auditing.features import AuditFeatureExtractor, AuditFeatures
from leafscope.auditing.label_noise import find_mislabels
from leafscope.auditing.report import REPORT_HTML, REPORT_JSON, AuditGallery, write_report
from leafscope.auditing.results import AuditProblem, AuditResult
from leafscope.auditing.samples import AuditSample, list_audit_samples
from leafscope.core.errors import ImageError, UsageError
from leafscope.core.outputs import OutputRequest, guard_directory
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.datasets import Dataset, read_dataset
from leafscope.datasets.notes import UNREADABLE_PHOTO_NOTE
from leafscope.datasets.twins import find_duplicate_pairs, group_duplicates
from leafscope.imaging.camera import Camera
from leafscope.inference.workers import WorkerPool


def audit(
    dataset: Path | str,
    *,
    out: Path | str | None = None,
    camera: Camera | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> AuditResult:
    """Check a data set for near-duplicates, label noise, invalid files and background bias.

    The data set is not modified.

    Args:
        dataset: The data set's directory or annotation file, in any layout of `read_dataset`.
        out: A directory outside the data set for `report.html` and `report.json`.
        camera: The settings for reading multispectral captures.
        overwrite: Replace reports that were edited or that describe other inputs.
        progress: Reports the progress of feature extraction.

    Returns:
        The findings. An unreadable photo is listed in `problems`, and does not raise.

    Raises:
        DatasetError: The data set cannot be read.
        UsageError: `out` is inside the data set.
        OutputError: `out` is locked or not writable, or holds files that would be lost.
    """
    camera = camera or Camera()
    if out is None:
        return _run_checks(read_dataset(dataset), camera, progress)[0]
    request = OutputRequest("audit", [Path(dataset)], overwrite=overwrite)
    with guard_directory(Path(out), request, [REPORT_JSON, REPORT_HTML]) as output:
        loaded_dataset = read_dataset(dataset)
        if Path(out).resolve().is_relative_to(loaded_dataset.root.resolve()):
            raise UsageError(f"--out {out} must be outside the data set, {loaded_dataset.root}")
        result, gallery = _run_checks(loaded_dataset, camera, progress)
        write_report(result, gallery, output.staging)
    return result


def _run_checks(
    dataset: Dataset, camera: Camera, progress: ProgressCallback
) -> tuple[AuditResult, AuditGallery]:
    all_samples = list_audit_samples(dataset)
    samples, features, read_failures = extract_features(all_samples, camera, progress)
    pairs = find_duplicate_pairs([item.fingerprint for item in features])
    groups = group_duplicates(len(samples), pairs)
    mislabels, checked_count = find_mislabels(samples, features, groups)
    background_indices = background_bias.select_background_photos(samples, features, groups)
    box_problems, box_conflicts = annotation_checks.check_boxes(samples)
    result = AuditResult(
        dataset=dataset.name,
        layout=dataset.layout,
        photos={name: len(split) for name, split in dataset.splits.items()},
        labels_checked=checked_count,
        twins=tuple(duplicates.describe_duplicates(samples, groups, pairs)),
        conflicts=(*duplicates.find_label_conflicts(samples, pairs), *box_conflicts),
        suspects=tuple(mislabels),
        shortcuts=tuple(background_bias.measure_background_bias(background_indices, features)),
        classes=tuple(annotation_checks.count_classes(dataset, all_samples)),
        problems=(*annotation_checks.list_reader_problems(dataset), *read_failures, *box_problems),
    )
    return result, AuditGallery(samples, features, background_indices, camera)


def extract_features(
    samples: Sequence[AuditSample], camera: Camera, progress: ProgressCallback = ignore_progress
) -> tuple[list[AuditSample], list[AuditFeatures], list[AuditProblem]]:
    """Return the samples that `camera` can read, their features, and a problem for each other."""

    def try_extract(item: AuditSample, extractor: AuditFeatureExtractor) -> AuditFeatures | str:
        try:
            return extractor(item.sample)
        except ImageError as error:
            return str(error)

    workers = WorkerPool(partial(AuditFeatureExtractor, camera))
    outcomes = progress(
        workers.map_items(samples, try_extract), len(samples), "Extracting features"
    )
    create_failure = partial(AuditProblem, problem=UNREADABLE_PHOTO_NOTE, failed=True)
    readable, features, failures = [], [], []
    for item, outcome in zip(samples, outcomes, strict=True):
        if isinstance(outcome, str):
            failures.append(create_failure(subject=item.path, detail=outcome))
        else:
            readable.append(item)
            features.append(outcome)
    return readable, features, failures
