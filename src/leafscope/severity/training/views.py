"""Training views for the U-Net: leaves on many backgrounds, with real and painted lesions."""

import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import PIL.Image
from numpy.random import Generator
from PIL import ImageDraw
from scipy import ndimage

from leafscope.core.types import MASK_BACKGROUND, MASK_LESION, Array
from leafscope.imaging.geometry import resize_pixels
from leafscope.severity.instances import compute_edge_mask
from leafscope.severity.manifest import DEFAULT_LEAF_PIXELS
from leafscope.severity.regions import MAX_ZOOM
from leafscope.severity.training.data import UNKNOWN, LabelledImage, SegmentationData, get_leaf_mask
from leafscope.training.augmentation import TrainingView, jitter_colour
from leafscope.training.backgrounds import generate_plain_background
from leafscope.training.degradations import apply_gaussian_blur
from leafscope.training.tissue_scenes import LESION_COLOURS

SIDE = 192
_ANNOTATED, _LAB, _COMPOSED, _FIELD = range(4)  # the kinds of view

Item = TypeVar("Item")


def create_training_view(data: SegmentationData, rng: Generator) -> tuple[Array, Array]:
    """Return uint8 pixels and targets, both (SIDE, SIDE, 3).

    The targets are leaf, lesion and edge: 1, 0, or NaN where the label is unknown.
    """
    kind = rng.choice(4, p=[0.48, 0.14, 0.28, 0.1] if data.annotated else [0, 0.36, 0.48, 0.16])
    is_coarse = rng.random() < (0.08 if kind == _ANNOTATED else 0.22)
    zoom = rng.uniform(0.15, 0.6) if is_coarse else math.exp(rng.uniform(-0.3, 0.2))
    if kind == _COMPOSED:
        pixels, codes, edge = _compose_scene(data, zoom, rng)
    else:
        pool = {_ANNOTATED: data.annotated, _LAB: data.lab, _FIELD: data.field}[kind]
        pixels, codes = _crop_randomly(_choose_item(pool, rng), zoom, rng)
        edge = compute_edge_mask(get_leaf_mask(codes)) & (kind != _FIELD)
        if kind != _ANNOTATED and rng.random() < 0.4:
            pixels, codes = _add_lesions(pixels, codes, data, rng)
    draw = rng.random() * (2.5 if kind == _ANNOTATED else 1)
    if draw < 0.1 and kind != _FIELD:
        pixels = _simulate_infrared(pixels, codes, rng)
    elif draw < 0.17:
        pixels = np.dstack([pixels @ rng.dirichlet([1, 2, 0.5])] * 3)
    elif draw < 0.21:
        pixels = pixels[..., rng.permutation(3)]  # Healthy leaves are not all green.
    pixels = pixels.clip(0, 255).astype(np.uint8)
    if kind != _ANNOTATED or rng.random() < 0.6:
        pixels = jitter_colour(TrainingView(pixels), rng).pixels
    leaf = np.array([0, 1, 1, 1, np.nan], np.float32)[codes]
    lesion = np.array([0, 0, 1, np.nan, np.nan], np.float32)[codes]
    if is_coarse:
        lesion[:] = np.nan  # Lesions are never measured in the coarse pass.
    near_unknown = ndimage.maximum_filter(codes == UNKNOWN, 5)
    return pixels, np.dstack([leaf, lesion, np.where(edge, 1, np.where(near_unknown, np.nan, 0))])


def _choose_item(items: Sequence[Item], rng: Generator) -> Item:
    return items[int(rng.integers(len(items)))]


