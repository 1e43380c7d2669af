"""A baseline's training configuration, built from a preset and the user's settings."""

import math
from difflib import get_close_matches
from typing import Any, Literal

import timm
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError

from leafscope.baselines import methods
from leafscope.core.errors import UsageError, format_validation_error
from leafscope.diagnosis.manifest import BaselineKind, BaselineTarget
from leafscope.inference.model_directory import FrozenModel

WARM_UP_STEPS = 500  # limited to a tenth of the run
_TARGETS_BY_KIND = {
    "classifier": ("classes", "photos"),
    "detector": ("classes", "leaves", "areas"),
    "two_stage": ("classes",),
}


class BaselineConfig(FrozenModel, extra="forbid"):
    """Hyperparameters. The field names are `train()` keywords, study keys and manifest keys.

    Attributes:
        method: A name in `methods.toml`, or that of a timm classifier.
        kind: Selects the predictor.
        backbone: `alexnet` or a timm model.
        target: What the network learns; see docs/baselines.md.
        side: Side of the square input in pixels.
        batch: Batch size over all devices.
        steps: Number of training steps.
        epochs: Length of training if `steps` is None.
        optimiser: SGD with momentum, Adam or AdamW.
        rate: Peak learning rate.
        epsilon: Adam's epsilon.
        decay: Weight decay.
        drops: Steps at which the learning rate is divided by 10.
        cosine: Use a cosine schedule instead of `drops`.
        frozen_stem: Freeze a pretrained backbone up to stride 4.
        width: Channel count of a detector's neck or head.
        hidden: Unit count of a detector's dense layers.
        finest: Smallest stride of Faster R-CNN's feature pyramid.
        regions: Regions of interest per image in a training step.
        region_side: Side of a pooled region in cells.
        second_rate: Learning rate of PlantDiseaseNet's second stage; `rate` if None.
    """

    method: str
    kind: BaselineKind
    backbone: str
    target: BaselineTarget = "classes"
    side: int = Field(ge=64, le=2048)
    batch: int = Field(ge=2)
    steps: PositiveInt | None = None
    epochs: PositiveFloat = 30
    optimiser: Literal["sgd", "adam", "adamw"] = "sgd"
    rate: PositiveFloat
    epsilon: PositiveFloat = 1e-8
    decay: float = Field(0, ge=0)
    drops: tuple[int, ...] = ()
    cosine: bool = False
    frozen_stem: bool = False
    width: int = Field(256, ge=32, multiple_of=32)
    hidden: int = Field(1024, ge=0)
    finest: Literal[4, 8] = 4
    regions: PositiveInt = 512
    region_side: PositiveInt = 7
    second_rate: PositiveFloat | None = None

    def compute_rate_factor(self, step: int, step_count: int, apply_drops: bool = True) -> float:
        """Return the multiplier of the learning rate at `step`."""
        warm_up = min(1, (step + 1) / min(WARM_UP_STEPS, step_count / 10))
        if self.cosine:
            return warm_up * (1 + math.cos(math.pi * step / step_count)) / 2
        return warm_up * 0.1 ** sum(apply_drops and step >= drop for drop in self.drops)


def create_baseline_config(method: str, preset: str = "paper", **settings: Any) -> BaselineConfig:
    """Return the configuration of `method`, in which `settings` override the preset's values."""
    entry = methods.get_method(method)
    if entry.kind == "classifier" and "backbone" in settings:
        raise UsageError("a classifier is its own backbone; give the timm name as the method")
    if method not in methods.METHODS and not _is_known_backbone(method):
        names = [methods.DEFAULT_METHOD, *methods.METHODS]
        matches = get_close_matches(method, [*names, *timm.list_models()], 1)
        raise UsageError(
            f"unknown method '{method}'{f' (is it {matches[0]}?)' if matches else ''}; "
            f"the methods are: {', '.join(names)}, and the name of any timm model"
        )
    if "backbone" in settings and not _is_known_backbone(backbone := str(settings["backbone"])):
        raise UsageError(f"the backbone '{backbone}' is neither alexnet nor a timm model")
    if {"steps", "epochs"} <= settings.keys():
        raise UsageError("give either steps or epochs, not both")
    values: dict[str, Any] = {"method": method, "kind": entry.kind, "backbone": method}
    group = "classifier" if entry.kind == "classifier" else "detector"
    sections = methods.PRESET_DEFAULTS["all"], methods.PRESET_DEFAULTS[group], entry._asdict()
    for layer in [*methods.list_preset_layers(preset, sections), settings]:
        values |= ({"steps": None} if "epochs" in layer else {}) | layer
    values["backbone"] = str(values["backbone"]).removeprefix("timm/")
    try:
        config = BaselineConfig.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"{method}: {format_validation_error(error)}") from error
    if config.target not in (targets := _TARGETS_BY_KIND[config.kind]):
        raise UsageError(f"{method}: target must be {' or '.join(targets)}, not {config.target}")
    if config.side % (multiple := entry.side_multiple):
        raise UsageError(f"{method}: side must be a multiple of {multiple}, not {config.side}")
    return config


def _is_known_backbone(name: str) -> bool:
    name = name.removeprefix("timm/")
    return name == "alexnet" or timm.is_model(name)
