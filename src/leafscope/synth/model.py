"""A GAN's configuration, and the model directory that holds its generator."""

import tomllib
from importlib import resources
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from leafscope.baselines.methods import list_preset_layers
from leafscope.core.errors import UsageError, format_validation_error
from leafscope.core.types import Array
from leafscope.inference import model_directory
from leafscope.inference.session import OnnxSession, count_usable_cores

GanMethod = Literal["dcgan", "progan", "stylegan"]
GENERATOR_FILE = "generator.onnx"
LATENT_SIZE = 128


class GanConfig(model_directory.FrozenModel, extra="forbid"):
    """Hyperparameters. The field names are `synth.train()` keywords and manifest keys.

    Attributes:
        method: The architecture.
        side: Side of the generated images in pixels.
        width: The largest channel count of a layer.
        batch: Batch size over all devices.
        steps: Number of training steps.
        rate: Adam's learning rate.
        betas: Adam's decay rates.
        amsgrad: Use the AMSGrad variant of Adam.
    """

    method: GanMethod
    side: Literal[16, 32, 64, 128, 256]
    width: int = Field(ge=32, multiple_of=32)
    batch: int = Field(ge=2)
    steps: PositiveInt
    rate: PositiveFloat
    betas: tuple[float, float]
    amsgrad: bool = False


class GeneratorSpec(model_directory.Manifest):
    """A generator's manifest.

    Attributes:
        recipe: The configuration that it was trained with.
        grain: The number of per-pixel noise inputs that follow the latent vector.
        distances: Distances to held-out real leaves, from the `untrained` and the `trained`
            generator's leaves and from `real` training leaves.
    """

    task: Literal["generator"] = "generator"
    labels: tuple[str, ...]
    recipe: GanConfig
    grain: int
    dataset: str
    photos: int
    seconds: int
    hardware: str
    distances: dict[str, dict[str, float]]


def create_gan_config(method: str, preset: str = "paper", **settings: Any) -> GanConfig:
    """Return the configuration of `method`, in which `settings` override the preset's values."""
    if method not in (names := get_args(GanMethod)):
        raise UsageError(f"unknown method '{method}'; the GANs are: {', '.join(names)}")
    tables = tomllib.loads((resources.files(__package__) / "presets.toml").read_text("utf-8"))
    values: dict[str, Any] = {"method": method}
    for layer in [*list_preset_layers(preset, [tables["all"], tables[method]]), settings]:
        values |= layer
    try:
        config = GanConfig.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"{method}: {format_validation_error(error)}") from error
    if method == "dcgan" and config.side != 64:
        raise UsageError(f"dcgan needs a side of 64, not {config.side}; use progan or stylegan")
    return config


class GeneratorModel:
    """A trained generator, loaded from its model directory.

    Its graph maps `noise` (n, LATENT_SIZE + spec.grain) and `labels` (n,) to `pixels` in [-1, 1].
    """

    def __init__(self, model: str | Path) -> None:
        self.directory = model_directory.locate_model(model)
        self.spec, files = model_directory.read_model_directory(self.directory, GeneratorSpec)
        self._session = OnnxSession(files[GENERATOR_FILE], count_usable_cores())

    def generate_images(self, label: str, indices: range, seed: int) -> Array:
        """Return uint8 (n, side, side, 3). An image depends only on its label, index and seed."""
        label_index, size = self.spec.labels.index(label), LATENT_SIZE + self.spec.grain
        rngs = (np.random.default_rng([seed, label_index, index]) for index in indices)
        noise = np.array([rng.standard_normal(size) for rng in rngs], np.float32)
        (pixels,) = self._session(noise=noise, labels=np.full(len(noise), label_index, np.int64))
        return convert_to_uint8(pixels)


def convert_to_uint8(pixels: Array) -> Array:
    """Convert (n, 3, side, side) in [-1, 1] to uint8 (n, side, side, 3)."""
    levels = (pixels.transpose(0, 2, 3, 1) * 127.5 + 127.5).clip(0, 255).round()
    return np.ascontiguousarray(levels, np.uint8)