def _crop_randomly(
    source: LabelledImage, zoom: float, rng: Generator, max_offset: float = 0.35
) -> tuple[Array, Array]:
    """Return float pixels and codes of a rotated, possibly mirrored crop around a leaf pixel.

    At `zoom` 1 the leaf has `DEFAULT_LEAF_PIXELS`. `max_offset` limits that pixel's distance from
    the centre, as a fraction of the side. The area outside the photo is filled with one colour.
    """
    scale = min(zoom * math.sqrt(DEFAULT_LEAF_PIXELS / source.leaf_area), MAX_ZOOM)
    is_on_lesion = len(source.lesion_points) and rng.random() < 0.6
    points = source.lesion_points if is_on_lesion else source.leaf_points
    anchor, angle = points[rng.integers(len(points))], rng.uniform(0, 2 * math.pi)
    cos, sin = math.cos(angle), math.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]]) * [rng.choice([-1, 1]), 1] / scale
    position = SIDE * (0.5 + rng.uniform(-max_offset, max_offset, 2))
    matrix = np.column_stack([linear, anchor - linear @ position]).ravel()
    factor = max(1, round(0.8 / scale))
    image = source.image.reduce(factor) if factor > 1 else source.image
    affine, size = PIL.Image.Transform.AFFINE, (SIDE, SIDE)
    codes = np.array(source.codes.transform(size, affine, tuple(matrix)))
    is_corner_background = source.codes.getpixel((0, 0)) == MASK_BACKGROUND
    fill = image.getpixel((0, 0)) if is_corner_background else (int(rng.integers(256)),) * 3
    bilinear = PIL.Image.Resampling.BILINEAR
    image = image.transform(size, affine, tuple(matrix / factor), bilinear, fillcolor=fill)
    return np.asarray(image, np.float32), codes


def _compose_scene(data: SegmentationData, zoom: float, rng: Generator) -> tuple[Array, ...]:
    """Paste overlapping leaves on foliage, soil or paper; return pixels, codes and edges."""
    draw, codes = rng.random(), np.zeros((SIDE, SIDE), np.uint8)
    if draw < 0.35:
        pixels, codes = _crop_randomly(_choose_item(data.field, rng), zoom, rng)
    elif draw < 0.55:
        pixels = resize_pixels(_choose_item(data.backgrounds, rng), (SIDE, SIDE)).astype(np.float32)
    else:
        pixels = _generate_lab_background(rng)
    edge = np.zeros(codes.shape, bool)
    for _ in range(rng.integers(1, 5) if zoom < 0.6 else rng.choice([1, 1, 2])):
        pool = data.annotated if data.annotated and rng.random() < 0.3 else data.lab
        leaf, leaf_codes = _crop_randomly(_choose_item(pool, rng), zoom, rng, max_offset=0.55)
        if zoom >= 0.6 and rng.random() < 0.6:
            leaf, leaf_codes = _add_lesions(leaf, leaf_codes, data, rng)
        mask = get_leaf_mask(leaf_codes)
        if rng.random() < 0.5:
            shadow = ndimage.shift(mask, rng.integers(-9, 10, 2), order=0, mode="nearest")
            pixels *= 1 - rng.uniform(0.1, 0.7) * _blur_mask(shadow, rng.uniform(1, 6))
        # Eroded, so that no fringe of the original background marks the edge.
        mask = ndimage.minimum_filter(mask, 3)
        pixels += _blur_mask(mask, rng.uniform(0.5, 1.2)) * (leaf - pixels)
        codes, edge = np.where(mask, leaf_codes, codes), edge & ~mask | compute_edge_mask(mask)
    return pixels, codes, edge


def _generate_lab_background(rng: Generator) -> Array:
    """Simulate paper, cloth or a scanner's lid, with labels, rulers, coins and colour targets."""
    white = np.full((3, 3, 3), 255, np.uint8)
    shades = generate_plain_background(rng) if rng.random() < 0.75 else white
    if rng.random() < 0.15:
        shades = (shades * rng.uniform([0.1, 0.1, 0.5], [1, 0.5, 1])).astype(np.uint8)
    canvas = ImageDraw.Draw(image := PIL.Image.fromarray(resize_pixels(shades, (SIDE, SIDE))))
    for _ in range(rng.choice([0, 0, 1, 2, 4])):
        (x, y), (width, height) = rng.integers(-20, SIDE, 2), rng.integers(8, 110, 2)
        tint = rng.uniform(0.3, 1, 3) if rng.random() < 0.4 else np.ones(3)
        colour = tuple((rng.integers(256) * tint).astype(int).tolist())
        if rng.random() < 0.3:
            canvas.ellipse((x, y, x + width, y + width), colour)
            continue
        canvas.rectangle((x, y, x + width, y + height), colour)
        if rng.random() < 0.5:
            canvas.text((x + 3, y + 3), f"|'''|'''|\nP{rng.integers(999)}", "black")
    return np.asarray(image, np.float32)


