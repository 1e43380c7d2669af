"""The parts shared by the detectors that are built from torchvision's components."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import FeaturePyramidNetwork

from leafscope.baselines import network
from leafscope.baselines.backbone import BaselineBackbone, InputNormaliser

# Disables torchvision's own normalisation, which `InputNormaliser` replaces.
NO_NORMALISATION = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}


class Neck(nn.Module):
    """Adapts a backbone to a torchvision detector. This base class passes on its last map."""

    def __init__(self, backbone: BaselineBackbone) -> None:
        super().__init__()
        self.backbone, self.strides = backbone, backbone.strides[-1:]
        self.out_channels: int | list[int] = backbone.channels[-1]
        network.force_float32_outputs(self)  # anchors take the dtype of the maps

    def forward(self, pixels: Tensor) -> OrderedDict[str, Tensor]:
        """Return the feature maps by level, the finest first."""
        return _key_by_level(self.combine_maps(self.backbone.compute_aligned_maps(pixels)))

    def combine_maps(self, maps: list[Tensor]) -> list[Tensor]:
        """Convert the backbone's feature maps to one map for each of `strides`."""
        return maps[-1:]


class PyramidNeck(Neck):
    """A feature pyramid (Lin et al. 2017), to which `extra` adds `extra_count` coarser levels."""

    def __init__(self, backbone: BaselineBackbone, width: int, extra: nn.Module, extra_count: int):
        super().__init__(backbone)
        self.pyramid = FeaturePyramidNetwork(backbone.channels, width, extra)
        self.out_channels = width
        self.strides = (*backbone.strides, *(64 << level for level in range(extra_count)))

    def combine_maps(self, maps: list[Tensor]) -> list[Tensor]:
        """Return the levels of the pyramid."""
        return list(self.pyramid(_key_by_level(maps)).values())


class TorchvisionDetector(network.BaselineNetwork):
    """Wraps a torchvision `detector`. `label_offset` is 1 if its class 0 is the background."""

    detector: Any
    label_offset = 1

    def __init__(self, options: network.NetworkOptions, neck: Neck) -> None:
        super().__init__(options)
        self.normaliser = InputNormaliser(neck.backbone.body)

    def forward(self, batch: network.BaselineBatch) -> Tensor:
        """Return the sum of the detector's losses."""
        pairs = zip(batch.boxes, batch.labels, strict=True)
        targets = [{"boxes": xyxy, "labels": labels + self.label_offset} for xyxy, labels in pairs]
        losses = self.detector(list(self.normaliser(batch.pixels)), targets)
        return torch.stack(list(losses.values())).sum()

    def predict_outputs(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return a single-stage detector's box, score and probabilities for every anchor."""
        images = ImageList(self.normaliser(pixels), [(self.side, self.side)])
        maps = list(self.detector.backbone(images.tensors).values())
        outputs, (anchors,) = self.detector.head(maps), self.detector.anchor_generator(images, maps)
        boxes = self.detector.box_coder.decode_single(outputs["bbox_regression"][0], anchors)
        if self.label_offset:
            return boxes, *network.decode_softmax_logits(outputs["cls_logits"][0])
        return boxes, *network.decode_sigmoid_logits(outputs["cls_logits"][0])


def create_conv_relu(in_width: int, out_width: int, kernel: int, stride: int = 1) -> nn.Module:
    """Create a padded convolution with He initialisation, followed by a ReLU."""
    convolution = nn.Conv2d(in_width, out_width, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.ReLU())


def _key_by_level(maps: list[Tensor]) -> OrderedDict[str, Tensor]:
    return OrderedDict((str(level), features) for level, features in enumerate(maps))
