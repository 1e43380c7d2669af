"""The public functions: measure severity, analyse a trial, and fit a model to masks."""

from collections.abc import Callable, Iterable
from pathlib import Path

from leafscope.core.errors import UsageError
from leafscope.core.progress import ProgressCallback, ignore_progress, print_skipped_photo
from leafscope.imaging.camera import Camera
from leafscope.imaging.types import ImageSource
from leafscope.inference.model_directory import reserve_model_directory, write_model_directory
from leafscope.severity.model import DEFAULT_MODEL, SeverityModel, load
from leafscope.severity.results import Severity
from leafscope.trials.design import read_trial
from leafscope.trials.options import AnalysisOptions
from leafscope.trials.progress import DiseaseProgress


def measure(
    photos: ImageSource | Iterable[ImageSource],
    *,
    model: str | Path | SeverityModel = DEFAULT_MODEL,
    dpi: float | str | None = None,
    pixels_per_mm: float | None = None,
    camera: Camera | None = None,
) -> Severity | list[Severity]:
    """Segment the leaves and lesions in photos, and measure the diseased percentage of leaf area.

    Args:
        photos: A file, directory, encoded bytes, array or PIL image, or an iterable of them.
        model: The shipped model's name, a directory that `fit` wrote, or a loaded model.
        dpi: The scan resolution, or "file" to read it from each file. Gives areas in mm².
        pixels_per_mm: The scale of the photos, as an alternative to `dpi`.
        camera: Band and calibration settings. They override those stored in a fitted model.

    Returns:
        A `Severity` for one photo. For a directory or an iterable, a list in input order, in
        which an unreadable photo has the status `error`.

    Raises:
        ImageError: If `photos` is one photo and it cannot be read.
        ModelError: If `model` cannot be loaded.
        UsageError: If the scale is invalid, or both `dpi` and `pixels_per_mm` are given.
    """
    model = model if isinstance(model, SeverityModel) else load(model)
    return model.measure(photos, dpi=dpi, pixels_per_mm=pixels_per_mm, camera=camera)


def progress(
    results: Iterable[Severity],
    table: str | Path,
    *,
    dates: str | None = None,
    check: str | None = None,
    design: str | None = None,
) -> DiseaseProgress:
    """Join severity results to a trial table, compute AUDPC, and compare the treatments.

    Args:
        results: The results of `measure`.
        table: A CSV file with columns for the photo, the plant, and the date or day. Columns for
            the treatment, block and other identifiers are optional.
        dates: "day-first", "month-first" or "year-first", if the table's dates are ambiguous.
        check: The untreated treatment, for percent control; by default one with a name such as
            `untreated`, `control` or `check`.
        design: "crd" or "rcbd"; by default the latter if the table has blocks.

    Returns:
        The curves by treatment. Its `point_rows()`, `audpc_rows()` and `treatment_rows()` return
        the rows of progress.csv, audpc.csv and treatments.csv. Its `analysis` has the ANOVA.

    Raises:
        DatasetError: If the table is invalid or ambiguous, or names none of the photos.
        UsageError: If `dates` is not a known order, or `check` or `design` does not fit the table.
    """
    measurements = {result.source: result.to_measurement() for result in results}
    trial = read_trial(Path(table), measurements, dates, AnalysisOptions(check, design))
    return DiseaseProgress.from_measurements(trial, measurements)


def fit(
    dataset: str | Path,
    *,
    out: str | Path,
    base: str | Path = DEFAULT_MODEL,
    camera: Camera | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
    on_skip: Callable[[str, str], None] = print_skipped_photo,
) -> SeverityModel:
    """Fit a linear correction of the segmenter to photos with masks. PyTorch is not needed.

    Args:
        dataset: A directory of at least five photos with masks. If it has splits, `train` is used.
        out: The model directory to write.
        base: The model to start from, which must not be a fitted one.
        camera: Band and calibration settings, which the model stores.
        overwrite: Whether to replace a model in `out`.
        progress: Wraps each long iteration, to report progress.
        log: Receives each message about the data set.
        on_skip: Receives the name of each photo that was skipped, and the cause.

    Returns:
        The fitted model. Its `spec.fit` has the cross-validated agreement with the masks.

    Raises:
        DatasetError: If fewer than five masks are usable, none has a lesion, or their leaf and
            lesion codes appear to be swapped.
        ModelError: If `base` cannot be loaded, or writing `out` would destroy other files.
        UsageError: If `base` is a fitted model.
    """
    # Imported here so that `measure` does not load the optimiser and Jinja.
    from leafscope.datasets.masks import read_mask_pairs
    from leafscope.reporting.environment import render_template
    from leafscope.severity.fitting import fit_masks

    out, base_model = Path(out), load(base)
    if base_model.spec.fit:
        raise UsageError(f"base model {base} is fitted already; fit once, on all masks together")
    with reserve_model_directory(out, overwrite):
        pairs, name = read_mask_pairs(Path(dataset), None, "train"), out.resolve().name
        for note in pairs.notes:
            log(note)
        spec, files, failures = fit_masks(pairs.masks, base_model, name, camera, progress)
        card = render_template("severity_card.md", spec=spec)
        write_model_directory(out, spec, files, card, overwrite)
    for photo, cause in failures:
        on_skip(photo, cause)
    return load(out.resolve())
