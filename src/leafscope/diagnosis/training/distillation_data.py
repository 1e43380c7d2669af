"""Distillation batches: crops of photos, with the teacher's features and boxes to match."""

from collections import Counter, deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from sklearn.decomposition import PCA
from torchvision.ops import roi_align

from leafscope.core.files import write_atomically
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Array, Boxes, Setting, Size
from leafscope.diagnosis.training.leaf_features import CROWDING_EXPONENT, select_largest_boxes
from leafscope.diagnosis.training.pooling import MAX_SYMPTOM_LOGIT
from leafscope.imaging.geometry import compute_areas, rescale_boxes
from leafscope.inference.encoder import BLOCK_COUNT, SHALLOW_BLOCK_COUNT
from leafscope.inference.workers import map_in_threads
from leafscope.training import augmentation
from leafscope.training.augmentation import TrainingView
from leafscope.training.encoders.mobilenet import CHANNELS, PATCH_SIZE
from leafscope.training.examples import EncodedExample
from leafscope.training.feature_cache import read_features
from leafscope.training.tissue_head import TissueHead

# Of the crops. `annotated` are the photos with boxes, and the other keys are settings.
GROUP_FRACTIONS = {"annotated": 0.33, "field": 0.5, "lab": 0.14, "no_leaf": 0.03}
PAIR_FRACTION = 0.2  # of the images consist of two photos side by side
MAX_LEAVES = 24
MAX_PCA_PHOTOS = 1000
DECODED_PIXELS = 300 * 300
UNLABELLED = ""  # the label of a box that trains only the detector


