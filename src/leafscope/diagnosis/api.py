"""The public functions `load` and `diagnose`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from leafscope.diagnosis.manifest import DEFAULT_MODEL, ModelSpec
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.results import Diagnosis
from leafscope.diagnosis.tiling import Tiles
from leafscope.imaging.camera import Camera
from leafscope.imaging.types import ImageSource
from leafscope.inference import model_directory


def load(model: str | Path = DEFAULT_MODEL, camera: Camera | None = None) -> Model:
    """Load a diagnosis model. A shipped model is read once per process.

    Args:
        model: A shipped model's name, or a model directory.
        camera: Settings that override those stored in a multispectral model.

    Returns:
        The model.

    Raises:
        ModelError: If the model is missing, damaged, in a newer format or for another task.
        UsageError: If `camera` is given for a model that reads RGB photos.
    """
    directory = model_directory.locate_model(model)
    if directory.parent == model_directory.SHIPPED_DIRECTORY and camera in (None, Camera()):
        return _read_shipped_model(directory)
    return _read_model(directory, camera)


def _read_model(directory: Path, camera: Camera | None = None) -> Model:
    return Model(*model_directory.read_model_directory(directory, ModelSpec), camera)


_read_shipped_model = cache(_read_model)


def diagnose(
    photos: ImageSource | Iterable[ImageSource],
    *,
    model: str | Path | Model = DEFAULT_MODEL,
    crop: str | None = None,
    min_score: float | None = None,
    severity: bool | str | Path = False,
    tiles: Tiles = "auto",
) -> Diagnosis | list[Diagnosis]:
    """Detect the leaves in photos and diagnose each.

    Args:
        photos: A file, directory, encoded bytes, array or PIL image, or an iterable of them.
        model: A shipped model's name, a model directory or a loaded model.
        crop: Restricts the labels to those of this crop.
        min_score: The lowest detection score of a listed leaf, from 0 to 1. It does not affect the
            photo's status. The default is the model's threshold.
        severity: True, or a severity model's directory, to measure each leaf's diseased area.
        tiles: `auto` analyses a large photo in overlapping tiles if its leaves are small. `off`
            never does, and a number up to 8 gives the tiles along the longer side.

    Returns:
        A `Diagnosis` for one photo. For a directory or an iterable, a list in input order, in which
        an unreadable photo has the status `error`.

    Raises:
        ImageError: If `photos` is one photo and cannot be read.
        ModelError: If a model cannot be loaded.
        UsageError: If the model does not know `crop`, or `min_score` or `tiles` is invalid.
    """
    model = model if isinstance(model, Model) else load(model)
    return model.diagnose(photos, crop=crop, min_score=min_score, severity=severity, tiles=tiles)
