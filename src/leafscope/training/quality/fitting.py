"""Training of the photo quality network on simulated issues."""

from collections.abc import Sequence

import numpy as np
import PIL.Image
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR

from leafscope.core.types import Array, Sample
from leafscope.imaging import geometry
from leafscope.imaging.decoder import decode_image
from leafscope.inference.encoder import Preprocessing
from leafscope.inference.heads import Detections
from leafscope.training.degradations import apply_gaussian_blur
from leafscope.training.onnx_export import export_onnx
from leafscope.training.quality.network import CellStatistics, QualityClassifier, QualityNetwork
from leafscope.training.quality.views import create_quality_view
from leafscope.training.trainer import Hardware, SingleOptimiserTask, run_training

VIEW_COUNT = 14  # for each photo
UNCHANGED_VIEW_COUNT = 2  # the first views, one for each shipped model's preprocessing
CELLS_PER_VIEW = 225
BATCH_SIZE = 128
FALSE_POSITIVE_RATES = (0.004, 0.001, 0.002, 0.003)  # on the unchanged photos of each source


def compute_quality_views(
    sample: Sample, leaves: Detections, preprocessings: Sequence[Preprocessing], seed: int
) -> list[Array]:
    """Return cell features, cell weights and targets, each with `VIEW_COUNT` rows.

    The boxes of `leaves` are in fractions of the frame. They replace the leaf's mask if `sample`
    has no `mask_path`. The views alternate between the two `preprocessings`.
    """
    rng, statistics = np.random.default_rng(seed), CellStatistics()
    mask, original = _read_leaf_mask(sample, leaves.xyxy), decode_image(sample.path).pixels
    images = [preprocessing(original) for preprocessing in preprocessings]
    sizes = (image.shape[1::-1] for image in images)
    masks = [geometry.resize_pixels(mask, size)[..., :1] / np.float32(255) for size in sizes]
    views = []
    for index in range(VIEW_COUNT):
        pixels, targets, regions = images[index % 2], np.zeros(4, np.float32), leaves
        if index >= UNCHANGED_VIEW_COUNT:
            is_exact = sample.mask_path is not None
            pixels, targets = create_quality_view(pixels, masks[index % 2], is_exact, rng)
            if rng.random() < 0.2:
                regions = Detections(geometry.create_frame_box((1, 1)), np.ones(1, np.float32))
        features, weights = statistics(*map(torch.tensor, (pixels, *regions)))
        cells = np.resize(rng.permutation(len(features)), CELLS_PER_VIEW)
        views.append((features[cells].half(), weights[cells].half(), targets))
    return [np.stack(column) for column in zip(*views, strict=True)]


def _read_leaf_mask(sample: Sample, xyxy: Array) -> Array:
    """Return the sample's mask, or else the union of `xyxy`, as soft-edged uint8 RGB."""
    if sample.mask_path:
        mask = np.asarray(PIL.Image.open(sample.mask_path).convert("L")) > 0
        return apply_gaussian_blur(np.dstack([mask * np.uint8(255)] * 3), 0.7)
    union = np.zeros((64, 64, 3), np.uint8)
    for box in xyxy * 64:
        geometry.crop_box(union, box)[:] = 255
    return apply_gaussian_blur(union, 1)


class QualityTask(SingleOptimiserTask):
    """Trains a `QualityClassifier` on features, weights and targets with one row for each view."""

    def __init__(self, tensors: Sequence[Tensor], step_count: int) -> None:
        torch.manual_seed(self.seed)
        self.classifier = QualityClassifier(tensors[0][::37].flatten(0, 1).float())
        self._tensors = tensors
        self._rows = torch.randint(len(tensors[0]), (step_count, BATCH_SIZE))
        optimiser = torch.optim.AdamW(self.classifier.parameters(), weight_decay=0.05)
        super().__init__(self.classifier, optimiser, step_count, BATCH_SIZE)

    def create_scheduler(self) -> OneCycleLR:
        """Follow a one-cycle schedule."""
        return OneCycleLR(self.optimiser, 8e-3, self.step_count)

    def load_batch(self, step: int, rank: int, world_size: int) -> list[Tensor]:
        """Return the features, weights and targets of uniformly sampled views."""
        return [tensor[self._rows[step]].float() for tensor in self._tensors]

    def compute_loss(self, batch: list[Tensor]) -> Tensor:
        """Return the binary cross-entropy of the targets that are not NaN."""
        features, weights, targets = batch
        logits, known = self.classifier(features, weights), ~targets.isnan()
        return functional.binary_cross_entropy_with_logits(logits[known], targets[known])


def train_quality_network(sources: Sequence[Sequence[Array]], step_count: int) -> bytes:
    """Train the network and return its ONNX graph.

    Each source has the arrays of `compute_quality_views`, stacked over its photos. The thresholds
    are at least 0, and hold `FALSE_POSITIVE_RATES` in every source.
    """
    columns = (np.concatenate(arrays) for arrays in zip(*sources, strict=True))
    task = QualityTask([torch.from_numpy(column).flatten(0, 1) for column in columns], step_count)
    run_training(task, None, Hardware())
    classifier, thresholds = task.classifier.requires_grad_(False), torch.zeros(4)
    for arrays in sources:
        unchanged = (np.concatenate(array[:, :UNCHANGED_VIEW_COUNT]) for array in arrays[:2])
        logits = classifier(*(torch.from_numpy(array).float() for array in unchanged))
        quantiles = logits.quantile(1 - torch.tensor(FALSE_POSITIVE_RATES), dim=0)
        thresholds = thresholds.maximum(quantiles.diagonal())
    inputs = {
        "pixels": torch.randint(256, (224, 288, 3), dtype=torch.uint8),
        "boxes": torch.tensor([[0.1, 0.2, 0.7, 0.9], [0.5, 0.1, 0.9, 0.4]]),
        "scores": torch.tensor([0.9, 0.5]),
    }
    axes = {"pixels": {0: "height", 1: "width"}, "boxes": {0: "n"}, "scores": {0: "n"}}
    return export_onnx(QualityNetwork(classifier, thresholds), inputs, ["margins"], axes)
