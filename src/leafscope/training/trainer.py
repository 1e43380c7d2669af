"""The resumable training loop, on Lightning Fabric, that trains every network."""

import logging
import math
import sys
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Protocol, cast, get_args

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment  # type: ignore[attr-defined]
from lightning.fabric.strategies import DDPStrategy  # type: ignore[attr-defined]
from torch import Tensor, nn
from torch.optim import Optimizer, lr_scheduler
from torch.utils.data import DataLoader

from leafscope.core.errors import ModelError, UsageError
from leafscope.core.files import write_atomically
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.inference.model_directory import reserve_model_directory
from leafscope.inference.session import count_usable_cores

Precision = Literal["32-true", "bf16-mixed", "16-mixed"]
CHECKPOINT_VERSION = 2  # increase it when the keys in a checkpoint change
CHECKPOINT_INTERVAL_SECONDS = 120.0
DEFAULT_VALIDATION_COUNT = 10
CURVE_POINT_COUNT = 200
# Loader workers must be forked, because a task with Fabric's wrappers cannot be pickled. Fork is
# not the default in a spawned training process or from Python 3.14, and Windows lacks it.
_FORKED_WORKERS = {"num_workers": min(8, count_usable_cores()), "multiprocessing_context": "fork"}

for _logger_name in ("lightning.fabric", "lightning.pytorch"):
    logging.getLogger(_logger_name).setLevel(logging.WARNING)


@dataclass(frozen=True)
class Hardware:
    """Where to train. `devices` counts the GPUs on each node, or CPU processes without a GPU."""

    precision: str = "32-true"
    devices: int = 1
    nodes: int = 1

    def __post_init__(self) -> None:
        if self.precision not in (choices := get_args(Precision)):
            raise UsageError(f"precision must be one of {', '.join(choices)}, not {self.precision}")
        if (count := min(self.devices, self.nodes)) < 1:
            raise UsageError(f"devices and nodes must be at least 1, not {count}")

    def reserve_output(self, directory: Path, overwrite: bool) -> AbstractContextManager[None]:
        """Lock the model directory on the first node, the only one that writes it."""
        is_first_node = self.nodes == 1 or not LightningEnvironment().node_rank()
        return reserve_model_directory(directory, overwrite) if is_first_node else nullcontext()

    def create_fabric(self, batch_size: int) -> Fabric:
        """Create a Fabric whose processes split batches of `batch_size` examples."""
        if batch_size < (world_size := self.devices * self.nodes):
            raise UsageError(f"a batch of {batch_size} cannot be shared among {world_size} devices")
        # With spawned workers only the caller continues afterwards, as studies and notebooks need.
        distributed = DDPStrategy(start_method="spawn", find_unused_parameters=True)
        return Fabric(
            accelerator="cuda" if torch.cuda.is_available() else "cpu",
            strategy=distributed if world_size > 1 else "auto",
            devices=self.devices,
            num_nodes=self.nodes,
            precision=cast(Precision, self.precision),
            plugins=LightningEnvironment(),  # detecting Slurm would reject a job with --ntasks
        )


@dataclass
class TrainingState:
    """The progress of a run. Checkpoints store these fields by name.

    Attributes:
        step: Number of completed steps.
        seconds: Time spent in those steps.
        hardware: Description of the device.
        curve: For each point, the step and the mean of each loss since the previous point.
        validations: Metrics that the task's `run_validation` appends.
        is_finished: Whether the last step is complete, or validation stopped the run.
    """

    step: int = 0
    seconds: float = 0
    hardware: str = ""
    curve: list[dict[str, float]] = field(default_factory=list)
    validations: list[dict[str, float]] = field(default_factory=list)
    is_finished: bool = False


class TrainingTask(Protocol):
    """What `run_training` trains. Checkpoints hold the weights of all `modules`."""

    modules: Mapping[str, nn.Module]
    step_count: int
    batch_size: int
    seed: int

    @abstractmethod
    def configure_optimisers(self, fabric: Fabric) -> Mapping[str, Optimizer]:
        """Move the modules to the device and return their optimisers."""

    @abstractmethod
    def load_batch(self, step: int, rank: int, world_size: int) -> Any:
        """Return one process's part of a batch, deterministically so that resuming is exact."""

    @abstractmethod
    def run_step(self, fabric: Fabric, step: int, batch: Any) -> dict[str, float]:
        """Update the weights once and return the losses by name."""

    def run_validation(self, state: TrainingState) -> bool:
        """Validate in the first process, also at step 0. Return True to stop training early."""
        return False