def _blur_mask(mask: Array, sigma: float) -> Array:
    """Return an opacity map (height, width, 1) from 0 to 1."""
    blurred = apply_gaussian_blur(mask.astype(np.uint8) * 255, sigma)
    return blurred.astype(np.float32)[..., None] / 255


def _generate_noise(x_scale: float, y_scale: float, rng: Generator) -> Array:
    """Return smooth noise with a standard deviation near 1 and the given scales in pixels."""
    shape = (math.ceil(SIDE / y_scale) + 1, math.ceil(SIDE / x_scale) + 1)
    image = PIL.Image.fromarray(rng.standard_normal(shape, np.float32))
    return np.asarray(image.resize((SIDE, SIDE), PIL.Image.Resampling.BICUBIC))


def _add_lesions(
    pixels: Array, codes: Array, data: SegmentationData, rng: Generator
) -> tuple[Array, Array]:
    """Paste another leaf's lesions, or paint some: from specks and streaks to half the leaf."""
    if not (leaf := get_leaf_mask(codes)).any():
        return pixels, codes
    if data.annotated and rng.random() < 0.35:
        source = _choose_item(data.annotated, rng)
        source_pixels, source_codes = _crop_randomly(source, rng.uniform(0.6, 1.8), rng)
        lesion = (source_codes == MASK_LESION) & leaf
        pixels = pixels + _blur_mask(lesion, 0.8) * (source_pixels - pixels)
        return pixels, np.where(lesion, MASK_LESION, codes)
    size = math.exp(rng.uniform(1.6, 4.8))
    aspect = rng.uniform(2, 6) if rng.random() < 0.15 else 1
    noise = _generate_noise(size / aspect, size * aspect, rng) + 0.5 * _generate_noise(90, 90, rng)
    noise += 0.22 * _generate_noise(size / 3, size / 3, rng) + 0.05 * _generate_noise(3, 3, rng)
    depth = (noise - rng.uniform(2.3 - size / 60, 2.4 - size / 120)) * size  # > 0 in a lesion
    grey = pixels.mean(axis=2)
    shade = (grey / (grey[leaf].mean() + 1)).clip(0.3, 2) ** rng.uniform(0.3, 0.9)
    shade *= 1 + rng.uniform(0.03, 0.12) * (_generate_noise(2, 2, rng) + _generate_noise(9, 9, rng))
    centre, rim = np.array(_choose_item(LESION_COLOURS, rng)) + rng.normal(0, 8, (2, 3))
    exposure = rng.uniform(0.75, 1.15) * shade[..., None]
    for colour, inset in ((rim, 0), (centre, rng.uniform(0.5, 1 + size / 8))):
        opacity = ((depth - inset) / rng.uniform(1, 3 + size / 12) + 0.5).clip(0, 1) * leaf
        paint = colour.astype(np.float32) * exposure
        pixels = pixels + (rng.uniform(0.75, 1) * opacity)[..., None] * (paint - pixels)
    return pixels, np.where((depth > 0) & leaf, MASK_LESION, codes)


def _simulate_infrared(pixels: Array, codes: Array, rng: Generator) -> Array:
    """Make healthy tissue bright and uniform, and lesions and the background darker."""
    leaf, grey = get_leaf_mask(codes), pixels[..., 1:2] + 4
    if not leaf.any():
        return np.dstack([grey] * 3)
    lesion = _blur_mask(codes == MASK_LESION, 1)
    tissue = (grey / np.median(grey[leaf])) ** (rng.uniform(0.2, 0.6) * (1 - 0.6 * lesion))
    tissue *= rng.uniform(130, 230) * (1 - rng.uniform(0.25, 0.7) * lesion)
    background = grey * rng.uniform(0.03, 0.4)
    grey = background + _blur_mask(leaf, 0.7) * (tissue - background)
    return np.dstack([grey + rng.uniform(0, 4) * _generate_noise(1, 1, rng)[..., None]] * 3)
