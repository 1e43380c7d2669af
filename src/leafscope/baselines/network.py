"""The interface of a baseline's network (a loss, a prediction, ONNX graphs), and shared layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from leafscope.baselines.backbone import BaselineBackbone, InitialWeights
from leafscope.baselines.config import BaselineConfig
from leafscope.baselines.methods import get_method
from leafscope.core.types import Array
from leafscope.diagnosis.manifest import BASELINE_FILE
from leafscope.training.onnx_export import export_onnx


@dataclass(frozen=True)
class NetworkOptions:
    """The argument of every network's constructor.

    `box_sizes` (n, 2) has the training boxes' widths and heights as fractions of their images'.
    """

    config: BaselineConfig
    labels: tuple[str, ...]
    weights: InitialWeights = InitialWeights(from_scratch=True)
    box_sizes: Sequence[Array] = ()

    def create_backbone(self, *strides: int) -> BaselineBackbone:
        """Create the configured backbone, with a feature map for each of `strides`."""
        return BaselineBackbone(self.config, strides, self.weights)


class BaselineBatch:
    """uint8 `pixels` (n, side, side, 3), and each image's `boxes` (k, 4) and `labels` (k,).

    It is not a dataclass, because Lightning would cast a dataclass's boxes to half precision.
    """

    def __init__(self, pixels: Tensor, boxes: Sequence[Tensor], labels: Sequence[Tensor]) -> None:
        self.pixels, self.boxes, self.labels = pixels, list(boxes), list(labels)

    def to(self, device: torch.device) -> "BaselineBatch":
        """Return a copy on `device`. Fabric calls this method by name."""
        boxes, labels = ([each.to(device) for each in part] for part in (self.boxes, self.labels))
        return BaselineBatch(self.pixels.to(device), boxes, labels)


class BaselineNetwork(nn.Module):
    """Base class of the architectures. `diagnosis.predictors` runs the graphs that they export.

    The default `output_names` are a detector's: boxes (n, 4) in input pixels, scores (n,) and label
    probabilities (n, labels). A classifier returns only probabilities (1, labels).
    """

    output_names: tuple[str, ...] = ("boxes", "scores", "probabilities")

    def __init__(self, options: NetworkOptions) -> None:
        super().__init__()
        self.side = options.config.side

    def forward(self, batch: BaselineBatch) -> Tensor:
        """Return the training loss."""
        raise NotImplementedError

    def predict_outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the tensors in `output_names` for uint8 `pixels` (1, side, side, 3)."""
        raise NotImplementedError

    def list_second_stage_parameters(self) -> list[nn.Parameter]:
        """Return the parameters whose learning rate is `second_rate`."""
        return []

    def export_graphs(self, pixels: Tensor) -> dict[str, bytes]:
        """Return ONNX graphs by file name, checked against the network on `pixels`."""
        module, names = MethodModule(self, "predict_outputs"), list(self.output_names)
        if len(names) == 1:
            # Without constant folding, `synth explain` can read a classifier's weights back.
            return {BASELINE_FILE: export_onnx(module, {"pixels": pixels}, names, {})}
        graph = export_onnx(module, {"pixels": pixels}, names, {}, True, self._average_detections)
        return {BASELINE_FILE: graph}

    def _average_detections(self, outputs: list[Array]) -> list[Array]:
        """Return score-weighted means, since rounding can reorder boxes of nearly equal score."""
        boxes, scores, last_output = outputs
        weights = scores.astype(float) ** 2 + 1e-12
        if "probabilities" in self.output_names:
            last_output = np.average(last_output, 0, weights)
        return [np.average(boxes / self.side, 0, weights), scores.max(), last_output]


def load_network_class(method: str) -> type[BaselineNetwork]:
    """Import the network class that the table gives for `method`."""
    name = get_method(method).network
    package = f"{__package__}.architectures" if name.startswith(".") else ""
    return resolve_name(package + name)  # type: ignore[no-any-return]


class MethodModule(nn.Module):
    """Wraps one method of a network as a module that can be exported."""

    def __init__(self, network: nn.Module, method_name: str) -> None:
        super().__init__()
        self.network, self._method_name = network, method_name

    def forward(self, *inputs: Tensor) -> Any:
        """Call the method."""
        return getattr(self.network, self._method_name)(*inputs)


def force_float32_outputs(*modules: nn.Module) -> None:
    """Cast the modules' outputs, because half precision is too coarse for boxes and losses."""
    for module in modules:
        module.register_forward_hook(_cast_to_float32)


def _cast_to_float32(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    return tree_map_only(Tensor, Tensor.float, outputs)


def create_darknet_block(in_channels: int, out_channels: int, kernel: int = 3) -> nn.Sequential:
    """Create a convolution followed by batch norm and a leaky ReLU."""
    convolution = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.LeakyReLU(0.1))


def decode_sigmoid_logits(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Convert independent logits (n, labels) to box scores and probabilities that sum to 1."""
    marginals = logits.sigmoid() + 1e-9
    scores = 1 - (1 - marginals.clamp(max=1)).prod(dim=1)
    return scores, marginals / marginals.sum(dim=1, keepdim=True)


def decode_softmax_logits(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Convert logits (n, 1 + labels), background first, to box scores and label probabilities."""
    return 1 - logits.softmax(dim=1)[:, 0], logits[:, 1:].softmax(dim=1)
