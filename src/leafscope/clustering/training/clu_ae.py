"""Clu-AE (Benfenati et al. 2023): an autoencoder whose latent features are clustered."""

from torch import nn

from leafscope.anomaly.training.autoencoder import AutoencoderArchitecture

KERNEL_SIZE = 3  # the paper gives none


def _create_block(in_channels: int, out_channels: int) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, KERNEL_SIZE, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


ARCHITECTURE = AutoencoderArchitecture((8, 16, 32, 64, 32, 16, 8), _create_block, batch_size=8)
