"""Augmented views of training photos, with boxes that are transformed along with the pixels.

Every parameter is drawn from the caller's NumPy generator and never from PyTorch's global one,
because views are built in threads and must be reproducible.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torchvision.transforms.v2 import functional

from leafscope.core.types import Array, Boxes, Sample, Size
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.geometry import clip_boxes, compute_areas, rescale_boxes, resize_pixels
from leafscope.training.degradations import compress_jpeg

DECODED_PIXELS = 640 * 640
MIN_CROP_SIDE = 160  # pixels; a smaller crop is mostly blur after resizing
MIN_VISIBLE_FRACTION = 0.4  # of a box's area, for the box to be kept in a crop
COLLAGE_TILE_SIDE = 240
QUARTER_TURNS = (0, 0, 0, 1, 2, 3)  # drawn uniformly, so that half of the views stay upright
NO_BOXES = Boxes(np.empty((0, 4)), ())


@dataclass(frozen=True)
class TrainingView:
    """Pixels (height, width, channels), and the boxes on them in pixel coordinates."""

    pixels: Array
    boxes: Boxes = NO_BOXES

    @property
    def size(self) -> Size:
        """Width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]


def load_view(sample: Sample, min_pixels: int = DECODED_PIXELS) -> TrainingView:
    """Decode `sample` without augmentation, at a reduced size of at least `min_pixels`."""
    image, boxes = decode_image(sample.path, min_pixels), sample.boxes or NO_BOXES
    xyxy = rescale_boxes(boxes.xyxy, image.full_size, TrainingView(image.pixels).size)
    return TrainingView(image.pixels, Boxes(xyxy, boxes.labels))


def create_view(
    view_index: int, sample: Sample, pool: Sequence[Sample], rng: Generator
) -> TrainingView:
    """Return the unchanged photo for `view_index` 0, and an augmented view otherwise."""
    return create_augmented_view(sample, pool, rng) if view_index else load_view(sample)


def create_augmented_view(sample: Sample, pool: Sequence[Sample], rng: Generator) -> TrainingView:
    """Crop, rotate, flip and colour-jitter `sample` at random.

    Some views are collages with photos from `pool`, so that the heads cannot assume one label for
    each photo.
    """
    view, choice = load_view(sample), rng.random()
    if not view.boxes:
        view = crop_randomly(view, rng, min_area=0.6)
    elif choice < 0.12:
        indices = rng.integers(len(pool), size=rng.choice([1, 3]))
        view = _create_collage([view, *(load_view(pool[index]) for index in indices)], rng)
    elif choice < 0.17:
        view = _crop_inside_leaf(view, rng)
    elif choice < 0.45:
        view = _crop_around_leaf(view, rng)
    elif choice < 0.57:
        view = _zoom_out(view, rng)
    else:
        view = crop_randomly(view, rng, min_area=0.55)
    view = rotate_and_flip(view, bool(rng.integers(2)), rng.choice(QUARTER_TURNS))
    return jitter_colour(view, rng)


def resize_view(view: TrainingView, size: Size) -> TrainingView:
    """Resize the pixels and boxes to `size` (width, height)."""
    xyxy = rescale_boxes(view.boxes.xyxy, view.size, size)
    return TrainingView(resize_pixels(view.pixels, size), Boxes(xyxy, view.boxes.labels))


def crop_view(view: TrainingView, window: Array) -> TrainingView:
    """Crop to `window` (x0, y0, x1, y1), and drop the boxes that lie mostly outside it."""
    x0, y0, x1, y1 = clip_boxes(window, view.size).round().astype(int).tolist()
    if (width := x1 - x0) <= 0 or (height := y1 - y0) <= 0:
        return view
    xyxy = clip_boxes(view.boxes.xyxy - [x0, y0, x0, y0], (width, height))
    areas, min_areas = compute_areas(xyxy), MIN_VISIBLE_FRACTION * compute_areas(view.boxes.xyxy)
    is_kept = (areas >= min_areas) | (areas > width * height / 4)
    return TrainingView(view.pixels[y0:y1, x0:x1], Boxes(xyxy, view.boxes.labels)[is_kept])


def crop_randomly(view: TrainingView, rng: Generator, min_area: float) -> TrainingView:
    """Crop to a fraction of the area from about `min_area` to 1, unless no box would remain."""
    sides = view.size * np.minimum(rng.uniform(min_area**0.5, 1.1) * rng.uniform(0.85, 1.05, 2), 1)
    corner = rng.random(2) * (view.size - sides)
    cropped = crop_view(view, np.concatenate([corner, corner + sides]))
    return cropped if cropped.boxes or not view.boxes else view


def rotate_and_flip(view: TrainingView, flip: bool, quarter_turns: int) -> TrainingView:
    """Flip horizontally, then rotate anticlockwise. The pixels may have any number of channels."""
    image, xyxy, (width, height) = _to_tensor(view.pixels), view.boxes.xyxy, view.size
    if flip:
        image = functional.horizontal_flip(image)
        xyxy = xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0] * 2
    for _ in range(quarter_turns):
        xyxy = xyxy[:, [1, 2, 3, 0]] * [1, -1, 1, -1] + [0, width] * 2
        width, height = height, width
    image = functional.rotate(image, 90 * int(quarter_turns), expand=True)
    return TrainingView(_to_pixels(image), Boxes(xyxy, view.boxes.labels))


