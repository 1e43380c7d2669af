"""DCGAN (Radford et al. 2016): five layers in each network, at 64 pixels.

Conditional batch norm and a projection discriminator make it class-conditional. The discriminator
has spectral norm instead of batch norm, which would mix the statistics of real and fake images.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils import spectral_norm  # the parametrised version cannot be pickled

from leafscope.synth.model import LATENT_SIZE, GanConfig


class ConditionalBatchNorm(nn.Module):
    """Batch norm with a gain and a bias for each class."""

    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=False)
        zeros = torch.zeros(class_count, 2 * channels)
        self.class_embedding = nn.Embedding.from_pretrained(zeros, freeze=False)  # type: ignore[no-untyped-call]

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        """Normalise `features` (n, channels, rows, columns) with the parameters of `labels`."""
        # A class's row is rarely updated, so the factor raises its effective learning rate.
        parameters = (4 * self.class_embedding(labels)).to(features.dtype)
        gain, bias = parameters[:, :, None, None].chunk(2, dim=1)
        return torch.addcmul(bias, self.norm(features), 1 + gain)


class DcganGenerator(nn.Module):
    """A dense layer and four transposed convolutions."""

    pixel_noise_size = 0

    def __init__(self, config: GanConfig, class_count: int) -> None:
        super().__init__()
        widths = [config.width >> level for level in range(4)]
        self.dense = nn.Linear(LATENT_SIZE, 16 * config.width, bias=False)
        self.norms = nn.ModuleList(ConditionalBatchNorm(width, class_count) for width in widths)
        convolutions = (nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in pairwise([*widths, 3]))
        self.convolutions = nn.ModuleList(convolutions)
        for layer in (self.dense, *self.convolutions):
            nn.init.normal_(layer.weight, std=0.02)

    def forward(self, noise: Tensor, labels: Tensor, growth: float | None = None) -> Tensor:
        """Return images (n, 3, 64, 64) in [-1, 1]. `growth` is ignored."""
        features = self.dense(noise).unflatten(1, (4, 4, -1)).permute(0, 3, 1, 2)
        for norm, convolution in zip(self.norms, self.convolutions, strict=True):
            features = convolution(norm(features, labels).relu())
        return torch.tanh(features)


class DcganDiscriminator(nn.Module):
    """Four strided convolutions and a dense layer. `conditioning` weights the class term."""

    conditioning = 1.0

    def __init__(self, config: GanConfig, class_count: int) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for channels in pairwise([3, *(config.width >> level for level in (3, 2, 1, 0))]):
            self.body.extend([spectral_norm(nn.Conv2d(*channels, 4, 2, 1)), nn.LeakyReLU(0.2)])
        self.dense = spectral_norm(nn.Linear(16 * config.width, 1))
        self.class_embedding = spectral_norm(nn.Embedding(class_count, config.width))

    def forward(self, pixels: Tensor, labels: Tensor, growth: float | None = None) -> Tensor:
        """Return the logit (n,) that each image is real. `growth` is ignored."""
        features = self.body(pixels)
        projection = (features.sum(dim=(2, 3)) * self.class_embedding(labels)).sum(dim=1)
        logits: Tensor = self.dense(features.flatten(1))[:, 0] + self.conditioning * projection
        return logits
