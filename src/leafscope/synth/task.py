"""The training task that the three GANs share.

All use the non-saturating logistic loss. The progressive ones add a lazy R1 penalty (Mescheder et
al. 2018), which for ProGAN replaces the more expensive WGAN-GP. To suit small data sets, the
discriminator sees only augmented images (Zhao et al. 2020), and the exported generator is a moving
average of the weights. Class conditioning fades in late, because with few leaves per class a GAN
that is conditional from the start collapses to one image per class (Shahbazi et al. 2022).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from lightning.fabric import Fabric
from torch import Tensor, nn, optim
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel

from leafscope.core.types import Array
from leafscope.synth.architectures import dcgan, progan, stylegan
from leafscope.synth.model import LATENT_SIZE, GanConfig, convert_to_uint8
from leafscope.training.sampling import get_batch_positions, get_shuffled_indices
from leafscope.training.trainer import TrainingState, TrainingTask

GROWTH_FRACTION = 0.4  # of the steps, after which the full resolution is reached
CONDITIONING_FRACTIONS = 0.15, 0.35  # of the steps, between which class conditioning fades in
R1_INTERVAL = 16  # steps
R1_WEIGHT = 1.0  # at 256 pixels, and proportional to the side
AVERAGE_HALF_LIFE = 0.05  # as a fraction of the steps so far
_ARCHITECTURES: dict[str, tuple[Any, Any]] = {
    "dcgan": (dcgan.DcganGenerator, dcgan.DcganDiscriminator),
    "progan": (progan.ProganGenerator, progan.ProganDiscriminator),
    "stylegan": (stylegan.StyleganGenerator, progan.ProganDiscriminator),
}


class DiscriminatorLoss(nn.Module):
    """Computes the whole loss in one call, since DDP allows one forward pass per backward pass."""

    def __init__(self, discriminator: nn.Module) -> None:
        super().__init__()
        self.discriminator = discriminator

    def forward(
        self, real: Tensor, fake: Tensor, labels: Tensor, growth: float | None, r1_weight: float
    ) -> Tensor:
        """Return the logistic loss, plus the R1 penalty if `r1_weight` is not 0."""
        real = real.detach().requires_grad_(bool(r1_weight))
        real_logits = self.discriminator(augment_batch(real), labels, growth).float()
        fake_logits = self.discriminator(augment_batch(fake), labels, growth).float()
        loss = (functional.softplus(-real_logits) + functional.softplus(fake_logits)).mean()
        if r1_weight:
            (gradient,) = torch.autograd.grad(real_logits.sum(), real, create_graph=True)
            loss = loss + r1_weight / 2 * gradient.float().square().sum() / len(real)
        return loss


class GanTask(TrainingTask):
    """Trains a GAN on the uint8 array (n, side, side, 3) in the NPY file `images_path`.

    `on_validation`, if set, is called with the task and the state at each validation.
    """

    on_validation: Callable[["GanTask", TrainingState], None] | None = None

    def __init__(self, config: GanConfig, images_path: str, labels: Array, seed: int) -> None:
        self.config, self._images_path, self._labels = config, images_path, labels
        self.step_count, self.batch_size, self.seed = config.steps, config.batch, seed
        torch.manual_seed(seed)
        networks = (cls(config, int(labels.max()) + 1) for cls in _ARCHITECTURES[config.method])
        generator, self.discriminator = networks
        self.noise_size: int = LATENT_SIZE + generator.pixel_noise_size
        self.average = AveragedModel(generator, avg_fn=_update_average, use_buffers=True)
        self.modules = {"generator": generator, "loss": DiscriminatorLoss(self.discriminator)}
        self.modules["average"] = self.average.requires_grad_(False)

    def configure_optimisers(self, fabric: Fabric) -> Mapping[str, optim.Optimizer]:
        """Return an Adam optimiser for each of the two networks."""
        config, optimisers, self._wrapped = self.config, {}, {}
        options: dict[str, Any] = {"amsgrad": config.amsgrad, "fused": True}
        for name, module in self.modules.items():
            module.to(fabric.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            if module is not self.average:
                adam = optim.Adam(module.parameters(), config.rate, config.betas, **options)
                optimisers[name], self._wrapped[name] = adam, fabric.setup(module, adam)
        return optimisers

    def compute_growth(self, step: int) -> float | None:
        """Return the networks' `growth`. Each level fades in during half of its steps."""
        if self.config.method == "dcgan" or step >= GROWTH_FRACTION * self.step_count:
            return None
        doublings = math.log2(self.config.side / 4)
        level, remainder = divmod(doublings * step / (GROWTH_FRACTION * self.step_count), 1)
        return level + max(0, 2 * remainder - 1)

    def load_batch(self, step: int, rank: int, world_size: int) -> tuple[Tensor, Tensor]:
        """Return real images, of which a random half are mirrored, and their labels."""
        positions = get_batch_positions(self.batch_size, step, rank, world_size)
        rows = get_shuffled_indices(len(self._labels), self.seed, positions)
        pixels = np.load(self._images_path, mmap_mode="r")[rows]
        rng = np.random.default_rng([self.seed, step, rank, world_size])
        is_mirrored = rng.random(len(rows)) < 0.5
        pixels[is_mirrored] = pixels[is_mirrored, :, ::-1]
        return torch.from_numpy(pixels), torch.from_numpy(self._labels[rows])

    def run_step(self, fabric: Fabric, step: int, batch: Sequence[Tensor]) -> dict[str, float]:
        """Update the discriminator, then the generator, then the average."""
        generator, generator_optimiser = self._wrapped["generator"]
        loss_module, discriminator_optimiser = self._wrapped["loss"]
        pixels, labels = (part.to(fabric.device) for part in batch)
        growth = self.compute_growth(step)
        noise = torch.randn(len(labels), self.noise_size, device=fabric.device)
        fake = generator(noise, labels, growth)
        real = _match_resolution(pixels.permute(0, 3, 1, 2) / 127.5 - 1, fake.shape[3], growth)
        has_penalty = self.config.method != "dcgan" and step % R1_INTERVAL == 0
        r1_weight = has_penalty * R1_WEIGHT * R1_INTERVAL * fake.shape[3] / 256
        conditioning = np.interp(step / self.step_count, CONDITIONING_FRACTIONS, (0, 1))
        self.discriminator.conditioning = float(conditioning)

        discriminator_optimiser.zero_grad()
        discriminator_loss = loss_module(real, fake.detach(), labels, growth, r1_weight)
        fabric.backward(discriminator_loss)
        discriminator_optimiser.step()

        generator_optimiser.zero_grad()
        self.discriminator.requires_grad_(False)
        with fabric.autocast():
            logits = self.discriminator(augment_batch(fake), labels, growth).float()
        fabric.backward(generator_loss := functional.softplus(-logits).mean())
        self.discriminator.requires_grad_(True)
        generator_optimiser.step()
        self.average.update_parameters(self.modules["generator"])
        return {"discriminator": discriminator_loss.item(), "generator": generator_loss.item()}

    def run_validation(self, state: TrainingState) -> bool:
        """Call `on_validation`. A GAN never stops early."""
        if self.on_validation:
            self.on_validation(self, state)
        return False

    @torch.no_grad()
    def generate_images(self, labels: Array, step: int) -> Array:
        """Return uint8 (n, side, side, 3) from the average, with the same noise at every call."""
        device, rng = next(self.average.parameters()).device, torch.Generator().manual_seed(0)
        batches = []
        for batch in torch.from_numpy(labels).split(16):  # type: ignore[no-untyped-call]
            noise = torch.randn(len(batch), self.noise_size, generator=rng).to(device)
            pixels = self.average.eval()(noise, batch.to(device), self.compute_growth(step))
            batches.append(functional.interpolate(pixels, self.config.side).cpu().numpy())
        return np.concatenate([convert_to_uint8(pixels) for pixels in batches])


