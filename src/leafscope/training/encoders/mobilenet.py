"""The small convolutional encoder of the model `fast`."""

from itertools import pairwise
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

ARCHITECTURE = "mobilenetv3_large_100.ra_in1k"
PATCH_SIZE = 16
CHANNELS = 256
FROZEN_STAGE_COUNT = 3  # up to stride 8: they cost the most to train, and improve the least


class MobileNetEncoder(nn.Module):
    """A pretrained MobileNetV3, with a neck that merges three scales at stride 16."""

    def __init__(self) -> None:
        super().__init__()
        net: Any = timm.create_model(ARCHITECTURE, pretrained=True, drop_path_rate=0.1)
        mean, deviation = (torch.tensor(net.pretrained_cfg[key]) * 255 for key in ("mean", "std"))
        self.mean = nn.Buffer(mean[:, None, None])
        self.gain = nn.Buffer(1 / deviation[:, None, None])
        stages = list(net.blocks)
        self.stem = nn.Sequential(net.conv_stem, net.bn1, *stages[:FROZEN_STAGE_COUNT])
        _freeze_and_fuse(self.stem)
        self.stride_16 = nn.Sequential(*stages[FROZEN_STAGE_COUNT:5])
        self.stride_32 = nn.Sequential(*stages[5:])
        self.lateral_8 = nn.Conv2d(40, CHANNELS, 2, stride=2)
        self.lateral_16 = nn.Conv2d(112, CHANNELS, 1)
        self.lateral_32 = nn.Conv2d(960, CHANNELS, 1)
        self.norm = nn.BatchNorm2d(CHANNELS)
        self.blocks = nn.ModuleList(_create_separable_block() for _ in range(2))
        self.output_layer = nn.Conv2d(CHANNELS, CHANNELS, 1)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode of all layers but the frozen ones."""
        super().train(mode).stem.eval()
        return self

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 (batch, height, width, 3) to patches (batch, rows, columns, C), and a mean."""
        fine = self.stem((pixels.permute(0, 3, 1, 2).float() - self.mean) * self.gain)
        middle = self.stride_16(fine)
        coarse = functional.interpolate(self.lateral_32(self.stride_32(middle)), scale_factor=2.0)
        # Cropped, because downsampling rounds an odd side up.
        coarse = coarse[:, :, : middle.shape[2], : middle.shape[3]]
        grid = self.norm(self.lateral_8(fine) + self.lateral_16(middle) + coarse)
        for block in self.blocks:
            grid = grid + block(grid)
        patches = self.output_layer(grid).permute(0, 2, 3, 1)
        return patches, patches.mean(dim=(1, 2))


def _create_separable_block() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(CHANNELS, CHANNELS, 5, padding=2, groups=CHANNELS, bias=False),
        nn.BatchNorm2d(CHANNELS),
        nn.ReLU(),
        nn.Conv2d(CHANNELS, CHANNELS, 1, bias=False),
        nn.BatchNorm2d(CHANNELS),
    )


def _freeze_and_fuse(network: nn.Module) -> None:
    """Freeze `network`, and for speed fold each batch norm into the preceding convolution."""
    for parent in list(network.eval().modules()):
        for (name, layer), (next_name, next_layer) in pairwise(list(parent.named_children())):
            if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(layer, next_layer))
                setattr(parent, next_name, next_layer.act)
    network.requires_grad_(False)
