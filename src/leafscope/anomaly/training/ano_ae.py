"""Ano-AE (Benfenati et al. 2023): a residual autoencoder of healthy leaves.

The paper does not specify a skip connection that changes the width; here it is a 1 x 1 convolution.
"""

from functools import partial

import torch
from torch import Tensor, nn

from leafscope.anomaly.training.autoencoder import AutoencoderArchitecture

FILTERS = {
    "s": (2, 4, 8, 16, 8, 4, 2),
    "m": (4, 6, 8, 10, 8, 6, 4),
    "b": (32, 64, 128, 256, 128, 64, 32),
}
BATCH_SIZE = 4
MIN_EPOCH_SIZE = 552


class AnoAeBlock(nn.Module):
    """A residual block of two convolutions."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.Conv2d(in_channels, out_channels, kernel_size, padding="same", bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(),
            nn.Conv2d(out_channels, out_channels, kernel_size, padding="same", bias=False),
            nn.BatchNorm2d(out_channels),
        )
        self.skip = nn.Conv2d(in_channels, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Map (n, in_channels, height, width) to (n, out_channels, height, width)."""
        return torch.relu(self.residual(features) + self.skip(features))


def get_architecture(variant: str) -> AutoencoderArchitecture:
    """Return the architecture of `variant`: a key of `FILTERS` and a kernel size, as in `b3`."""
    create_block = partial(AnoAeBlock, kernel_size=int(variant[1]))
    return AutoencoderArchitecture(FILTERS[variant[0]], create_block, BATCH_SIZE, MIN_EPOCH_SIZE)
