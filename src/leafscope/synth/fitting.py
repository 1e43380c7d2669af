"""`synth train`: train a GAN on photos of leaves, and write the generator's model directory."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leafscope.baselines.cache_keys import compute_key
from leafscope.core.errors import DatasetError, UsageError
from leafscope.core.outputs import OutputRequest
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.core.temporary import create_temporary_directory
from leafscope.datasets.origins import ORIGINS_FILE, SyntheticOrigins
from leafscope.inference.model_directory import write_model_directory
from leafscope.reporting.environment import render_template
from leafscope.synth import model
from leafscope.synth.embeddings import load_leaf_crops, select_real_samples
from leafscope.synth.monitor import GanMonitor
from leafscope.synth.task import GanTask
from leafscope.training import sources, trainer
from leafscope.training.feature_cache import get_cache_directory
from leafscope.training.onnx_export import export_onnx

REVISION = 1  # increase it when a GAN or its training changes, to invalidate checkpoints


def train(
    dataset: str | Path,
    *,
    out: str | Path,
    method: str = "stylegan",
    preset: str = "paper",
    precision: str = "32-true",
    devices: int = 1,
    nodes: int = 1,
    seed: int = 0,
    cache: str | Path | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    log: Callable[[str], None] = print,
    **settings: Any,
) -> model.GeneratorModel:
    """Train a class-conditional GAN on the training split. The same call resumes a stopped run.

    Args:
        dataset: Labelled photos, preferably of single leaves on plain backgrounds.
        out: The model directory to write. Sample sheets and curves go to `<out>.progress`.
        method: `dcgan`, `progan` or `stylegan`.
        preset: `paper`, or `small` for a CPU.
        precision: `32-true`, `bf16-mixed` or `16-mixed`.
        devices: GPUs on each node, or CPU processes without a GPU.
        nodes: Number of machines.
        seed: Seed of the weights, of the batches and of an automatic split.
        cache: Directory for checkpoints; by default `$LEAFSCOPE_CACHE` or the user's cache.
        overwrite: Replace a model in `out`.
        progress: Wraps long iterations, to report their progress.
        log: Receives messages.
        **settings: Override the preset's `side`, `width`, `batch`, `steps`, `rate`, `betas` or
            `amsgrad`.

    Returns:
        The trained generator.

    Raises:
        UsageError: An argument is invalid.
        DatasetError: The data set cannot be read, or has too few photos.
        ModelError: Training diverged, or `out` cannot be replaced.
    """
    config = model.create_gan_config(method, preset, **settings)
    hardware = trainer.Hardware(precision, devices, nodes)
    if seed < 0:
        raise UsageError(f"seed must be at least 0, not {seed}")
    with hardware.reserve_output(out := Path(out).resolve(), overwrite):
        source = _read_leaves(dataset, seed, log)
        trainer.warn_if_slow(preset, log)
        cache = get_cache_directory(cache)
        data_hash = sources.hash_samples(source.train + source.valid)
        key = compute_key(REVISION, config.model_dump_json(), seed, precision, data_hash)
        checkpoint_path = trainer.get_checkpoint_path(cache, f"gan-{key[:16]}")
        request = OutputRequest("synth train", [Path(dataset)], overwrite=overwrite)
        progress_directory = out.with_name(f"{out.name}.progress")
        monitor = GanMonitor(progress_directory, request, source, config.side)
        monitor.check_directory()
        log(f"Sheets and curves go to {progress_directory}; the checkpoint is {checkpoint_path}")
        leaf_labels = [label for sample in source.train for label in sample.labels]
        labels, label_indices = np.unique(leaf_labels, return_inverse=True)
        with create_temporary_directory(cache) as directory:
            path, shape = f"{directory}/leaves.npy", (len(leaf_labels), config.side, config.side, 3)
            images = np.lib.format.open_memmap(path, "w+", np.uint8, shape)
            crops = progress(load_leaf_crops(source.train, config.side), len(images), "Reading")
            for index, (pixels, _) in enumerate(crops):
                images[index] = pixels
            del images  # closes the file
            task = GanTask(config, path, label_indices.astype(np.int64), seed)
            task.on_validation = monitor.record_validation
            state = trainer.run_training(task, checkpoint_path, hardware, method, progress)

        first, *_, last = ({k: row[k] for k in monitor.real_distances} for row in state.validations)
        spec = model.GeneratorSpec(
            name=out.name,
            labels=tuple(labels.tolist()),
            recipe=config,
            grain=task.noise_size - model.LATENT_SIZE,
            dataset=source.name,
            photos=len(source.train),
            seconds=round(state.seconds),
            hardware=state.hardware,
            distances={"untrained": first, "trained": last, "real": monitor.real_distances},
        )
        files = monitor.render_files(task, state) | {model.GENERATOR_FILE: _export_generator(task)}
        files[ORIGINS_FILE] = SyntheticOrigins.from_samples(source.train).model_dump_json().encode()
        held_out_count = len(monitor.held_out_labels)
        card = render_template("generator_card.md", spec=spec, held_out_count=held_out_count)
        write_model_directory(out, spec, files, card, overwrite)
    return model.GeneratorModel(out)


def _read_leaves(path: str | Path, seed: int, log: Callable[[str], None]) -> sources.DataSource:
    """Read the real photos of leaves, with validation photos of the trained classes only."""
    (source,) = sources.remove_held_out_photos([sources.read_source(path, "lab", seed, log)], log)
    source = replace(source, train=tuple(select_real_samples(source.train)))
    valid = select_real_samples(source.restrict_validation(sources.collect_labels([source])).valid)
    if min(len(valid), len(source.train)) < 2:
        raise DatasetError(f"{source.name} has too few photos: train and valid need two each")
    if any(sample.boxes for sample in source.train):
        log("These leaves are cropped from boxes. GANs learn plain backgrounds far better.")
    return replace(source, valid=tuple(valid))


class _ExportedGenerator(nn.Module):
    """Returns the generator's output as the tuple that `export_onnx` requires."""

    def __init__(self, generator: nn.Module) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, noise: Tensor, labels: Tensor) -> tuple[Tensor]:
        return (self.generator(noise, labels),)


def _export_generator(task: GanTask) -> bytes:
    inputs = {"noise": torch.randn(2, task.noise_size), "labels": torch.tensor([0, 0])}
    module, axes = _ExportedGenerator(task.average.module), dict.fromkeys(inputs, {0: "leaves"})
    return export_onnx(module, inputs, ["pixels"], axes, fold_constants=True)
