"""Training images for the tissue head, with per-pixel targets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import PIL.Image
from numpy.random import Generator
from scipy import ndimage

from leafscope.core.types import Array, Sample
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.geometry import resize_pixels
from leafscope.training.augmentation import TrainingView, create_augmented_view, jitter_colour
from leafscope.training.backgrounds import generate_plain_background

# Centre and rim, in sRGB, of necrosis, pustules, chlorosis, mildew and mines.
LESION_COLOURS = [
    ((60, 35, 25), (110, 85, 35)),
    ((125, 75, 45), (175, 165, 55)),
    ((35, 28, 28), (70, 45, 35)),
    ((175, 150, 115), (85, 45, 30)),
    ((205, 135, 40), (170, 165, 50)),
    ((180, 175, 65), (140, 160, 55)),
    ((195, 200, 190), (150, 170, 140)),
    ((120, 55, 45), (120, 75, 45)),
]


@dataclass(frozen=True)
class TissueScene:
    """Pixels, and masks (height, width) from 0 to 1 that are NaN where the target is unknown."""

    pixels: Array
    leaf: Array
    lesion: Array


def create_tissue_scene(
    sample: Sample, add_lesions: bool, backgrounds: Sequence[Array], rng: Generator
) -> TissueScene:
    """Augment `sample`, with targets from its leaf mask or its boxes if it has either.

    A masked leaf is rotated and cropped so that it often touches the frame. It may be moved to one
    of `backgrounds` or a plain one, and with `add_lesions` it gets synthetic lesions.
    """
    if sample.mask_path is None:
        return _create_box_scene(sample, rng)
    options = None, backgrounds[int(rng.integers(len(backgrounds)))], generate_plain_background(rng)
    background, pixels = options[rng.integers(3)], decode_image(sample.path).pixels
    leaf = ndimage.binary_fill_holes(np.asarray(PIL.Image.open(sample.mask_path).convert("L")) > 0)
    pixels, lesion = _paint_lesions(pixels, leaf, rng) if add_lesions else (pixels, leaf * 0.0)
    layers = np.dstack([pixels, ndimage.gaussian_filter(leaf * 1.0, 0.6), lesion])
    layers = ndimage.rotate(layers, rng.uniform(0, 360), reshape=False, order=1, mode="nearest")
    rows, columns = np.nonzero(layers[..., 3] > 0.5)
    margins = rng.integers(-25, 50, 4) * [-1, -1, 1, 1] * rng.integers(2, size=4)
    x0, y0, x1, y1 = margins + [columns.min(), rows.min(), columns.max(), rows.max()]
    layers = layers[max(0, y0) : max(y1, y0 + 40), max(0, x0) : max(x1, x0 + 40)]
    pixels, leaf, lesion = layers[..., :3], layers[..., 3], layers[..., 4]
    if background is not None:
        background = resize_pixels(background, leaf.shape[::-1])
        pixels = pixels * leaf[..., None] + background * (1 - leaf[..., None])
    pixels = jitter_colour(TrainingView(pixels.astype(np.uint8)), rng).pixels
    return TissueScene(pixels, leaf, lesion if add_lesions else leaf * np.nan)


def _create_box_scene(sample: Sample, rng: Generator) -> TissueScene:
    """Label the centre of each box as leaf, and what lies well outside all boxes as background."""
    view = create_augmented_view(sample, [sample], rng)
    y, x = np.ogrid[: view.size[1], : view.size[0]]
    distance = np.full(view.pixels.shape[:2], np.inf if sample.boxes else np.nan)
    for x0, y0, x1, y1 in view.boxes.xyxy:
        radius = np.hypot((2 * x - x0 - x1) / (x1 - x0 + 1), (2 * y - y0 - y1) / (y1 - y0 + 1))
        distance = np.minimum(distance, radius)
    leaf = np.select([distance < 0.7, distance > 1.35], [1, 0], np.nan)
    return TissueScene(view.pixels, leaf, leaf * np.nan)


def _paint_lesions(pixels: Array, leaf: Array, rng: Generator) -> tuple[Array, Array]:
    """Return pixels with a few small lesions, and the mask of those lesions.

    Half of them lie on the leaf's margin, where they are easily confused with the background.
    """
    painted, lesion = pixels.astype(float), np.zeros(leaf.shape)
    y, x = np.ogrid[: leaf.shape[0], : leaf.shape[1]]
    margin = leaf & ~ndimage.binary_erosion(leaf, iterations=4)
    shading = (painted.mean(axis=2, keepdims=True) / painted[leaf].mean()) ** 0.6
    for _ in range(rng.integers(1, 6)):
        row, column = rng.choice(np.argwhere(margin if rng.random() < 0.5 else leaf))
        radii = np.exp(rng.uniform(1.1, 2.8)) * rng.uniform(0.7, 1.3, 2)
        roughness, grain = (_generate_noise(leaf.shape, s, rng) for s in (radii.mean() / 2, 1))
        distance = np.hypot((x - column) / radii[0], (y - row) / radii[1]) + 0.2 * roughness
        centre, rim = LESION_COLOURS[rng.integers(len(LESION_COLOURS))] + rng.normal(0, 8, (2, 3))
        for colour, extent, softness in ((rim, rng.uniform(1, 1.6), 0.5), (centre, 1, 0.2)):
            opacity = ((extent - distance) / softness).clip(0, 1) * leaf * rng.uniform(0.75, 1)
            paint = colour * shading * (1 + 0.07 * grain[..., None])
            painted += opacity[..., None] * (paint - painted)
        lesion = np.maximum(lesion, (distance < 1) & leaf)
    return painted.clip(0, 255), lesion


def _generate_noise(shape: tuple[int, ...], sigma: float, rng: Generator) -> Array:
    """Return Gaussian-smoothed noise with unit standard deviation."""
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), sigma)
    return np.asarray(noise / noise.std())
