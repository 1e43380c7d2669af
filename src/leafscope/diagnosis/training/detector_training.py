"""Training of the leaf detector and the leaf-presence head on cached features."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from leafscope.core.files import hash_bytes
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Array, Boxes
from leafscope.diagnosis.training.detector import LeafDetector, export_detector
from leafscope.inference.heads import HeadNetworks
from leafscope.knowledge.labels import NO_LEAF
from leafscope.training import trainer
from leafscope.training.examples import EncodedExample
from leafscope.training.feature_cache import read_features, read_summary
from leafscope.training.onnx_export import export_onnx, load_weights
from leafscope.training.thresholds import find_score_threshold

REVISION = 1  # increase it when the detector or its training changes, to invalidate checkpoints
BATCH_SIZE = 8
WARM_UP_FRACTION = 0.05
MAX_PROPOSED_LEAVES = 3


class DetectorTask(trainer.SingleOptimiserTask):
    """Trains a detector for `epochs`, from the weights in `base_graph` or from scratch."""

    max_gradient_norm = 5.0

    def __init__(
        self, examples: Sequence[EncodedExample], base_graph: bytes | None, epochs: int, seed: int
    ) -> None:
        torch.manual_seed(seed)
        self.detector = LeafDetector(len(read_summary(examples[0].features)))
        if base_graph:
            load_weights(self.detector, base_graph)
        parameters, rate = self.detector.parameters(), 3e-4 if base_graph else 2e-3
        optimiser = torch.optim.AdamW(parameters, rate, weight_decay=0.05, fused=True)
        rngs = (np.random.default_rng([seed, epoch]) for epoch in range(epochs))
        self._batches = [batch for rng in rngs for batch in _shuffle_batches(examples, rng)]
        super().__init__(self.detector, optimiser, len(self._batches), BATCH_SIZE)
        self.seed = seed

    def load_batch(self, step: int, rank: int, world_size: int) -> tuple[Tensor, Tensor]:
        """Return patches (batch, rows, columns, C) and zero-padded boxes (batch, leaves, 4)."""
        batch = self._batches[step]
        xyxy = np.zeros((len(batch), max(1, *(len(e.boxes) for e in batch)), 4), np.float32)
        for row, example in zip(xyxy, batch, strict=True):
            row[: len(example.boxes)] = example.boxes.xyxy
        patches = np.stack([read_features(example.features).patches for example in batch])
        return torch.from_numpy(patches), torch.from_numpy(xyxy)

    def compute_loss(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        """Return the detector's loss, scaled down for an incomplete batch."""
        return self.detector.compute_loss(*batch) * len(batch[0]) / BATCH_SIZE

    def get_learning_rate_factor(self, step: int) -> float:
        """Follow a cosine schedule."""
        return trainer.compute_cosine_factor(step, self.step_count, WARM_UP_FRACTION)


def _shuffle_batches(
    examples: Sequence[EncodedExample], rng: np.random.Generator
) -> list[list[EncodedExample]]:
    """Return one epoch's batches, each of a single grid size so that features need no padding."""
    by_grid = defaultdict(list)
    for index in rng.permutation(len(examples)):
        by_grid[examples[index].grid].append(examples[index])
    groups = by_grid.values()
    batches = [g[i : i + BATCH_SIZE] for g in groups for i in range(0, len(g), BATCH_SIZE)]
    return [batches[index] for index in rng.permutation(len(batches))]


def train_detector(
    examples: Sequence[EncodedExample],
    base_graph: bytes | None,
    epochs: int,
    seed: int,
    cache_directory: Path,
    progress: ProgressCallback,
) -> bytes:
    """Run a `DetectorTask`, with a checkpoint after every epoch, and return the ONNX graph."""
    task = DetectorTask(examples, base_graph, epochs, seed)
    inputs = [(example.cache_key, example.boxes.xyxy.tobytes()) for example in examples]
    key = hash_bytes(repr((REVISION, epochs, seed, hash_bytes(base_graph or b""), inputs)).encode())
    path = trainer.get_checkpoint_path(cache_directory, f"detector-{key[:16]}")
    title, epoch_steps = "Training the leaf detector", task.step_count // epochs
    trainer.run_training(task, path, trainer.Hardware(), title, progress, epoch_steps)
    patches = read_features(examples[0].features).patches
    return export_detector(task.detector, torch.from_numpy(patches[None]))


def add_proposed_boxes(example: EncodedExample, networks: HeadNetworks) -> EncodedExample:
    """Give a photo's label to its highest-scoring detections, if the photo has no boxes."""
    if (label := example.sample.label) is None or label == NO_LEAF or example.boxes:
        return example
    xyxy, scores = networks.detect_leaves(read_features(example.features), 0.3)
    xyxy = xyxy[scores >= 0.8 * scores[0]][:MAX_PROPOSED_LEAVES]
    return replace(example, boxes=Boxes(xyxy, (label,) * len(xyxy)))


def find_leaf_score(examples: Sequence[EncodedExample], networks: HeadNetworks) -> float:
    """Return the detection score threshold with the best F1 on `examples`."""
    candidates = np.arange(0.2, 0.61, 0.025)

    def detect_leaves(example: EncodedExample) -> tuple[Array, Array]:
        return networks.detect_leaves(read_features(example.features), candidates[0])

    return find_score_threshold(((e.boxes.xyxy, *detect_leaves(e)) for e in examples), candidates)


class LeafPresenceHead(nn.Linear):
    """Logistic regression that predicts whether an image shows a leaf."""

    def forward(self, summary: Tensor) -> tuple[Tensor]:  # type: ignore[override]
        """Map an encoder summary (1, channels) to a probability (1,)."""
        return (super().forward(summary)[:, 0].sigmoid(),)


def train_presence_head(
    positives: Sequence[EncodedExample], negatives: Sequence[EncodedExample]
) -> bytes:
    """Fit a `LeafPresenceHead` to images with and without leaves, and return its ONNX graph."""
    summaries = np.stack([read_summary(example.features) for example in (*positives, *negatives)])
    mean, deviation = summaries.mean(axis=0), summaries.std(axis=0) + 1e-6
    regression = LogisticRegression(C=0.003, class_weight="balanced", max_iter=300)
    regression.fit((summaries - mean) / deviation, np.arange(len(summaries)) < len(positives))
    head, weight = LeafPresenceHead(len(mean), 1), regression.coef_ / deviation
    bias = regression.intercept_ - weight @ mean
    head.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})
    return export_onnx(head, {"summary": torch.from_numpy(summaries[:1])}, ["chance"], {})