class SingleOptimiserTask(TrainingTask):
    """A task with one network and one optimiser.

    A subclass defines `load_batch` and `compute_loss`. For a learning rate schedule it overrides
    `get_learning_rate_factor` or `create_scheduler`.
    """

    seed = 0
    max_gradient_norm: float | None = None

    def __init__(
        self, network: nn.Module, optimiser: Optimizer, step_count: int, batch_size: int
    ) -> None:
        self.modules, self.optimiser = {"network": network}, optimiser
        self.step_count, self.batch_size = step_count, batch_size

    @abstractmethod
    def compute_loss(self, batch: Any) -> Tensor | dict[str, Tensor]:
        """Return the loss, or its terms by name. The tensors in `batch` are on the device."""

    def get_learning_rate_factor(self, step: int) -> float:
        """Return the multiplier of every parameter group's learning rate at `step`."""
        return 1

    def create_scheduler(self) -> lr_scheduler.LRScheduler:
        """Create a scheduler whose values depend on the step number alone."""
        return lr_scheduler.LambdaLR(self.optimiser, self.get_learning_rate_factor)

    def configure_optimisers(self, fabric: Fabric) -> Mapping[str, Optimizer]:
        """Move the network to the device and create the scheduler."""
        self._scheduler = self.create_scheduler()
        loss_module = _LossModule(self.modules["network"], self.compute_loss)
        self._wrappers = fabric.setup(loss_module, self.optimiser)
        return {"network": self.optimiser}

    def run_step(self, fabric: Fabric, step: int, batch: Any) -> dict[str, float]:
        """Minimise the sum of the loss terms for one step."""
        model, optimiser = self._wrappers
        optimiser.zero_grad()
        output = model(fabric.to_device(batch))
        losses = output if isinstance(output, dict) else {"loss": output}
        fabric.backward(cast(Tensor, sum(losses.values())))
        if norm := self.max_gradient_norm:
            fabric.clip_gradients(model, optimiser, max_norm=norm, error_if_nonfinite=False)
        optimiser.step()
        self._scheduler.last_epoch = step  # differs from the scheduler's own count after resuming
        self._scheduler.step()
        return {name: loss.item() for name, loss in losses.items()}


class _LossModule(nn.Module):
    """Runs a loss function as `forward`, where Fabric synchronises gradients."""

    def __init__(self, network: nn.Module, compute_loss: Callable[[Any], Any]) -> None:
        super().__init__()
        self.network, self.forward = network, compute_loss


def compute_cosine_factor(step: int, step_count: int, warm_up_fraction: float) -> float:
    """Return the learning rate multiplier of a cosine decay with a linear warm-up."""
    fraction = (step + 0.5) / step_count
    return min(1, fraction / warm_up_fraction) * (1 + math.cos(math.pi * fraction)) / 2


def get_checkpoint_path(directory: Path, name: str) -> Path:
    """Return the versioned checkpoint path for `name`, which must identify the task and data."""
    return directory / f"{name}.v{CHECKPOINT_VERSION}.pt"


def warn_if_slow(preset: str, log: Callable[[str], None]) -> None:
    """Log a warning if the `paper` preset would run without a GPU."""
    if preset == "paper" and not torch.cuda.is_available():
        log("There is no GPU, and the paper's settings take days without one; see --preset small.")


def run_training(
    task: TrainingTask,
    checkpoint_path: Path | None,
    hardware: Hardware,
    title: str = "Training",
    progress: ProgressCallback = ignore_progress,
    validation_interval: int | None = None,
) -> TrainingState:
    """Train `task` or resume it, and leave its modules on the CPU in evaluation mode.

    Args:
        task: What to train.
        checkpoint_path: From `get_checkpoint_path`. None disables checkpoints, which is possible
            in a single process only.
        hardware: Where to train.
        title: Prefix of the progress titles.
        progress: Receives the steps between two validations.
        validation_interval: Steps between validations, each followed by a checkpoint. By default
            the task is validated after each tenth of the run, and checkpoints follow a timer.

    Raises:
        ModelError: A loss is not finite, or the nodes have different checkpoints.
    """
    fabric = hardware.create_fabric(task.batch_size)
    run = _TrainingRun(task, checkpoint_path, title, progress, validation_interval)
    if not run.load_checkpoint({}).is_finished:
        if error := fabric.launch(run.run_process):
            raise ModelError(error)
        run.load_checkpoint({})  # spawned processes return their weights through the file
    if hardware.nodes > 1 and fabric.node_rank:
        raise SystemExit(0)  # The first node writes the result.
    for module in task.modules.values():
        module.cpu().eval()
    return run.state


