"""StyleGAN's generator (Karras et al. 2019): a mapping network, AdaIN, noise and style mixing."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from leafscope.synth.architectures import progan
from leafscope.synth.architectures.progan import EqualisedLayer, leaky_relu
from leafscope.synth.model import LATENT_SIZE, GanConfig

MAPPING_RATE_FACTOR = 0.01
STYLE_MIXING_PROBABILITY = 0.9  # per training batch


class AdaptiveInstanceNorm(nn.Module):
    """Adds noise to a feature map, normalises each channel, and applies a style's gain and bias."""

    def __init__(self, channels: int, style_size: int) -> None:
        super().__init__()
        self.noise_gain = nn.Parameter(torch.zeros(channels, 1, 1))
        self.affine = EqualisedLayer(style_size, 2 * channels, gain=1)

    def forward(self, features: Tensor, style: Tensor, noise: Tensor) -> Tensor:
        """Apply `style` (n, style_size) and `noise` (n, 1, side, side) to `features`."""
        dtype = features.dtype
        features = leaky_relu(torch.addcmul(features, self.noise_gain.to(dtype), noise.to(dtype)))
        gain, bias = self.affine(style)[:, :, None, None].chunk(2, dim=1)
        centred = features - features.mean(dim=(2, 3), keepdim=True)
        inverse_std = (centred.square().mean(dim=(2, 3), keepdim=True) + 1e-6).rsqrt()
        return torch.addcmul(bias, centred, ((1 + gain) * inverse_std).to(features.dtype))


class StyleganGenerator(progan.ProgressiveGenerator):
    """The input values after the first `LATENT_SIZE` are per-pixel noise, two planes per level."""

    def __init__(self, config: GanConfig, class_count: int) -> None:
        super().__init__(config, class_count)
        style_size = max(config.width, LATENT_SIZE)
        depth = 8 if config.width >= 512 else 2  # a deep mapping network needs far longer training
        shapes = pairwise([2 * LATENT_SIZE, *[style_size] * depth])
        layers = (EqualisedLayer(a, b, rate_factor=MAPPING_RATE_FACTOR) for a, b in shapes)
        self.mapping = nn.ModuleList(layers)
        self.constant = nn.Parameter(torch.randn(1, config.width, 4, 4))
        widths = [width for width in self.widths for _ in range(2)]
        self.convolutions = nn.ModuleList(EqualisedLayer(a, b, 3) for a, b in pairwise(widths))
        self.norms = nn.ModuleList(AdaptiveInstanceNorm(width, style_size) for width in widths)
        self._sides = [4 << layer // 2 for layer in range(len(widths))]
        self.pixel_noise_size = sum(side**2 for side in self._sides)

    def forward(self, noise: Tensor, labels: Tensor, growth: float | None = None) -> Tensor:
        """Return images (n, 3, side, side) at the resolution of `growth`."""
        last_level, fade = progan.get_active_level(growth, len(self.widths))
        styles = [self._compute_style(noise, labels)] * (2 * last_level + 2)
        if self.training and torch.rand(()) < STYLE_MIXING_PROBABILITY:
            crossover = int(torch.randint(1, len(styles), ()))
            second_style = self._compute_style(torch.randn_like(noise[:, :LATENT_SIZE]), labels)
            styles[crossover:] = [second_style] * (len(styles) - crossover)
        planes = noise[:, LATENT_SIZE:].split([side**2 for side in self._sides], dim=1)  # type: ignore[no-untyped-call]
        features: Tensor = self.constant
        maps = []
        for layer, (style, side) in enumerate(zip(styles, self._sides, strict=False)):
            if layer and layer % 2 == 0:
                features = nn.functional.interpolate(features, scale_factor=2.0, mode="bilinear")
            if layer:
                features = self.convolutions[layer - 1](features)
            features = self.norms[layer](features, style, planes[layer].reshape(-1, 1, side, side))
            if self.training:
                features = features.contiguous(memory_format=torch.channels_last)
            maps.append(features)
        return self.render_pixels(maps[1::2], fade)

    def _compute_style(self, noise: Tensor, labels: Tensor) -> Tensor:
        style = self.embed_inputs(noise, labels)
        for layer in self.mapping:
            style = leaky_relu(layer(style))
        return style
