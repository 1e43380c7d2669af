"""The tissue head, which predicts for each cell whether it is leaf and whether it has symptoms."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR

from leafscope.core.files import write_atomically
from leafscope.core.types import Array, Sample
from leafscope.imaging.geometry import resize_by_area
from leafscope.inference.bundle import EncoderBundle
from leafscope.inference.encoder import OnnxEncoder
from leafscope.inference.workers import map_in_threads
from leafscope.knowledge.labels import get_crop, is_healthy
from leafscope.training.backgrounds import extract_backgrounds
from leafscope.training.onnx_export import export_onnx
from leafscope.training.sources import hash_samples
from leafscope.training.tissue_scenes import TissueScene, create_tissue_scene
from leafscope.training.trainer import Hardware, SingleOptimiserTask, run_training

VIEW_VERSION = 2  # increase it when the augmentation or the scenes change, to invalidate the cache
CELLS_PER_VIEW = 200
TOP_CELL_COUNT = 4
GREYSCALE_FRACTION = 0.12
BATCH_SIZE = 32
PAINTED_LABEL = "painted/lesions"


class TissueHead(nn.Module):
    """A small perceptron and a linear probe; `cells` (n, channels) set the input's scale."""

    stored_names = {"linear": "straight", "perceptron": "bent"}

    def __init__(self, cells: Tensor) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(cells.mean(0)), nn.Buffer(cells.std(0))
        self.linear = nn.Linear(cells.shape[1], 1)
        self.perceptron = nn.Sequential(nn.Linear(cells.shape[1], 96), nn.GELU(), nn.Linear(96, 2))

    def compute_logits(self, cells: Tensor) -> Tensor:
        """Return a leaf logit and two symptom logits; the linear one suits new crops best."""
        scaled = (cells - self.mean) / self.deviation
        if self.training:
            scaled = scaled * functional.dropout(torch.ones_like(cells[:, :1]), 0.2)
        return torch.cat([self.perceptron(scaled), self.linear(scaled)], dim=-1)

    def forward(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Map cells (n, channels) to leaf probabilities (n,) and symptom logits (n,)."""
        leaf, nonlinear, linear = self.compute_logits(cells).unbind(-1)
        return leaf.sigmoid(), 0.25 * nonlinear + 0.75 * linear


class TissueTask(SingleOptimiserTask):
    """Trains a `TissueHead` on cached views, each given as its file and its label."""

    def __init__(self, views: Sequence[tuple[Path, str]], step_count: int) -> None:
        paths, labels = zip(*views, strict=True)
        arrays = (np.stack([np.load(p)[key] for p in paths]) for key in ("cells", "leaf", "lesion"))
        is_diseased = torch.tensor([not is_healthy(label) for label in labels])
        self.tensors = [*map(torch.from_numpy, arrays), is_diseased]
        torch.manual_seed(self.seed)
        self.head = TissueHead(self.tensors[0][::10].flatten(0, 1).float())
        weights = _compute_sampling_weights(labels)
        self._rows = weights.multinomial(step_count * BATCH_SIZE, True).reshape(step_count, -1)
        optimiser = torch.optim.AdamW(self.head.parameters(), weight_decay=0.2)
        super().__init__(self.head, optimiser, step_count, BATCH_SIZE)

    def create_scheduler(self) -> OneCycleLR:
        """Follow a one-cycle schedule."""
        return OneCycleLR(self.optimiser, 2e-3, self.step_count)

    def load_batch(self, step: int, rank: int, world_size: int) -> list[Tensor]:
        """Return cells, their leaf and lesion fractions, and whether each view is diseased."""
        return [tensor[self._rows[step]].float() for tensor in self.tensors]

    def compute_loss(self, batch: list[Tensor]) -> Tensor:
        """Supervise the top cells by the photo's label, and every cell by painted lesions."""
        cells, leaf, lesion, is_diseased = batch
        logits, is_known = self.head.compute_logits(cells), ~leaf.isnan()
        cross_entropy = functional.binary_cross_entropy_with_logits
        loss = 2 * cross_entropy(logits[..., 0][is_known], (2.5 * leaf[is_known]).clamp(max=1))
        is_labelled = (lesion > 0.25) | (lesion == 0) & (leaf > 0.2)
        for symptom in logits[..., 1:].unbind(-1):
            top_logit = symptom.masked_fill(leaf < 0.2, -8).topk(TOP_CELL_COUNT).values.mean(1)
            loss += cross_entropy(top_logit, 0.05 + 0.9 * is_diseased)
            if is_labelled.any():
                target, weight = (lesion[is_labelled] > 0).float(), loss.new_tensor(8)
                loss += 0.5 * cross_entropy(symptom[is_labelled], target, pos_weight=weight)
        return loss


def train_tissue_head(
    field: Sequence[Sample],
    lab: Sequence[Sample],
    bundle: EncoderBundle,
    cache_directory: Path,
    step_count: int,
) -> bytes:
    """Train a head for the bundle's encoder, and return its ONNX graph.

    The `field` samples have boxes. Those `lab` samples that have a `mask_path`, to a mask of the
    leaf, are used twice, and three more times with painted lesions if they are healthy.
    """
    encoder = OnnxEncoder(bundle.truncate_encoder(), bundle.preprocessing, 1, truncated=True)
    directory = cache_directory / f"tissue-{VIEW_VERSION}-{bundle.spec.sha256[:16]}"
    backgrounds = [pixels for _, pixels in extract_backgrounds(field, np.random.default_rng(0))]
    masked = [sample for sample in lab if sample.mask_path]
    unmixed = [sample for sample in field if len({*map(is_healthy, sample.labels)}) == 1]
    jobs = [(sample, False) for sample in (*unmixed, *lab, *masked)]
    jobs += [(sample, True) for sample in masked * 3 if is_healthy(sample.labels[0])]
    directory /= hash_samples([*field, *lab, *masked])[:16]  # the files are named by job index

    def store_view(index: int) -> tuple[Path, str]:
        (sample, add_lesions), rng = jobs[index], np.random.default_rng(index)
        if not (path := directory / f"{index}.npz").exists():
            scene = create_tissue_scene(sample, add_lesions, backgrounds, rng)
            cells, leaf, lesion = _sample_cells(scene, encoder, rng)
            with write_atomically(path) as temporary_path:
                np.savez(temporary_path, cells=cells, leaf=leaf, lesion=lesion)
        return path, PAINTED_LABEL if add_lesions else sample.labels[0]

    task = TissueTask(list(map_in_threads(store_view, range(len(jobs)))), step_count)
    run_training(task, None, Hardware())
    return export_tissue_head(task.head)


def export_tissue_head(head: TissueHead) -> bytes:
    """Return the ONNX graph, for any number of cells."""
    inputs = {"cells": torch.stack([head.mean, head.mean + head.deviation])}
    return export_onnx(head, inputs, ["leaf", "symptom"], {"cells": {0: "cells"}})


def _sample_cells(
    scene: TissueScene, encoder: OnnxEncoder, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return the features, leaf fractions and lesion fractions of `CELLS_PER_VIEW` cells."""
    pixels = scene.pixels
    if rng.random() < GREYSCALE_FRACTION:  # simulates a camera with one band
        pixels = np.dstack([(pixels @ rng.dirichlet([1, 2, 0.5])).astype(np.uint8)] * 3)
    features = encoder.encode_image(encoder.preprocessing(pixels))
    leaf, lesion = (resize_by_area(m, features.grid).ravel() for m in (scene.leaf, scene.lesion))
    # Lesion cells come first and leaf cells next, so that the sample contains the symptoms.
    priority = 2 * (lesion > 0.1) + 0.4 * ~(leaf < 0.2) + rng.random(len(leaf))
    rows = np.argsort(-priority)[:CELLS_PER_VIEW]
    return features.cells[rows].astype(np.float16), leaf[rows], lesion[rows]


def _compute_sampling_weights(labels: Sequence[str]) -> Tensor:
    """Balance healthy and diseased views and favour crops with both, so the crop is no shortcut."""
    groups = [(get_crop(label), is_healthy(label)) for label in labels]
    sizes = Counter(groups)
    factors = torch.tensor([1 if sizes[crop, not healthy] else 0.4 for crop, healthy in groups])
    weights = factors / torch.tensor([sizes[group] ** 0.7 for group in groups])
    healthy = torch.tensor([is_healthy(label) for label in labels])
    painted = torch.tensor([label == PAINTED_LABEL for label in labels])
    for rows, fraction in ((healthy, 0.45), (~healthy & ~painted, 0.4), (painted, 0.15)):
        weights[rows] *= fraction / weights[rows].sum()
    return weights
