"""Preprocessing and scoring for the autoencoders of Benfenati et al. (2023), without PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self, cast, get_args

import numpy as np
import PIL.Image
from pydantic import PositiveInt

from leafscope.anomaly.detector import AnomalyScores
from leafscope.anomaly.leaf_mask import find_nir_mask
from leafscope.core.errors import UsageError
from leafscope.core.types import Array, Image
from leafscope.imaging import indices
from leafscope.imaging.geometry import resize_by_area
from leafscope.inference.model_directory import FrozenModel
from leafscope.inference.session import OnnxSession

AUTOENCODER_FILE = "autoencoder.onnx"
DEFAULT_SIDE, DEFAULT_EPOCHS = 512, 500  # as in the paper
MAX_BANDS = 8
HEAT_MAP_SIZE = 32, 32  # cells

AutoencoderScore = Literal["s_x", "s_z"]


class AutoencoderSettings(FrozenModel):
    """An autoencoder's part of the manifest.

    Attributes:
        side: The input size in pixels.
        score: The score that is compared with the threshold.
        heat_scale: The centre and spread of the healthy leaves' largest reconstruction errors.
        validation_losses: The validation loss after each epoch.
    """

    side: PositiveInt
    score: AutoencoderScore = "s_z"
    heat_scale: tuple[float, float] = (0, 1)
    validation_losses: tuple[float, ...] = ()


@dataclass(frozen=True)
class AutoencoderOptions:
    """The user's training options for Ano-AE or Clu-AE."""

    side: int
    epochs: int
    seed: int
    score: AutoencoderScore = "s_z"

    @classmethod
    def from_arguments(
        cls, side: int | None, epochs: int | None, seed: int, score: str | None = None
    ) -> Self:
        """Apply the defaults, and raise `UsageError` for an invalid value."""
        side = DEFAULT_SIDE if side is None else side
        epochs = DEFAULT_EPOCHS if epochs is None else epochs
        if score not in (None, *get_args(AutoencoderScore)):
            raise UsageError(f"score must be s_x or s_z, not '{score}'")
        if not 16 <= side <= 2048 or side % 8:
            raise UsageError(f"side must be a multiple of 8 from 16 to 2048, not {side}")
        if epochs < 1 or seed < 0:
            raise UsageError(f"epochs must be at least 1 and seed at least 0; {epochs=}, {seed=}")
        return cls(side, epochs, seed, cast(AutoencoderScore, score or "s_z"))

    @property
    def min_pixels(self) -> int:
        """The number of pixels to decode."""
        return max(self.side, DEFAULT_SIDE) ** 2


@dataclass(frozen=True, eq=False)
class AutoencoderInput:
    """A preprocessed image.

    Attributes:
        pixels: Values (bands, side, side) from 0 to 1.
        bands: The name of each band.
        window: The cropped box, in fractions of the frame.
    """

    pixels: Array
    bands: tuple[str, ...]
    window: tuple[float, ...]


def prepare_input(image: Image, side: int, with_ratio: bool = False) -> AutoencoderInput:
    """Crop to the near-infrared leaf mask if there is one, resize, and min-max normalise.

    A hyperspectral cube, which the paper does not cover, is averaged in `MAX_BANDS` groups of
    adjacent bands. `with_ratio` appends the NIR/R index, normalised separately, if it is available.
    """
    runs = np.array_split(np.arange(len(image.bands)), min(len(image.bands), MAX_BANDS))
    names = [" to ".join(dict.fromkeys(image.bands[end] for end in run[[0, -1]])) for run in runs]
    groups = [[image.pixels[..., run].mean(axis=2, dtype=np.float32) for run in runs]]
    if with_ratio and "nir_r" in indices.list_available_indices(image):
        groups.append([indices.index(image, "nir_r")])
        names.append("NIR/R")
    height, width = image.pixels.shape[:2]
    box = (0, 0, width, height)
    if (mask := find_nir_mask(image)) is not None:
        box = PIL.Image.fromarray(mask).getbbox() or box
        groups = [[plane * mask for plane in group] for group in groups]
    pixels = np.concatenate([_resize_and_normalise(group, box, side) for group in groups])
    return AutoencoderInput(pixels, tuple(names), tuple(np.divide(box, [width, height] * 2)))


def _resize_and_normalise(planes: list[Array], box: tuple[int, int, int, int], side: int) -> Array:
    bilinear = PIL.Image.Resampling.BILINEAR
    resized = np.array([PIL.Image.fromarray(p).resize((side, side), bilinear, box) for p in planes])
    return np.asarray((resized - resized.min()) / max(np.ptp(resized), np.float32(1e-12)))


class AutoencoderDetector:
    """An `AnomalyDetector` that scores an image by its reconstruction error."""

    def __init__(
        self, files: Mapping[str, bytes], settings: AutoencoderSettings, threads: int
    ) -> None:
        self._session, self._settings = OnnxSession(files[AUTOENCODER_FILE], threads), settings

    def __call__(self, image: Image) -> AnomalyScores:
        """Score `image`."""
        prepared = prepare_input(image, self._settings.side)
        scores, errors = self.compute_scores(prepared.pixels)
        centre, spread = self._settings.heat_scale
        heat = np.full(HEAT_MAP_SIZE, np.nan, np.float32)
        x0, y0, x1, y1 = np.multiply(prepared.window, HEAT_MAP_SIZE * 2)
        window = heat[int(y0) : int(np.ceil(y1)), int(x0) : int(np.ceil(x1))]
        window[:] = resize_by_area((errors - centre) / spread, window.shape[::-1])
        return AnomalyScores(self._settings.score, scores, heat)

    def compute_scores(self, pixels: Array) -> tuple[dict[str, float], Array]:
        """Return `s_x` and `s_z`, and the RMS reconstruction error of each heat map cell."""
        output, latent, output_latent = self._session(pixels=pixels[None])
        scores = {"s_x": _compute_relative_error(pixels, output[0])}
        scores["s_z"] = _compute_relative_error(latent, output_latent)
        squared_errors = ((pixels - output[0]) ** 2).mean(axis=0)
        return scores, np.sqrt(resize_by_area(squared_errors, HEAT_MAP_SIZE))

    def reconstruct_image(self, image: Image) -> tuple[AutoencoderInput, Array]:
        """Return the network's input and its reconstruction (bands, side, side)."""
        prepared = prepare_input(image, self._settings.side)
        return prepared, self._session(pixels=prepared.pixels[None])[0][0]


def _compute_relative_error(target: Array, prediction: Array) -> float:
    return float(((target - prediction) ** 2).sum() / max((target**2).sum(), 1e-12))