def jitter_colour(view: TrainingView, rng: Generator) -> TrainingView:
    """Vary the lighting, focus and compression of uint8 RGB pixels.

    The hue changes little, because it is a symptom.
    """
    gains = torch.tensor(rng.uniform(0.94, 1.06, (3, 1, 1)), dtype=torch.float32)
    image = (_to_tensor(view.pixels) * gains).clamp(0, 255).byte()
    image = functional.adjust_brightness(image, rng.uniform(0.75, 1.25))
    image = functional.adjust_contrast(image, rng.uniform(0.75, 1.25))
    image = functional.adjust_saturation(image, rng.uniform(0.75, 1.25))
    if rng.random() < 0.15:
        sigma = rng.uniform(0.001, 0.004) * math.sqrt(math.prod(view.size))
        radius = min(math.ceil(3 * sigma), min(view.size) - 1)  # reflection padding must fit
        image = functional.gaussian_blur(image, 2 * radius + 1, sigma)
    pixels = _to_pixels(image)
    if rng.random() < 0.12:  # with Pillow, because torchvision's JPEG codec is deprecated
        pixels = compress_jpeg(pixels, int(rng.integers(15, 70)))
    return TrainingView(pixels, view.boxes)


def _to_tensor(pixels: Array) -> torch.Tensor:
    return torch.from_numpy(pixels.transpose(2, 0, 1).copy())


def _to_pixels(image: torch.Tensor) -> Array:
    return np.ascontiguousarray(image.permute(1, 2, 0).numpy())


def _crop_around_leaf(view: TrainingView, rng: Generator) -> TrainingView:
    """Crop around one leaf, which is drawn in proportion to its area."""
    areas = compute_areas(view.boxes.xyxy).astype(float)
    box = view.boxes.xyxy[rng.choice(len(areas), p=areas / areas.sum())]
    leaf_size = box[2:] - box[:2]
    min_side = max(MIN_CROP_SIDE, 0.7 * leaf_size.max())
    sides = np.minimum(np.maximum(leaf_size * rng.uniform(1.05, 2, 2), min_side), view.size)
    corner = (box[:2] - rng.random(2) * (sides - leaf_size)).clip(0, view.size - sides)
    return crop_view(view, np.concatenate([corner, corner + sides]))


def _crop_inside_leaf(view: TrainingView, rng: Generator) -> TrainingView:
    """Crop to the centre of the largest leaf, so that its margin is not visible."""
    largest = view.boxes[compute_areas(view.boxes.xyxy).argmax(axis=0, keepdims=True)]
    start, end = largest.xyxy.reshape(2, 2)
    centre, half_size = (start + end) / 2, (end - start) * rng.uniform(0.2, 0.3, 2)
    if 2 * half_size.min() < MIN_CROP_SIDE / 2:
        return _crop_around_leaf(view, rng)
    window = np.concatenate([centre - half_size, centre + half_size])
    return crop_view(TrainingView(view.pixels, largest), window)


def _zoom_out(view: TrainingView, rng: Generator) -> TrainingView:
    """Shrink the photo, and paste it on a background that shows no leaf."""
    width, height = np.maximum(np.multiply(view.size, rng.uniform(0.5, 0.8)).astype(int), 1)
    x, y = rng.integers(np.subtract(view.size, (width, height)) + 1)
    canvas, inset = _create_background(view), resize_view(view, (width, height))
    canvas[y : y + height, x : x + width] = inset.pixels
    return TrainingView(canvas, Boxes(inset.boxes.xyxy + [x, y, x, y], view.boxes.labels))


def _create_background(view: TrainingView) -> Array:
    return resize_pixels(resize_pixels(view.pixels, (6, 6)), view.size).copy()


def _create_collage(views: list[TrainingView], rng: Generator) -> TrainingView:
    """Arrange one leaf from each of two or four `views` in two columns."""
    crops = [_crop_around_leaf(view, rng) if view.boxes else view for view in views]
    tiles = [resize_view(crop, (COLLAGE_TILE_SIDE, COLLAGE_TILE_SIDE)) for crop in crops]
    rows = [join_views(tiles[index : index + 2], axis=1) for index in range(0, len(tiles), 2)]
    return join_views(rows, axis=0)


def join_views(views: Sequence[TrainingView], axis: int) -> TrainingView:
    """Concatenate views of equal size, vertically for `axis` 0 and horizontally for 1."""
    offset = np.tile(np.multiply(views[0].size, (axis, 1 - axis)), 2)
    xyxy = np.vstack([view.boxes.xyxy + index * offset for index, view in enumerate(views)])
    boxes = Boxes(xyxy, tuple(label for view in views for label in view.boxes.labels))
    return TrainingView(np.concatenate([view.pixels for view in views], axis), boxes)
