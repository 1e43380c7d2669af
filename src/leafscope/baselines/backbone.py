"""Pretrained networks from timm, and AlexNet, which timm lacks, from torchvision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from leafscope.baselines.config import BaselineConfig
from leafscope.core.errors import ModelError, UsageError

_IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
# For each stride, the index of the layer that outputs it, and that layer's channel count.
_ALEXNET_STAGES = {4: (1, 64), 8: (4, 192), 16: (11, 256), 32: (12, 256)}


@dataclass(frozen=True)
class InitialWeights:
    """The origin of a backbone's weights: a file, random values, or by default a download."""

    path: Path | None = None
    from_scratch: bool = False

    def __post_init__(self) -> None:
        if self.path and self.from_scratch:
            raise UsageError("give either --backbone-weights or --from-scratch, not both")

    def __str__(self) -> str:
        return "scratch" if self.from_scratch else self.path.name if self.path else "pretrained"


def create_backbone_model(name: str, weights: InitialWeights, **options: Any) -> Any:
    """Create AlexNet, or a timm model with `options`.

    Raises:
        ModelError: The weights cannot be loaded. Falling back to random ones would mislead.
    """
    path, is_alexnet = weights.path, name == "alexnet"
    if weights.from_scratch:
        return torchvision.models.alexnet() if is_alexnet else timm.create_model(name, **options)
    try:
        if is_alexnet:
            model = torchvision.models.alexnet(weights=None if path else "IMAGENET1K_V1")
            if path:
                model.load_state_dict(timm.models.load_state_dict(str(path)))
            return model
        overlay = {"file": str(path)} if path else None
        if overlay and options.get("features_only"):
            # Some feature extractors accept any file, so check it against the complete model.
            timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except Exception as error:  # the hub client and the file loaders raise many exception types
        raise ModelError(
            f"cannot load the pretrained weights of {name} from {path or 'its publisher'} "
            f"({summarise_error(error)}). Give their file with --backbone-weights, or pass "
            "--from-scratch to train without them."
        ) from error


def summarise_error(error: Exception) -> str:
    """Return the start of a library's error message, on one line."""
    return " ".join(str(error).split())[:200]


class InputNormaliser(nn.Module):
    """Converts uint8 (n, height, width, 3) to the input (n, 3, height, width) of `model`."""

    stored_names = {"std": "deviation"}

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        statistics = _IMAGENET_STATISTICS | getattr(model, "pretrained_cfg", {})
        self.mean = nn.Buffer(torch.tensor(statistics["mean"]) * 255)
        self.std = nn.Buffer(torch.tensor(statistics["std"]) * 255)

    def forward(self, pixels: Tensor) -> Tensor:
        """Standardise each channel with the statistics of pretraining."""
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)


class BaselineBackbone(nn.Module):
    """Computes a feature map for each of `strides`; `channels` has their channel counts."""

    def __init__(self, config: BaselineConfig, strides: Sequence[int], weights: InitialWeights):
        super().__init__()
        name, self.strides, self._output_layers = config.backbone, tuple(strides), []
        freezes_stem = config.frozen_stem and not weights.from_scratch
        computed_strides = sorted({*strides, 4} if freezes_stem else strides)
        if name == "alexnet":
            self._output_layers = [_ALEXNET_STAGES[stride][0] for stride in computed_strides]
            channels = [_ALEXNET_STAGES[stride][1] for stride in computed_strides]
            self.body = create_backbone_model(name, weights).features[: self._output_layers[-1] + 1]
        else:
            stages = _find_stage_indices(name, computed_strides)
            self.body = create_backbone_model(name, weights, features_only=True, out_indices=stages)
            channels = self.body.feature_info.channels()
        self.channels = channels[-len(strides) :]
        if freezes_stem:
            self._freeze_stem(config.side)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Return the feature maps of normalised `pixels`, the finest first."""
        return self._compute_maps(pixels)[-len(self.strides) :]

    def compute_aligned_maps(self, pixels: Tensor) -> list[Tensor]:
        """Return feature maps with exactly one cell per stride.

        Networks without padding lose a margin, which would shift the anchors.
        """
        side, levels = int(pixels.shape[3]), zip(self(pixels), self.strides, strict=True)
        return [resize_feature_map(cells, math.ceil(side / stride)) for cells, stride in levels]

    def _compute_maps(self, pixels: Tensor) -> list[Tensor]:
        if not self._output_layers:
            return list(self.body(pixels))
        maps = [pixels := layer(pixels) for layer in self.body]
        return [maps[index] for index in self._output_layers]

    def _freeze_stem(self, side: int) -> None:
        """Freeze the parameters that affect the first map; layer names vary between models."""
        stem_output = self.eval()._compute_maps(torch.zeros(1, 3, side, side))[0]
        parameters = list(self.parameters())
        gradients = torch.autograd.grad(stem_output.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)


def resize_feature_map(features: Tensor, side: int) -> Tensor:
    """Interpolate square `features` (n, channels, rows, columns) to `side` cells."""
    if features.shape[3] == side:
        return features
    return functional.interpolate(features, (side, side), mode="bilinear")  # type: ignore[no-any-return, unused-ignore]


def _find_stage_indices(name: str, strides: Sequence[int]) -> list[int]:
    """Return the index of a timm model's last stage at each stride."""
    try:
        with torch.device("meta"):
            stages: Any = timm.create_model(name, features_only=True).feature_info
        index_by_stride = {stage["reduction"]: index for index, stage in enumerate(stages.info)}
        return [index_by_stride[stride] for stride in strides]
    except (KeyError, RuntimeError) as error:
        raise UsageError(
            f"{name} cannot be this method's backbone, which needs feature maps at strides "
            f"{', '.join(map(str, strides))}; choose a convolutional one, such as resnet50"
        ) from error
