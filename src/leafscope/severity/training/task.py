"""The training task of the U-Net."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from leafscope.severity.training.data import SegmentationData
from leafscope.severity.training.unet import LesionUnet, upsample_map
from leafscope.severity.training.views import create_training_view
from leafscope.training.trainer import SingleOptimiserTask

BATCH_SIZE = 12


class SegmentationTask(SingleOptimiserTask):
    """Trains `network` on random views of `data`. Its pretrained layers learn at 0.4 of `rate`."""

    max_gradient_norm = 3

    def __init__(
        self, network: LesionUnet, data: SegmentationData, step_count: int, rate: float
    ) -> None:
        pretrained = [*network.stem.parameters(), *network.stages.parameters()]
        decoder = [p for p in network.parameters() if all(p is not other for other in pretrained)]
        optimiser = torch.optim.AdamW(pretrained, 0.4 * rate, weight_decay=0.02, fused=True)
        optimiser.add_param_group({"params": decoder, "lr": rate})
        super().__init__(network, optimiser, step_count, BATCH_SIZE)
        self._network, self._data = network, data

    def get_learning_rate_factor(self, step: int) -> float:
        """Warm up for 50 steps, and decay linearly over the last 70% of the run."""
        return min((step + 1) / 50, 1, (1 - step / self.step_count) / 0.7)

    def load_batch(self, step: int, rank: int, world_size: int) -> list[Tensor]:
        """Return pixels and targets, each (n, side, side, 3)."""
        rng = np.random.default_rng([bool(self._data.annotated), step])
        views = [create_training_view(self._data, rng) for _ in range(self.batch_size)]
        return [torch.from_numpy(np.stack(x[rank::world_size])) for x in zip(*views, strict=True)]

    def compute_loss(self, batch: list[Tensor]) -> Tensor:
        """Return the weighted sum of cross-entropy and Dice losses. NaN targets are ignored."""
        logits, healthy_logits, _ = self._network.compute_maps(batch[0])
        leaf, lesion, edge = batch[1].float().unbind(-1)
        leaf_logits, lesion_logits, edge_logits = upsample_map(logits.contiguous()).unbind(1)
        healthy = functional.avg_pool2d((leaf - lesion)[:, None], 16)
        return (
            1.5 * _compute_cross_entropy(leaf_logits, leaf)
            + 3 * _compute_cross_entropy(lesion_logits, lesion)
            + _compute_dice_loss(lesion_logits, lesion)
            + 2 * _compute_cross_entropy(edge_logits, edge)
            + 0.3 * _compute_dice_loss(edge_logits, edge)
            + 0.2 * _compute_cross_entropy(healthy_logits, healthy)
        )


def _compute_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    weight, target = (~target.isnan()).float(), target.nan_to_num()
    loss = functional.binary_cross_entropy_with_logits(logits, target, weight, reduction="sum")
    return loss / weight.sum().clamp(min=1)


def _compute_dice_loss(logits: Tensor, target: Tensor) -> Tensor:
    probability, target = logits.sigmoid() * ~target.isnan(), target.nan_to_num()
    overlap, total = (probability * target).sum((1, 2)), (probability + target).sum((1, 2))
    # The mean of the per-view score, which favours small lesions, and the less noisy batch score.
    view_score = ((2 * overlap + 200) / (total + 200)).mean()
    return 1 - (view_score + (2 * overlap.sum() + 1) / (total.sum() + 1)) / 2