def write_teacher_targets(
    examples: Sequence[EncodedExample],
    tissue_head: TissueHead,
    path: Path,
    progress: ProgressCallback,
) -> None:
    """Write the array (examples, cells, CHANNELS + 2) that the student learns.

    The channels are the principal components of each teacher block, the leaf probability and the
    symptom logit.
    """
    subset = examples[:: len(examples) // MAX_PCA_PHOTOS + 1]
    blocks = np.hsplit(
        np.vstack([read_features(e.features).cells[::7] for e in subset]), BLOCK_COUNT
    )
    fits = [PCA(CHANNELS // BLOCK_COUNT, svd_solver="covariance_eigh").fit(b) for b in blocks]
    # Half whitened, because low-variance components carry small lesions but also more noise.
    deviations = [fit.explained_variance_**0.5 for fit in fits]
    scale = np.concatenate([np.sqrt(deviation * deviation.mean()) for deviation in deviations])
    shape = len(examples), max(int(np.prod(example.grid)) for example in examples), CHANNELS + 2
    with write_atomically(path) as temporary_path:
        targets = np.lib.format.open_memmap(temporary_path, "w+", np.float16, shape)

        def write_row(index: int) -> None:
            blocks = np.hsplit(read_features(examples[index].features).cells, BLOCK_COUNT)
            leaf, symptom = tissue_head(torch.from_numpy(np.hstack(blocks[:SHALLOW_BLOCK_COUNT])))
            components = np.hstack([*map(PCA.transform, fits, blocks)]) / scale
            symptom = symptom.clamp(-MAX_SYMPTOM_LOGIT, MAX_SYMPTOM_LOGIT)
            targets[index, : len(leaf)] = np.column_stack([components, leaf, symptom])

        rows = map_in_threads(write_row, range(len(examples)))
        deque(progress(rows, len(examples), "Writing the teacher's targets"), maxlen=0)
        targets.flush()


class DistillationSampler:
    """Samples crops of unaugmented `examples`, each with a setting and a row in `targets_path`."""

    def __init__(
        self, examples: Sequence[EncodedExample], settings: Sequence[Setting], targets_path: Path
    ) -> None:
        self._examples, self._targets_path = examples, targets_path
        self.labels = sorted({label for example in examples for label in example.boxes.labels})
        pairs = zip(examples, settings, strict=True)
        groups = np.array(["annotated" if e.sample.boxes is not None else s for e, s in pairs])
        keys = [(example.source_name, *example.sample.labels[:1]) for example in examples]
        sizes = Counter(keys)
        weights = np.array([max(sizes[key], 30) ** -0.3 for key in keys])
        for group, fraction in GROUP_FRACTIONS.items():
            weights[groups == group] *= fraction / (weights[groups == group].sum() or 1)
        self._probabilities = weights / weights.sum()

    def sample_batch(self, count: int, grid: Size, rng: Generator) -> list[torch.Tensor]:
        """Return pixels, teacher targets, and padded boxes in cells, label indices and weights."""
        views, targets = zip(*(self._sample_image(grid, rng) for _ in range(count)), strict=True)
        leaves = [select_largest_boxes(view.boxes, MAX_LEAVES) for view in views]
        shape = count, max(1, *map(len, leaves))
        xyxy = np.zeros((*shape, 4), np.float32)
        label_indices, weights = np.zeros(shape, int), np.zeros(shape, np.float32)
        for row, boxes in enumerate(leaves):
            if n := len(boxes):
                xyxy[row, :n] = boxes.xyxy / PATCH_SIZE
                label_indices[row, :n] = [self.labels.index(label) for label in boxes.labels]
                # A photo's label is most likely true of its largest leaf.
                areas = compute_areas(boxes.xyxy) + 1e-6
                is_labelled = np.array(boxes.labels) != UNLABELLED
                weights[row, :n] = n**-CROWDING_EXPONENT * areas / areas.mean() * is_labelled
        images = np.stack([view.pixels for view in views]), np.stack(targets)
        return [torch.from_numpy(array) for array in (*images, xyxy, label_indices, weights)]

    def _sample_image(self, grid: Size, rng: Generator) -> tuple[TrainingView, Array]:
        """Return one crop, or two that split the grid's longer side."""
        if rng.random() > PAIR_FRACTION:
            return self._sample_crop(grid, rng)
        columns, rows = grid
        axis, half = (0, (columns, rows // 2)) if rows > columns else (1, (columns // 2, rows))
        views, targets = zip(*(self._sample_crop(half, rng) for _ in range(2)), strict=True)
        return augmentation.join_views(views, axis), np.concatenate(targets, axis)

    def _sample_crop(self, grid: Size, rng: Generator) -> tuple[TrainingView, Array]:
        """Return an augmented crop and the teacher's targets (rows, columns, channels) for it."""
        index = rng.choice(len(self._examples), p=self._probabilities)
        example, flip = self._examples[index], rng.random() < 0.5
        turns = rng.choice(augmentation.QUARTER_TURNS)
        columns, rows = grid[::-1] if turns % 2 else grid
        photo = augmentation.load_view(example.sample, DECODED_PIXELS)
        xyxy = rescale_boxes(example.boxes.xyxy, example.grid, photo.size)
        window = _sample_window(photo.size, columns / rows, xyxy, rng)
        view = TrainingView(photo.pixels, Boxes(xyxy, example.boxes.labels))
        view = augmentation.crop_view(view, window)
        view = augmentation.resize_view(view, (columns * PATCH_SIZE, rows * PATCH_SIZE))
        view = augmentation.jitter_colour(augmentation.rotate_and_flip(view, flip, turns), rng)

        cells = np.load(self._targets_path, mmap_mode="r")[index, : np.prod(example.grid)]
        planes = torch.tensor(cells).float().T.reshape(1, -1, *example.grid[::-1])
        region = torch.from_numpy(rescale_boxes(window[None], photo.size, example.grid))
        target = roi_align(planes, [region], (rows, columns), sampling_ratio=1, aligned=True)
        target = TrainingView(target[0].permute(1, 2, 0).numpy())
        return view, augmentation.rotate_and_flip(target, flip, turns).pixels


def _sample_window(size: Size, aspect_ratio: float, xyxy: Array, rng: Generator) -> Array:
    """Return a box (4,) in whole pixels, of about `aspect_ratio`, that includes a leaf's centre."""
    aspect_ratio *= np.exp(rng.uniform(-0.2, 0.2))
    height = min(size[1], size[0] / aspect_ratio) * rng.uniform(0.5, 1.25)
    sides = np.minimum([height * aspect_ratio, height], size).clip(1)
    corner = rng.random(2) * (size - sides)
    if len(xyxy):
        centre = xyxy[rng.integers(len(xyxy))].reshape(2, 2).mean(axis=0)
        corner = corner.clip(centre - 0.8 * sides, centre - 0.2 * sides).clip(0, size - sides)
    return np.concatenate([corner, corner + sides]).round()
