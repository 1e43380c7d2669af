"""Pasting of leaves on a field photo, at the size and brightness of the photo's own leaves."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from leafscope.core.types import Array, Boxes
from leafscope.imaging import geometry
from leafscope.training.augmentation import TrainingView

MAX_LEAVES = 5
MAX_ZOOM = 3.0  # a leaf that is enlarged further is too blurred
MIN_LEAF_SIDE = 24  # pixels
MIN_VISIBLE_FRACTION = 0.55
BRIGHTNESS_MATCHING = 0.7  # exponent of the gain that would match the background's brightness
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True, eq=False)
class ComposedScene:
    """`instance_map` (height, width) is k + 1 where the leaf in box k is visible, and else 0."""

    pixels: Array
    boxes: Boxes
    instance_map: Array


def compose_scene(
    background: TrainingView, sample_leaf: Callable[[], tuple[Image.Image, str]], rng: Generator
) -> ComposedScene:
    """Paste RGBA leaves with labels from `sample_leaf`. The background's own leaves get no box."""
    canvas = Image.fromarray(background.pixels)
    instance_map = np.zeros(background.pixels.shape[:2], np.uint8)
    areas: list[int] = []
    labels: list[str] = []
    for box in _select_target_boxes(background, rng):
        leaf, label = sample_leaf()
        leaf = _match_lighting(_transform_leaf(leaf, box, rng), background.pixels, box, rng)
        margin, centred = np.subtract(canvas.size, leaf.size), (box[:2] + box[2:] - leaf.size) / 2
        x, y = centred.clip(np.minimum(margin, 0), np.maximum(margin, 0)).astype(int).tolist()
        alpha = Image.new("L", canvas.size)
        alpha.paste(leaf.getchannel("A"), (x, y))
        is_covered = np.asarray(alpha) > 127
        visible_areas = np.bincount(instance_map[~is_covered], minlength=len(areas) + 1)[1:]
        if not is_covered.any() or (visible_areas < MIN_VISIBLE_FRACTION * np.array(areas)).any():
            continue
        _draw_shadow(canvas, alpha, max(leaf.size) / 30, rng)
        canvas.paste(leaf, (x, y), leaf)
        areas.append(int(is_covered.sum()))
        labels.append(label)
        instance_map[is_covered] = len(labels)
    xyxy = [Image.fromarray(instance_map == index + 1).getbbox() for index in range(len(labels))]
    return ComposedScene(np.asarray(canvas), Boxes(np.array(xyxy), tuple(labels)), instance_map)


def _select_target_boxes(background: TrainingView, rng: Generator) -> Array:
    """Return the background's largest boxes in ascending size, or random ones if it has none."""
    if not len(xyxy := background.boxes.xyxy):
        sides = rng.uniform(0.3, 0.7, (rng.integers(1, 4), 1)) * min(background.size)
        corners = rng.random((len(sides), 2)) * (background.size - sides)
        xyxy = np.hstack([corners, corners + sides])
    return np.asarray(xyxy[np.argsort(geometry.compute_areas(xyxy))[-MAX_LEAVES:]])


def _transform_leaf(leaf: Image.Image, box: Array, rng: Generator) -> Image.Image:
    """Mirror, rotate and slightly stretch `leaf` at random, and scale it to the area of `box`."""
    if rng.random() < 0.5:
        leaf = leaf.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    leaf = leaf.rotate(rng.uniform(0, 360), Image.Resampling.BICUBIC, expand=True)
    leaf = leaf.crop(leaf.getbbox())
    side = max(float((box[2:] - box[:2]).prod()) ** 0.5, MIN_LEAF_SIDE) * rng.uniform(0.9, 1.15)
    zoom = min(side / np.prod(leaf.size) ** 0.5, MAX_ZOOM) * rng.uniform(0.88, 1.12, 2)
    width, height = np.maximum(zoom * leaf.size, 2).astype(int).tolist()
    return leaf.resize((width, height), Image.Resampling.BICUBIC)


def _match_lighting(leaf: Image.Image, scene: Array, box: Array, rng: Generator) -> Image.Image:
    """Approach the brightness in `box`, but the scene's tint only slightly: hue is a symptom."""
    rgba = np.asarray(leaf, np.float32)
    colours, alpha = rgba[..., :3], rgba[..., 3]
    leaf_luma = np.average(colours @ _LUMA_WEIGHTS, weights=alpha + 1e-6)
    box_luma = (geometry.crop_box(scene, box) @ _LUMA_WEIGHTS).mean()
    gain = np.clip((box_luma + 8) / (leaf_luma + 8), 0.5, 1.8) ** BRIGHTNESS_MATCHING
    white_point = np.quantile(scene[::8, ::8], 0.98, axis=(0, 1)) + 8
    tint = (white_point / white_point.mean()).clip(0.8, 1.2) ** 0.5
    y, x = np.ogrid[-1 : 1 : leaf.height * 1j, -1 : 1 : leaf.width * 1j]
    shading = 1 + rng.uniform(-0.15, 0.15) * x + rng.uniform(-0.15, 0.15) * y
    colours = (colours * shading[..., None] * gain * tint).clip(0, 255)
    return Image.fromarray(np.dstack([colours, alpha]).astype(np.uint8))


def _draw_shadow(canvas: Image.Image, alpha: Image.Image, radius: float, rng: Generator) -> None:
    opacity = rng.uniform(0.1, 0.45)
    shadow = alpha.filter(ImageFilter.BoxBlur(radius)).point(lambda level: level * opacity)
    canvas.paste("black", tuple(rng.uniform(-radius, radius, 2).astype(int).tolist()), shadow)
