"""Trains an autoencoder on a set of photos, and fits an Ano-AE anomaly model."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from leafscope.anomaly import autoencoder_detector as inference
from leafscope.anomaly.detector import average_top_cells
from leafscope.anomaly.fitting import AnomalyFitResult
from leafscope.anomaly.thresholds import compute_outlier_threshold, estimate_centre_and_spread
from leafscope.anomaly.training import ano_ae
from leafscope.anomaly.training.autoencoder import AutoencoderTask, get_validation_losses
from leafscope.core.progress import ProgressCallback
from leafscope.core.temporary import create_temporary_directory
from leafscope.core.types import Array, Image
from leafscope.inference.capture_set import CaptureSet
from leafscope.inference.session import count_usable_cores
from leafscope.inference.workers import WorkerPool
from leafscope.training.feature_cache import get_cache_directory
from leafscope.training.onnx_export import export_onnx
from leafscope.training.trainer import Hardware, get_checkpoint_path, run_training


@dataclass
class DiskImageList(Sequence[Array]):
    """Preprocessed images, stored in `directory` so that memory use is independent of their count.

    Attributes:
        photo_indices: Each image's index in its `CaptureSet`.
    """

    directory: Path
    photo_indices: list[int] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.photo_indices)

    def __getitem__(self, index: Any) -> Any:
        return np.load(self.directory / f"{self.photo_indices[index]}.npy")


@contextmanager
def prepare_training(
    captures: CaptureSet, method: str, options: inference.AutoencoderOptions
) -> Iterator[tuple[DiskImageList, Path]]:
    """Yield the readable images, and the checkpoint path that lets a second run resume."""

    def prepare_pixels(_: object, image: Image) -> Array:
        return inference.prepare_input(image, options.side, with_ratio=method == "clu-ae").pixels

    with create_temporary_directory(cache_directory := get_cache_directory(None)) as directory:
        images, digest = DiskImageList(directory), hashlib.sha256()
        indices, workers = range(len(captures.photos)), WorkerPool(int)  # no resources are needed
        for index, pixels in captures.map_images(indices, workers, prepare_pixels, "Reading"):
            np.save(directory / f"{index}.npy", pixels)
            images.photo_indices.append(index)
            digest.update(pixels.tobytes())
        captures.require_min_photos(len(images))
        name = f"{method}-{options.epochs}-{options.seed}-{digest.hexdigest()[:16]}"
        yield images, get_checkpoint_path(cache_directory, name)


def split_indices(count: int, valid: float, test: float, seed: int) -> list[list[int]]:
    """Return training, validation and test indices. Each fraction gives at least one index."""
    order = np.random.default_rng(seed).permutation(count)
    sizes = [max(1, round(count * fraction)) for fraction in (test, valid)]
    return [part.tolist() for part in np.split(order, np.cumsum(sizes))][::-1]


def train_autoencoder(
    task: AutoencoderTask, checkpoint_path: Path, progress: ProgressCallback
) -> tuple[bytes, tuple[float, ...]]:
    """Run `task`; return its best network as an ONNX graph, and each epoch's validation loss."""
    interval = task.steps_per_epoch
    state = run_training(task, checkpoint_path, Hardware(), "Training", progress, interval)
    inputs, outputs = {"pixels": task.load_batch(0, 0, 1)[:1]}, ["reconstruction", "code", "recode"]
    graph = export_onnx(task.best_network, inputs, outputs, {}, fold_constants=True)
    return graph, get_validation_losses(state)


def fit_ano_ae(
    captures: CaptureSet, method: str, options: inference.AutoencoderOptions, keep_outliers: bool
) -> AnomalyFitResult:
    """Train on the paper's 70/10/20 split. The validation and test photos set the threshold."""
    settings = inference.AutoencoderSettings(side=options.side, score=options.score)
    with prepare_training(captures, method, options) as (images, checkpoint_path):
        training, validation, test = split_indices(len(images), 0.1, 0.2, options.seed)
        architecture = ano_ae.get_architecture(method[-2:])
        task = AutoencoderTask(architecture, images, training, validation, options)
        graph, losses = train_autoencoder(task, checkpoint_path, captures.progress)
        files = {inference.AUTOENCODER_FILE: graph}
        detector = inference.AutoencoderDetector(files, settings, count_usable_cores())
        scores, errors = np.empty((2, len(images)))
        for index, (image_scores, cell_errors) in enumerate(map(detector.compute_scores, images)):
            scores[index] = image_scores[options.score]
            errors[index] = average_top_cells(cell_errors)
    # The scores are right-skewed, and their logarithms much less so.
    log_threshold = compute_outlier_threshold(np.log(scores + 1e-12), min_spread=0.01)
    fitted_fields = {"heat_scale": estimate_centre_and_spread(errors), "validation_losses": losses}
    return AnomalyFitResult(
        files,
        dict(zip(images.photo_indices, scores.tolist(), strict=True)),
        [images.photo_indices[index] for index in validation + test],
        np.inf if keep_outliers else float(np.exp(log_threshold)),
        {"autoencoder": settings.model_copy(update=fitted_fields)},
    )
