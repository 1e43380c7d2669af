"""Views of images that show a single leaf: lab photos and generated leaves."""

import zlib
from collections.abc import Sequence

import numpy as np
import PIL.Image
from numpy.random import Generator
from PIL import ImageFilter

from leafscope.core.types import Array, Boxes, Sample
from leafscope.imaging.geometry import rescale_boxes, resize_pixels
from leafscope.imaging.segmentation.colour_mask import segment_leaf_by_colour
from leafscope.training import augmentation
from leafscope.training.augmentation import TrainingView, load_view

SINGLE_LEAF_CELLS = 144  # about as many as a leaf covers in a field photo
SIDE = 168


def create_single_leaf_view(
    view_index: int, sample: Sample, pool: Sequence[Sample], rng: Generator
) -> TrainingView:
    """Return a view with one central box.

    View 0 is the photo, view 1 is augmented, and later views also have a background of blurred
    foliage from `pool`. A synthetic sample always gets view 1.
    """
    view = load_view(sample)
    if sample.synthetic:
        # Seeded by the pixels, so that the cached features are valid in any selection of leaves.
        view_index, rng = 1, np.random.default_rng(zlib.crc32(view.pixels.tobytes()))
    if view_index > 1:
        view = TrainingView(_add_foliage(resize_pixels(view.pixels, (SIDE, SIDE)), pool, rng))
    if view_index:
        view = augmentation.crop_randomly(view, rng, min_area=0.55 if view_index > 1 else 0.35)
        view = augmentation.rotate_and_flip(view, rng.random() < 0.5, int(rng.integers(4)))
        view = augmentation.jitter_colour(view, rng)
        # Leaves in field photos are often small and slightly blurred.
        view = augmentation.resize_view(view, (int(rng.uniform(56, SIDE)),) * 2)
    central_box = rescale_boxes(np.array([[1, 1, 11, 11]]), (12, 12), view.size)
    return TrainingView(view.pixels, Boxes(central_box, sample.labels))


def _add_foliage(pixels: Array, pool: Sequence[Sample], rng: Generator) -> Array:
    """Replace a plain background, which can leak the class and does not occur in the field."""
    if (mask := segment_leaf_by_colour(pixels)) is None:
        return pixels
    canvas, half = PIL.Image.new("RGB", (SIDE, SIDE)), SIDE // 2
    for quadrant, index in enumerate(rng.integers(len(pool), size=4)):
        other = PIL.Image.fromarray(load_view(pool[index]).pixels)
        centre = other.crop(tuple(np.tile(other.size, 2) * [0.27, 0.27, 0.73, 0.73]))
        canvas.paste(centre.resize((half, half)), (quadrant % 2 * half, quadrant // 2 * half))
    gain, blur = rng.uniform(0.3, 1.1), ImageFilter.GaussianBlur(rng.uniform(2, 8))
    canvas = canvas.filter(blur).point(lambda value: value * gain)
    canvas.paste(PIL.Image.fromarray(pixels), mask=PIL.Image.fromarray(mask))
    return np.asarray(canvas)