@dataclass
class _TrainingRun:
    """The arguments and state of `run_training`. Each spawned process receives a copy."""

    task: TrainingTask
    checkpoint_path: Path | None
    title: str
    progress: ProgressCallback
    validation_interval: int | None
    state: TrainingState = field(default_factory=TrainingState)

    def run_process(self, fabric: Fabric) -> str | None:
        """Train in this process. Return an error message, which can cross processes, or None."""
        if fabric.world_size == 1:
            return self._run_steps(fabric)
        # Spawned processes receive tensors in shared memory, but each needs its own weights.
        for module in self.task.modules.values():
            for tensor in (*module.parameters(), *module.buffers()):
                tensor.data = tensor.data.clone()
        error = self._run_steps(fabric)
        fabric.barrier()
        torch.distributed.destroy_process_group()
        time.sleep(0.5)  # Gloo's threads abort the process if Python exits while they shut down
        return error

    def _run_steps(self, fabric: Fabric) -> str | None:
        task, rank, world_size = self.task, fabric.global_rank, fabric.world_size
        optimisers = task.configure_optimisers(fabric)
        state = self.load_checkpoint(optimisers)
        # A node without a copy of the checkpoint would otherwise block for ever.
        extremes = fabric.all_reduce(torch.tensor([state.step, -state.step]), reduce_op="max")
        if torch.as_tensor(extremes).sum():
            return "the nodes have different checkpoints; give them one shared cache directory"
        is_cpu, core_count = fabric.device.type == "cpu", count_usable_cores()
        device_name = f"{core_count} CPU cores" if is_cpu else torch.cuda.get_device_name()
        state.hardware = device_name + f", {world_size} processes" * (world_size > 1)
        if rank == 0 and state.step == 0:
            task.run_validation(state)
        keys: Any = [(step, rank, world_size) for step in range(state.step, task.step_count)]
        options: Any = {} if is_cpu or sys.platform == "win32" else _FORKED_WORKERS
        batches = iter(DataLoader(keys, None, collate_fn=lambda k: task.load_batch(*k), **options))
        losses: defaultdict[str, list[float]] = defaultdict(list)
        save_time = time.monotonic()
        while not state.is_finished:
            steps = range(state.step, end := self._find_next_validation())
            for module in task.modules.values():
                module.train()
            title = f"{self.title}, to step {end} of {task.step_count}"
            for step in self.progress(steps, len(steps), title) if rank == 0 else steps:
                start_time = time.monotonic()
                batch = next(batches)
                torch.manual_seed(hash((task.seed, step, rank)) % 2**32)
                for name, loss in task.run_step(fabric, step, batch).items():
                    losses[name].append(float(fabric.all_reduce(torch.tensor(loss))))  # type: ignore[arg-type]
                    if not math.isfinite(losses[name][-1]):
                        return f"training diverged at step {step + 1}; lower the learning rate"
                state.step = step + 1
                state.seconds += time.monotonic() - start_time
                is_end = state.step == end
                if is_end or state.step % math.ceil(task.step_count / CURVE_POINT_COUNT) == 0:
                    means = {name: fmean(values) for name, values in losses.items()}
                    state.curve.append({"step": state.step} | means)
                    losses.clear()
                if is_end:
                    should_stop = fabric.broadcast(rank == 0 and task.run_validation(state))
                    state.is_finished = should_stop or end == task.step_count
                is_overdue = time.monotonic() - save_time > CHECKPOINT_INTERVAL_SECONDS
                if is_overdue or state.is_finished or (is_end and self.validation_interval):
                    if fabric.local_rank == 0:
                        self._save_checkpoint({} if state.is_finished else optimisers)
                    save_time = time.monotonic()
        return None

    def _find_next_validation(self) -> int:
        """Return the number of steps that are complete at the next validation."""
        step, step_count = self.state.step, self.task.step_count
        if interval := self.validation_interval:
            return min((step // interval + 1) * interval, step_count)
        next_index = step * DEFAULT_VALIDATION_COUNT // step_count + 1
        return math.ceil(next_index * step_count / DEFAULT_VALIDATION_COUNT)

    def _save_checkpoint(self, optimisers: Mapping[str, Optimizer]) -> None:
        checkpoint = {
            "modules": {name: module.state_dict() for name, module in self.task.modules.items()},
            "optimisers": {name: optimiser.state_dict() for name, optimiser in optimisers.items()},
            "state": vars(self.state),
        }
        if self.checkpoint_path:
            with write_atomically(self.checkpoint_path) as temporary_path:
                torch.save(checkpoint, temporary_path)

    def load_checkpoint(self, optimisers: Mapping[str, Optimizer]) -> TrainingState:
        """Restore the modules, `optimisers` and the state, if there is a checkpoint."""
        if self.checkpoint_path and self.checkpoint_path.exists():
            checkpoint = torch.load(self.checkpoint_path, map_location="cpu", weights_only=True)
            for name, module in self.task.modules.items():
                module.load_state_dict(checkpoint["modules"][name])
            for name, optimiser in optimisers.items():
                optimiser.load_state_dict(checkpoint["optimisers"][name])
            self.state = TrainingState(**checkpoint["state"])
        return self.state
