import multiprocessing
import os
import sys
from dataclasses import dataclass
from functools import partial

import pytest

from leafscope.core.errors import ModelError, UsageError

torch = pytest.importorskip("torch", reason="needs the train extra")

from leafscope.training import trainer  # noqa: E402
from leafscope.training.trainer import Hardware, run_training  # noqa: E402


class RegressionTask(trainer.SingleOptimiserTask):
    """Fits the sum of four inputs, with dropout and a one-cycle schedule."""

    max_gradient_norm = 1.0

    def __init__(self, step_count=12, stop_step=None, dropout=0.1):
        torch.manual_seed(0)
        self.network = torch.nn.Sequential(torch.nn.Dropout(dropout), torch.nn.Linear(4, 1))
        self.stop_step = stop_step
        super().__init__(self.network, torch.optim.AdamW(self.network.parameters()), step_count, 8)

    def create_scheduler(self):
        return torch.optim.lr_scheduler.OneCycleLR(self.optimiser, 0.3, self.step_count)

    def load_batch(self, step, rank, world_size):
        inputs = torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
        return inputs[rank::world_size]

    def compute_loss(self, batch):
        return (self.network(batch)[:, 0] - batch.sum(dim=1)).pow(2).mean()

    def run_validation(self, state):
        state.validations.append({"step": state.step})
        return state.step == self.stop_step


@dataclass
class InterruptingProgress:
    """A progress callback that records the steps and raises at `interrupt_step`."""

    interrupt_step: int | None = None
    steps: tuple[int, ...] = ()

    def __call__(self, items, total, title):
        for step in items:
            if step == self.interrupt_step:
                raise KeyboardInterrupt
            self.steps += (step,)
            yield step


def list_validation_steps(state):
    return [validation["step"] for validation in state.validations]


def test_single_optimiser_task_matches_a_plain_pytorch_loop():
    task, reference = RegressionTask(dropout=0), RegressionTask(dropout=0)
    state = run_training(task, None, Hardware())
    scheduler = reference.create_scheduler()
    for step in range(reference.step_count):
        reference.optimiser.zero_grad()
        reference.compute_loss(reference.load_batch(step, 0, 1)).backward()
        torch.nn.utils.clip_grad_norm_(reference.network.parameters(), 1.0)
        reference.optimiser.step()
        scheduler.step()
    assert torch.equal(task.network[1].weight, reference.network[1].weight)
    assert state.curve[-1]["loss"] < state.curve[0]["loss"] / 2
    assert not task.network.training


def test_interrupted_run_resumes_to_the_same_weights(tmp_path):
    expected, resumed, progress = RegressionTask(), RegressionTask(), InterruptingProgress()
    run_training(expected, None, Hardware())
    path = trainer.get_checkpoint_path(tmp_path, "regression")
    with pytest.raises(KeyboardInterrupt):
        run_training(RegressionTask(), path, Hardware(), "", InterruptingProgress(7), 5)
    state = run_training(resumed, path, Hardware(), "", progress, 5)
    assert path.name == "regression.v2.pt"
    assert progress.steps == tuple(range(5, 12))
    assert list_validation_steps(state) == [0, 5, 10, 12]
    assert torch.equal(resumed.network[1].weight, expected.network[1].weight)


@pytest.mark.parametrize(
    ("step_count", "expected"), [(3, [0, 1, 2, 3]), (25, [0, 3, 5, 8, 10, 13, 15, 18, 20, 23, 25])]
)
def test_validation_defaults_to_every_tenth_of_the_run(step_count, expected):
    state = run_training(RegressionTask(step_count), None, Hardware())
    assert list_validation_steps(state) == expected


def test_run_that_stopped_early_is_not_continued(tmp_path):
    path, progress = tmp_path / "checkpoint.pt", InterruptingProgress()
    for _ in range(2):
        state = run_training(RegressionTask(stop_step=4), path, Hardware(), "", progress, 2)
        assert state.step == 4 and state.is_finished
    assert progress.steps == (0, 1, 2, 3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_gpu_loader_workers_run_when_the_default_start_method_is_spawn(monkeypatch):
    class WorkerTask(RegressionTask):
        def load_batch(self, step, rank, world_size):
            assert os.getpid() != parent_id
            return super().load_batch(step, rank, world_size)

    expected, actual, parent_id = RegressionTask(), WorkerTask(), os.getpid()
    run_training(expected, None, Hardware())
    loader = partial(trainer.DataLoader, **trainer._FORKED_WORKERS)
    monkeypatch.setattr(trainer, "DataLoader", loader)
    start_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        run_training(actual, None, Hardware())
    finally:
        multiprocessing.set_start_method(start_method, force=True)
    assert torch.equal(actual.network[1].weight, expected.network[1].weight)


def test_training_runs_in_a_slurm_job_with_several_tasks(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_JOB_NAME", "train")
    assert run_training(RegressionTask(), None, Hardware()).is_finished


def test_non_finite_loss_raises():
    task = RegressionTask()
    task.network[1].bias.data.fill_(float("nan"))
    with pytest.raises(ModelError, match="diverged at step 1"):
        run_training(task, None, Hardware())


@pytest.mark.parametrize("options", [{"precision": "8-bit"}, {"devices": 0}, {"devices": 9}])
def test_invalid_hardware_is_rejected(options):
    with pytest.raises(UsageError, match=str(*options.values())):
        run_training(RegressionTask(), None, Hardware(**options))
