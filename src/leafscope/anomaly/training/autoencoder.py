"""The network and the training task that Ano-AE and Clu-AE share (Benfenati et al. 2023)."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2.functional import affine

from leafscope.anomaly.autoencoder_detector import AutoencoderOptions
from leafscope.core.types import Array
from leafscope.training.trainer import SingleOptimiserTask, TrainingState

LEARNING_RATE = 0.001
EARLY_STOPPING_EPOCHS = 20  # without a new lowest validation loss
DROPOUT = 0.2  # the paper gives no rate


@dataclass(frozen=True)
class AutoencoderArchitecture:
    """A published variant.

    Attributes:
        filters: The output channels of the seven blocks.
        create_block: Creates a block from its input and output channel counts.
        batch_size: Images per step.
        min_epoch_size: An epoch with fewer images is filled up with augmented copies.
    """

    filters: Sequence[int]
    create_block: Callable[[int, int], nn.Module]
    batch_size: int
    min_epoch_size: int = 0


class Autoencoder(nn.Module):
    """Three pooled blocks, a bottleneck and three upsampled blocks. Sides are multiples of 8."""

    def __init__(self, architecture: AutoencoderArchitecture, band_count: int) -> None:
        super().__init__()
        channels = [band_count, *architecture.filters]
        blocks = [architecture.create_block(*pair) for pair in pairwise(channels)]
        down = [layer for block in blocks[:3] for layer in (block, nn.MaxPool2d(2))]
        up = [layer for block in blocks[4:] for layer in (nn.Upsample(scale_factor=2), block)]
        output = nn.Conv2d(channels[-1], band_count, 1)
        self.encoder = nn.Sequential(*down, blocks[3])
        self.decoder = nn.Sequential(nn.Dropout(DROPOUT), *up, output, nn.Sigmoid())
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the reconstruction of (n, bands, side, side), and the latent codes of both."""
        latent = self.encoder(pixels)
        reconstruction = self.decoder(latent)
        return reconstruction, latent, self.encoder(reconstruction)


class AutoencoderTask(SingleOptimiserTask):
    """Minimises the mean squared reconstruction error, in a single process.

    Args:
        architecture: What to train.
        images: Arrays (bands, side, side) from 0 to 1.
        training: The indices in `images` to train on.
        validation: The indices in `images` that decide when to stop.
        options: Give the maximum number of epochs and the random seed.

    Attributes:
        steps_per_epoch: The validation interval that early stopping assumes.
        best_network: A copy of the network from the epoch with the lowest validation loss.
    """

    def __init__(
        self,
        architecture: AutoencoderArchitecture,
        images: Sequence[Array],
        training: Sequence[int],
        validation: Sequence[int],
        options: AutoencoderOptions,
    ) -> None:
        torch.manual_seed(options.seed)
        self._network = network = Autoencoder(architecture, len(images[0]))
        network.to(memory_format=torch.channels_last)
        self._images, self._training, self._validation = images, training, validation
        self.seed, self._epoch_size = options.seed, max(architecture.min_epoch_size, len(training))
        self.steps_per_epoch = math.ceil(self._epoch_size / architecture.batch_size)
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE)
        step_count = options.epochs * self.steps_per_epoch
        super().__init__(network, optimiser, step_count, architecture.batch_size)
        self.best_network = copy.deepcopy(network)
        self.modules = {**self.modules, "best_network": self.best_network}

    def load_batch(self, step: int, rank: int, world_size: int) -> Tensor:
        """Return the next images in the epoch's random order."""
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        order = np.random.default_rng([self.seed, epoch]).permutation(self._epoch_size)
        indices = order[batch_index * self.batch_size :][: self.batch_size]
        return torch.stack([self._load_sample(index) for index in indices.tolist()])

    def _load_sample(self, index: int) -> Tensor:
        image = torch.tensor(self._images[self._training[index % len(self._training)]])
        rng = np.random.default_rng([self.seed, index])
        return image if index < len(self._training) else _augment_image(image, rng)

    def compute_loss(self, batch: Tensor) -> Tensor:
        """Return the mean squared error of the reconstruction."""
        network = self._network
        pixels = batch.to(next(network.parameters()).device, memory_format=torch.channels_last)
        return nn.functional.mse_loss(network.decoder(network.encoder(pixels)), pixels)

    @torch.no_grad()
    def run_validation(self, state: TrainingState) -> bool:
        """Record the epoch's validation loss and keep the best weights; return True to stop."""
        if state.step == 0:
            return False
        self._network.eval()
        batches = (torch.tensor(self._images[index][None]) for index in self._validation)
        loss = float(np.mean([self.compute_loss(batch).item() for batch in batches]))
        state.validations.append({"loss": loss})
        epochs_since_best = len(losses := get_validation_losses(state)) - 1 - int(np.argmin(losses))
        if epochs_since_best == 0:
            self.best_network.load_state_dict(self._network.state_dict())
        return epochs_since_best >= EARLY_STOPPING_EPOCHS


def get_validation_losses(state: TrainingState) -> tuple[float, ...]:
    """Return the validation loss of each epoch of an `AutoencoderTask`."""
    return tuple(validation["loss"] for validation in state.validations)


def _augment_image(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Flip, rotate, shift by up to 10% and scale by up to 20%; the paper gives no ranges."""
    augmented: Tensor = affine(
        image.flip(2) if rng.random() < 0.5 else image,
        angle=rng.uniform(-180, 180),
        translate=(rng.uniform(-0.1, 0.1, 2) * image.shape[1]).tolist(),
        scale=rng.uniform(0.8, 1.2),
        shear=[0, 0],
        interpolation=InterpolationMode.BILINEAR,
        # Fill the exposed corners with the background colour.
        fill=torch.cat([image[:, 0], image[:, -1]], dim=1).median(dim=1).values.tolist(),
    )
    return augmented
