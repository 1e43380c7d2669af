"""The supervised training task that all baselines share."""

import math
from functools import partial

import torch
from torch import Tensor, optim

from leafscope.baselines.dataset import BaselineDataset
from leafscope.baselines.network import BaselineBatch, BaselineNetwork
from leafscope.training.sampling import get_batch_positions
from leafscope.training.trainer import SingleOptimiserTask

MOMENTUM = 0.9


class BaselineTask(SingleOptimiserTask):
    """Trains `network` with the configuration and seed of `dataset`."""

    max_gradient_norm = 10.0  # our choice; YOLO's summed loss diverges at the paper's rates

    def __init__(self, network: BaselineNetwork, dataset: BaselineDataset) -> None:
        self._dataset, self.seed, config = dataset, dataset.seed, dataset.config
        network.to(memory_format=torch.channels_last)
        second_stage = network.list_second_stage_parameters()
        excluded = set(second_stage)
        groups = [
            {"params": [p for p in network.parameters() if p not in excluded], "lr": config.rate},
            {"params": second_stage, "lr": config.second_rate or config.rate},
        ]
        optimiser: optim.Optimizer
        if config.optimiser == "sgd":
            optimiser = optim.SGD(groups, momentum=MOMENTUM, weight_decay=config.decay)
        else:
            adam = optim.AdamW if config.optimiser == "adamw" else optim.Adam
            # A fused optimiser's gradients cannot be clipped under 16-mixed, which needs a GPU.
            fused = not torch.cuda.is_available()
            optimiser = adam(groups, eps=config.epsilon, weight_decay=config.decay, fused=fused)
        step_count = config.steps or math.ceil(config.epochs * len(dataset) / config.batch)
        super().__init__(network, optimiser, step_count, config.batch)

    def create_scheduler(self) -> optim.lr_scheduler.LRScheduler:
        """Apply the drops to the first stage only, as the paper does for PlantDiseaseNet."""
        factor = partial(self._dataset.config.compute_rate_factor, step_count=self.step_count)
        factors = [partial(factor, apply_drops=flag) for flag in (True, False)]
        return optim.lr_scheduler.LambdaLR(self.optimiser, [*factors])

    def load_batch(self, step: int, rank: int, world_size: int) -> BaselineBatch:
        """Return one process's augmented examples for `step`."""
        positions = get_batch_positions(self.batch_size, step, rank, world_size)
        return self._dataset.load_batch(positions)

    def compute_loss(self, batch: BaselineBatch) -> Tensor:
        """Return the network's own loss."""
        return self.modules["network"](batch)  # type: ignore[no-any-return]
