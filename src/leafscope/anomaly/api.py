"""The public functions: `fit`, `load` and `score`."""

from collections.abc import Callable, Iterable
from pathlib import Path

from leafscope.anomaly import autoencoder_detector as autoencoder
from leafscope.anomaly.manifest import AnomalySpec, TrainingOutlier
from leafscope.anomaly.model import AnomalyModel
from leafscope.anomaly.results import Anomaly
from leafscope.anomaly.thresholds import check_false_alarm_rate, compute_threshold, round_score
from leafscope.core.errors import UsageError
from leafscope.core.extras import require_training_extra
from leafscope.core.progress import ProgressCallback, ignore_progress, print_skipped_photo
from leafscope.imaging.camera import Camera
from leafscope.imaging.types import ImageSource
from leafscope.inference import model_directory
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.capture_set import CaptureSet
from leafscope.inference.quality import fit_quality_check

METHODS = ("patches", *(f"ano-ae-{variant}" for variant in ("s3", "s5", "m3", "m5", "b3")))


def fit(
    healthy: ImageSource | Iterable[ImageSource],
    *,
    out: str | Path,
    method: str = "patches",
    false_alarm: float = 0.05,
    keep_suspects: bool = False,
    camera: Camera | None = None,
    score: str | None = None,
    side: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    on_skip: Callable[[str, str], None] = print_skipped_photo,
) -> AnomalyModel:
    """Fit an anomaly model to photos of healthy leaves, and write it to a directory.

    Args:
        healthy: At least five different photos: directories, files, bytes, arrays or PIL images.
        out: The model directory to write.
        method: `patches`, a nearest-neighbour search on encoder features; or an autoencoder,
            which needs the `train` extra: `ano-ae-s3`, `-s5`, `-m3`, `-m5` or `-b3` (`ano-ae`).
        false_alarm: The fraction of healthy leaves that may be flagged; above 0 and at most 0.5.
        keep_suspects: Treat every photo as healthy. By default, outliers are listed in the
            manifest and excluded from the healthy reference.
        camera: How multispectral files are read. The model stores these settings.
        score: An autoencoder's score: `s_x` (pixel error) or `s_z` (latent error; the default).
        side: An autoencoder's input size in pixels, a multiple of 8. The default is 512.
        epochs: An autoencoder's maximum number of epochs. The default is 500.
        seed: An autoencoder's random seed.
        overwrite: Replace a model that is already in `out`.
        progress: Receives each long iteration.
        on_skip: Receives the name and error message of each unreadable photo.

    Returns:
        The model, loaded from `out`.

    Raises:
        UsageError: An argument is invalid, or does not apply to `method`.
        DatasetError: Fewer than five different photos are readable.
        ModelError: `out` holds other files, or holds a model and `overwrite` is false.
    """
    # Imported here because scoring needs neither ONNX nor Jinja, which are slow to import.
    from leafscope.anomaly.fitting import fit_patch_detector
    from leafscope.reporting.environment import render_template

    directory, method = Path(out), _parse_method(method)
    check_false_alarm_rate(false_alarm)
    with model_directory.reserve_model_directory(directory, overwrite):
        if method == "patches":
            if (score, side, epochs) != (None, None, None):
                raise UsageError("score, side and epochs are settings of the ano-ae methods")
            bundle = load_encoder_bundle()
            captures = CaptureSet(healthy, camera, bundle.preprocessing.pixel_count, progress)
            result = fit_patch_detector(captures, bundle, keep_suspects)
        else:
            options = autoencoder.AutoencoderOptions.from_arguments(side, epochs, seed, score)
            require_training_extra(method)
            from leafscope.anomaly.training.fitting import fit_ano_ae

            captures = CaptureSet(healthy, camera, options.min_pixels, progress)
            result = fit_ano_ae(captures, method, options, keep_suspects)

        healthy_scores = tuple(map(round_score, result.healthy_scores))
        outliers = (
            TrainingOutlier(source=captures.get_short_name(i), score=round_score(result.scores[i]))
            for i in result.outliers
        )
        spec = AnomalySpec(
            name=directory.resolve().name,
            method=method,
            reader=captures.reader.drop_references(),
            false_alarm=false_alarm,
            threshold=compute_threshold(healthy_scores, false_alarm),
            healthy_scores=healthy_scores,
            photos=len(result.scores),
            suspects=tuple(outliers),
            **result.manifest_fields,
        )
        files = result.files | fit_quality_check(captures.photos, captures.reader)
        card = render_template("anomaly_card.md", spec=spec)
        model_directory.write_model_directory(directory, spec, files, card, overwrite)
    for photo, cause in captures.failures:
        on_skip(photo, cause)
    return load(directory.resolve())


def load(model: str | Path) -> AnomalyModel:
    """Load an anomaly model.

    Args:
        model: A directory that `fit` wrote.

    Returns:
        The model, which several threads may share.

    Raises:
        ModelError: The directory is missing or damaged, or holds a model for another task.
    """
    directory = model_directory.locate_model(model)
    return AnomalyModel(*model_directory.read_model_directory(directory, AnomalySpec))


def score(
    photos: ImageSource | Iterable[ImageSource],
    *,
    model: str | Path | AnomalyModel,
    camera: Camera | None = None,
    false_alarm: float | None = None,
) -> Anomaly | list[Anomaly]:
    """Score photos with an anomaly model.

    Args:
        photos: A file, directory, bytes, array or PIL image, or several.
        model: A loaded model, or its directory.
        camera: Settings that override the model's, such as the day's calibration references.
        false_alarm: A false-alarm rate that overrides the model's.

    Returns:
        An `Anomaly` for one photo. For a directory or an iterable, a list in input order, in which
        an unreadable photo has the status `error`.

    Raises:
        ImageError: `photos` is one photo, and it is unreadable or lacks the model's bands.
        ModelError: `model` cannot be loaded.
    """
    loaded_model = model if isinstance(model, AnomalyModel) else load(model)
    return loaded_model.score(photos, camera=camera, false_alarm=false_alarm)


def _parse_method(method: str) -> str:
    name = method.lower().replace("_", "-")
    name = "ano-ae-b3" if name == "ano-ae" else name  # the best variant in the paper
    if name not in METHODS:
        raise UsageError(f"unknown method '{method}'; the methods are: {', '.join(METHODS)}")
    return name
