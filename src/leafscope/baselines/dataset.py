"""Training examples with the standard augmentation of Arsenovic et al. 2019."""

import math
from collections.abc import Sequence

import numpy as np
import PIL.Image
import torch
from PIL import ImageDraw, ImageFilter
from torch import Tensor
from torchvision.transforms import InterpolationMode, v2
from torchvision.tv_tensors import BoundingBoxes

from leafscope.baselines.config import BaselineConfig
from leafscope.baselines.network import BaselineBatch
from leafscope.core.types import Array, Sample
from leafscope.diagnosis.manifest import BaselineSpec
from leafscope.imaging import geometry
from leafscope.training.augmentation import MIN_VISIBLE_FRACTION, load_view
from leafscope.training.sampling import get_shuffled_indices

FILL_COLOUR = (124, 116, 104)
MIN_BOX_SIDE = 2  # pixels


def _create_augmentation(has_boxes: bool) -> v2.Transform:
    """Combine a flip, rotation, shift, zoom, shear and perspective. The ranges are our choice."""
    options = {"interpolation": InterpolationMode.BILINEAR, "fill": FILL_COLOUR}
    angle = 6 if has_boxes else 30  # rotation enlarges axis-aligned boxes
    affine = v2.RandomAffine(angle, (0.1, 0.1), (0.8, 1.3), [-angle / 2, angle / 2] * 2, **options)
    perspective = v2.RandomPerspective(0.2, 0.2, **options)
    return v2.Compose([v2.RandomHorizontalFlip(), v2.RandomApply([affine], 0.8), perspective])


class BaselineDataset:
    """A classifier's examples are leaf crops or whole images; a detector's are images and boxes."""

    def __init__(
        self, samples: Sequence[Sample], labels: Sequence[str], config: BaselineConfig, seed: int
    ) -> None:
        self.config, self.seed, self._size = config, seed, (config.side, config.side)
        self._has_boxes = config.kind != "classifier"
        self._examples: list[tuple[Sample, int | None]] = []
        for sample in samples:
            crops = not self._has_boxes and config.target == "classes" and sample.boxes
            self._examples += [(sample, i) for i in (range(len(crops)) if crops else [None])]
        self._label_indices = {label: index for index, label in enumerate(labels)}
        self._min_pixels = BaselineSpec.model_validate(config.model_dump()).min_pixels
        self._augment = _create_augmentation(self._has_boxes)

    def __len__(self) -> int:
        return len(self._examples)

    def load_export_input(self) -> Tensor:
        """Return the first image (1, side, side, 3) without augmentation, as at inference."""
        pixels = load_view(self._examples[0][0], self._min_pixels).pixels
        return torch.tensor(geometry.resize_pixels(pixels, self._size)[None])

    def load_batch(self, positions: range) -> BaselineBatch:
        """Return the examples at `positions` of the shuffled series, each with its own seed."""
        examples, indices = [], get_shuffled_indices(len(self), self.seed, positions)
        for position, index in zip(positions, indices, strict=True):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(hash((self.seed, position)) % 2**32)
                examples.append(self._load_example(*self._examples[index]))
        pixels, boxes, labels = zip(*examples, strict=True)
        return BaselineBatch(torch.from_numpy(np.stack(pixels)), boxes, labels)

    def _load_example(self, sample: Sample, box_index: int | None) -> tuple[Array, Tensor, Tensor]:
        view = load_view(sample, self._min_pixels)
        pixels, xyxy = view.pixels, view.boxes.xyxy
        pixels = pixels if box_index is None else geometry.crop_box(pixels, xyxy[box_index])
        image = PIL.Image.fromarray(geometry.resize_pixels(pixels, self._size))
        if not self._has_boxes:
            label = find_dominant_label(sample) if box_index is None else sample.labels[box_index]
            labels = torch.tensor([self._label_indices[label]])
            return np.asarray(self._augment(image)), torch.empty(0, 4), labels
        xyxy = geometry.rescale_boxes(xyxy, view.size, self._size)
        if sample.synthetic:
            image = _blur_background(image, xyxy)
        boxes = BoundingBoxes(xyxy, format="XYXY", canvas_size=self._size, clamping_mode=None)
        image, boxes = self._augment(image, boxes)
        clipped = geometry.clip_boxes(boxes.numpy(), self._size)
        min_areas = MIN_VISIBLE_FRACTION * geometry.compute_areas(boxes.numpy())
        is_kept = geometry.compute_areas(clipped) >= min_areas
        is_kept &= (clipped[:, 2:] - clipped[:, :2]).min(axis=1) >= MIN_BOX_SIDE
        indices = np.array([self._label_indices[label] for label in sample.labels], np.int64)
        return np.asarray(image), torch.tensor(clipped[is_kept]), torch.tensor(indices[is_kept])


def find_dominant_label(sample: Sample) -> str:
    """Return the label with the largest total box area."""
    if not sample.boxes:
        return sample.labels[0]
    areas, labels = geometry.compute_areas(sample.boxes.xyxy), np.array(sample.labels)
    return max(sorted(set(sample.labels)), key=lambda label: math.fsum(areas[labels == label]))


def _blur_background(image: PIL.Image.Image, xyxy: Array) -> PIL.Image.Image:
    """Blur all outside `xyxy`: the losses would treat a scene's unlabelled leaves as negatives."""
    mask = PIL.Image.new("L", image.size)
    for box in xyxy:
        ImageDraw.Draw(mask).rectangle(box.tolist(), 255)
    mask = mask.filter(ImageFilter.MaxFilter(3)).filter(ImageFilter.GaussianBlur(1))
    blurred = image.filter(ImageFilter.GaussianBlur(image.width / 12))
    return PIL.Image.composite(image, blurred, mask)
