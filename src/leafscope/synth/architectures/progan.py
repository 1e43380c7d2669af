"""ProGAN (Karras et al. 2018): both networks grow from 4 pixels, and each new level fades in.

`growth` is the number of doublings so far: 1.25 is 16 pixels, faded in by a quarter. None is the
full size.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from leafscope.synth.model import LATENT_SIZE, GanConfig

leaky_relu = partial(functional.leaky_relu, negative_slope=0.2)


class EqualisedLayer(nn.Module):
    """A dense layer, or with a `kernel` a convolution, that applies He scaling at run time."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int = 0, gain: float = 2, rate_factor: float = 1
    ) -> None:
        super().__init__()
        shape = (outputs, inputs, kernel, kernel) if kernel else (outputs, inputs)
        self.weight = nn.Parameter(torch.randn(shape) / rate_factor)
        self.bias = nn.Parameter(torch.zeros(outputs))
        self._kernel, self._rate_factor = kernel, rate_factor
        self._scale = rate_factor * math.sqrt(gain / self.weight[0].numel())

    def forward(self, values: Tensor) -> Tensor:
        """Apply the layer with scaled weights."""
        weight, bias = self.weight * self._scale, self.bias * self._rate_factor
        if not self._kernel:
            return functional.linear(values, weight, bias)
        return functional.conv2d(values, weight, bias, padding=self._kernel // 2)


def _compute_level_widths(config: GanConfig) -> list[int]:
    """Return the channels at 4, 8, 16... pixels. They halve from 64 pixels or at the last level."""
    count = int(math.log2(config.side)) - 1
    return [config.width >> max(0, level - min(3, count - 2)) for level in range(count)]


def get_active_level(growth: float | None, level_count: int) -> tuple[int, float]:
    """Return the index of the finest level in use, and its fade-in weight."""
    if growth is None:
        return level_count - 1, 1
    return math.ceil(growth), growth - math.ceil(growth) + 1


def upsample_map(features: Tensor) -> Tensor:
    """Double the side by repeating each cell."""
    return functional.interpolate(features, scale_factor=2.0)  # type: ignore[no-any-return, unused-ignore]


def _apply_pixel_norm(values: Tensor) -> Tensor:
    return values * (values.square().mean(dim=1, keepdim=True) + 1e-6).rsqrt().to(values.dtype)


class ProgressiveGenerator(nn.Module):
    """The class embedding and the RGB layers, which ProGAN and StyleGAN share."""

    pixel_noise_size = 0

    def __init__(self, config: GanConfig, class_count: int) -> None:
        super().__init__()
        self.widths = _compute_level_widths(config)
        self.class_embedding = nn.Embedding(class_count, LATENT_SIZE)
        nn.init.zeros_(self.class_embedding.weight)
        self.to_rgb = nn.ModuleList(EqualisedLayer(width, 3, 1, gain=1) for width in self.widths)

    def embed_inputs(self, noise: Tensor, labels: Tensor) -> Tensor:
        """Return the latent vector joined with the class embedding, (n, 2 * LATENT_SIZE)."""
        inputs = noise[:, :LATENT_SIZE], self.class_embedding(labels)
        return _apply_pixel_norm(torch.cat(inputs, dim=1))

    def render_pixels(self, maps: Sequence[Tensor], fade: float) -> Tensor:
        """Convert the last of `maps` to RGB, blended with the level before it if `fade` < 1."""
        fine: Tensor = self.to_rgb[len(maps) - 1](maps[-1])
        if fade == 1:
            return fine
        return upsample_map(self.to_rgb[len(maps) - 2](maps[-2])).to(fine.dtype).lerp(fine, fade)


class ProganGenerator(ProgressiveGenerator):
    """Two layers per level, each followed by pixel norm."""

    def __init__(self, config: GanConfig, class_count: int) -> None:
        super().__init__(config, class_count)
        self.dense = EqualisedLayer(2 * LATENT_SIZE, 16 * config.width)
        self.first_layers = nn.ModuleList(EqualisedLayer(a, b, 3) for a, b in pairwise(self.widths))
        self.second_layers = nn.ModuleList(EqualisedLayer(width, width, 3) for width in self.widths)

    def forward(self, noise: Tensor, labels: Tensor, growth: float | None = None) -> Tensor:
        """Return images (n, 3, side, side) at the resolution of `growth`."""
        last_level, fade = get_active_level(growth, len(self.widths))
        features = self.dense(self.embed_inputs(noise, labels))
        features = features.unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2)
        maps: list[Tensor] = []
        for level in range(last_level + 1):
            if level:
                features = self.first_layers[level - 1](upsample_map(maps[-1]))
            features = self.second_layers[level](_apply_pixel_norm(leaky_relu(features)))
            maps.append(_apply_pixel_norm(leaky_relu(features)))
        return self.render_pixels(maps, fade)


class ProganDiscriminator(nn.Module):
    """A projection discriminator (Miyato and Koyama 2018), which StyleGAN uses too.

    `conditioning` weights the class term.
    """

    conditioning = 1.0

    def __init__(self, config: GanConfig, class_count: int) -> None:
        super().__init__()
        widths = _compute_level_widths(config)
        self.from_rgb = nn.ModuleList(EqualisedLayer(3, width, 1) for width in widths)
        self.first_layers = nn.ModuleList(EqualisedLayer(width, width, 3) for width in widths[1:])
        self.second_layers = nn.ModuleList(EqualisedLayer(b, a, 3) for a, b in pairwise(widths))
        self.last_layer = EqualisedLayer(config.width + 1, config.width, 3)
        self.dense = EqualisedLayer(16 * config.width, config.width)
        self.output = EqualisedLayer(config.width, 1 + class_count, gain=1)

    def forward(self, pixels: Tensor, labels: Tensor, growth: float | None = None) -> Tensor:
        """Return the logit (n,) that each image is real."""
        last_level, fade = get_active_level(growth, len(self.from_rgb))
        features = leaky_relu(self.from_rgb[last_level](pixels))
        for level in range(last_level, 0, -1):
            features = leaky_relu(self.first_layers[level - 1](features))
            features = functional.avg_pool2d(leaky_relu(self.second_layers[level - 1](features)), 2)
            if level == last_level and fade < 1:
                coarse = self.from_rgb[level - 1](functional.avg_pool2d(pixels, 2))
                features = leaky_relu(coarse).lerp(features, fade)
        # The minibatch standard deviation exposes mode collapse.
        std = (features.float().var(dim=0, correction=0) + 1e-8).sqrt().mean().to(features.dtype)
        features = self.last_layer(torch.cat([features, std.expand(len(features), 1, 4, 4)], dim=1))
        logits: Tensor = self.output(leaky_relu(self.dense(leaky_relu(features).flatten(1))))
        return logits[:, 0] + self.conditioning * logits.gather(1, 1 + labels[:, None])[:, 0]
