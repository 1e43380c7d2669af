"""The U-Net that segments leaves and lesions."""

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from leafscope.training.onnx_export import export_onnx

BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"


def _create_block(in_channels: int, channels: int, size: int = 3, dilation: int = 1) -> nn.Module:
    padding = dilation * (size // 2)
    convolution = nn.Conv2d(in_channels, channels, size, 1, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def upsample_map(features: Tensor) -> Tensor:
    """Double the height and width of `features` (n, channels, height, width)."""
    return functional.interpolate(features, scale_factor=2.0, mode="bilinear")


class LesionUnet(nn.Module):
    """A U-Net that compares each pixel with the mean of the healthy tissue in the same view."""

    stored_names = {"reducers": "down", "laterals": "across", "output": "last"}

    def __init__(self) -> None:
        super().__init__()
        backbone = timm.create_model(BACKBONE, pretrained=True)
        self.stem = nn.Sequential(*map(backbone.get_submodule, ("conv_stem", "bn1")))
        self.stages = nn.Sequential(*list(backbone.get_submodule("blocks").children())[:3])
        self.bottleneck = _create_block(96, 64, 1)
        self.context = nn.ModuleList(_create_block(64, 64, dilation=rate) for rate in (1, 2, 3))
        self.healthy = nn.Conv2d(64, 1, 1)
        self.reference = nn.Conv2d(64 + 3, 64, 1)
        self.reducers = nn.ModuleList(nn.Conv2d(*c, 1) for c in ((64, 48), (48, 32), (32, 16)))
        self.laterals = nn.ModuleList(nn.Conv2d(*c, 1) for c in ((70, 48), (38, 32), (38, 16)))
        self.decoder = nn.ModuleList(_create_block(width, width) for width in (48, 32, 16))
        self.output = nn.Conv2d(16, 3, 3, padding=1)
        self.output.bias = nn.Parameter(torch.tensor([0.0, -3.0, -3.0]))

    def compute_maps(self, pixels: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Run the network on uint8 `pixels` (n, height, width, 3).

        Returns:
            Logits of leaf, lesion and edge at stride 2; logits of healthy tissue at stride 16;
            and the last decoder block's output, skip connection and input.
        """
        colour = (pixels.permute(0, 3, 1, 2).float() - 115) / 58
        layers, colours = [self.stem(colour)], [functional.avg_pool2d(colour, 2)]
        for stage in self.stages:
            layers.append(stage(layers[-1]))
            colours.append(functional.avg_pool2d(colours[-1], 2))
        features = self.bottleneck(layers.pop())
        for block in self.context:
            features = features + block(features)
        healthy_logits = self.healthy(features)
        weight = healthy_logits.detach().sigmoid() ** 2 + 1e-4
        weighted = torch.cat([colours.pop(), features], 1) * weight
        healthy_mean = weighted.mean((2, 3), keepdim=True) / weight.mean((2, 3), keepdim=True)
        features = features + self.reference(healthy_mean)
        for reduce, lateral, block in zip(self.reducers, self.laterals, self.decoder, strict=True):
            coarse, colour = features, colours.pop()
            skip = torch.cat([layers.pop(), colour, 2 * (colour - healthy_mean[:, :3])], 1)
            features = block((upsample_map(reduce(features)) + lateral(skip)).relu())
        return self.output(features), healthy_logits, [features, skip, coarse]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 `pixels` (1, height, width, 3), with sides in multiples of 16, to two maps.

        Returns:
            Logits (3, height / 2, width / 2), and features of that size for `severity fit`.
        """
        logits, _, (features, skip, coarse) = self.compute_maps(pixels)
        return logits[0], torch.cat([features, skip, upsample_map(coarse)], 1)[0]


def export_unet(network: LesionUnet) -> bytes:
    """Return the ONNX graph that `UnetSegmenter` runs."""
    inputs = {"pixels": torch.randint(256, (1, 96, 160, 3), dtype=torch.uint8)}
    output_axes = dict.fromkeys(("odds", "features"), {1: "rows", 2: "columns"})
    axes = {"pixels": {1: "height", 2: "width"}, **output_axes}
    return export_onnx(network, inputs, list(output_axes), axes, fold_constants=True)