def _update_average(average: Tensor, current: Tensor, step: Tensor | int) -> Tensor:
    """Return a moving average whose half-life grows with `step`. Integer buffers are copied."""
    if not average.is_floating_point():
        return current
    half_life = AVERAGE_HALF_LIFE * (torch.as_tensor(step) + 1)
    return average.lerp(current, -torch.expm1(-math.log(2) / half_life))  # 1 - 0.5^(1 / half_life)


def augment_batch(pixels: Tensor) -> Tensor:
    """Apply differentiable brightness, contrast, shift and cutout. Hue, a symptom, is unchanged."""
    count, _, side, _ = pixels.shape
    brightness, contrast = torch.rand(2, count, 1, 1, 1, device=pixels.device) - 0.5
    mean = pixels.mean(dim=(1, 2, 3), keepdim=True)
    pixels = (pixels - mean) * (1 + 0.5 * contrast) + mean + 0.4 * brightness
    max_shift = side // 8
    padded = functional.pad(pixels, [max_shift] * 4).permute(0, 2, 3, 1)
    windows = zip(padded, torch.randint(2 * max_shift + 1, (count, 2)).tolist(), strict=True)
    shifted = torch.stack([image[y : y + side, x : x + side] for image, (x, y) in windows])
    centres = side * torch.rand(2, count, 1, device=pixels.device)
    rows, columns = (torch.arange(side, device=pixels.device) - centres).abs() < side / 6
    cutout: Tensor = rows[:, :, None] & columns[:, None]
    return (shifted * ~cutout[..., None]).permute(0, 3, 1, 2)


def _match_resolution(real: Tensor, side: int, growth: float | None) -> Tensor:
    """Reduce real images to the detail that the generator can produce at `growth`."""
    if growth is None:
        return real
    real, (_, fade) = functional.adaptive_avg_pool2d(real, side), progan.get_active_level(growth, 0)
    return progan.upsample_map(functional.avg_pool2d(real, 2)).lerp(real, fade)
