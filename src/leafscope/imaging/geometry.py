"""Box and grid arithmetic, and resizing. Boxes are (n, 4) arrays of x0, y0, x1, y1."""

import math

import numpy as np
import PIL.Image

from leafscope.core.types import Array, Size


def compute_areas(xyxy: Array) -> Array:
    """Return the area of each box; an inverted box has area 0."""
    return np.asarray((xyxy[:, 2:] - xyxy[:, :2]).clip(0).prod(axis=1))


def compute_intersections(first: Array, second: Array) -> Array:
    """Return the intersection area of every pair of boxes, (len(first), len(second))."""
    top_left = np.maximum(first[:, None, :2], second[None, :, :2])
    bottom_right = np.minimum(first[:, None, 2:], second[None, :, 2:])
    return np.asarray((bottom_right - top_left).clip(0).prod(axis=2))


def compute_iou(first: Array, second: Array) -> Array:
    """Return the intersection over union of every pair of boxes, (len(first), len(second))."""
    intersections = compute_intersections(first, second)
    unions = compute_areas(first)[:, None] + compute_areas(second) - intersections
    return np.asarray(intersections / np.maximum(unions, 1e-9))


def rescale_boxes(xyxy: Array, old_size: Size, new_size: Size) -> Array:
    """Convert boxes from the pixels of an image of `old_size` to those of one of `new_size`."""
    return np.asarray(xyxy * np.tile(np.divide(new_size, old_size), 2), np.float32)


def clip_boxes(xyxy: Array, size: Size) -> Array:
    """Clip boxes to an image of `size`."""
    return xyxy.clip(0, np.tile(size, 2)).astype(np.float32)


def create_frame_box(size: Size) -> Array:
    """Return one box, (1, 4), that covers an image of `size`."""
    return np.array([[0, 0, *size]], np.float32)


def create_cell_boxes(grid: Size) -> Array:
    """Return a box for each cell of `grid` in row-major order, in units of cells."""
    y, x = np.indices(grid[::-1]).reshape(2, -1)
    return np.stack([x, y, x + 1, y + 1], axis=1)


def compute_instance_boxes(label_map: Array, window: Array) -> Array:
    """Return the bounding boxes (n, 4) of instances 1 to n of a `label_map` that spans `window`."""
    from scipy import ndimage

    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(label_map)]
    cell_size = np.tile((window[2:] - window[:2]) / label_map.shape[::-1], 2)
    return np.asarray(np.reshape(boxes, (-1, 4)) * cell_size + np.tile(window[:2], 2))


def compute_reduction_factor(size: Size, min_pixels: int | None) -> int:
    """Return the largest integer divisor of both sides that leaves at least `min_pixels`."""
    return max(math.isqrt(math.prod(size) // min_pixels), 1) if min_pixels else 1


def scale_size(size: Size, scale: float) -> Size:
    """Multiply `size` by `scale`, rounding to at least one pixel on each side."""
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resize_pixels(pixels: Array, size: Size) -> Array:
    """Resize 8-bit pixels, or one float32 band, with antialiased bicubic interpolation.

    Training and inference both use this function, so that their inputs agree.
    """
    return np.asarray(PIL.Image.fromarray(pixels).resize(size, PIL.Image.Resampling.BICUBIC))


def resize_by_area(values: Array, size: Size) -> Array:
    """Average (height, width) or (height, width, bands) over the cells of a grid of `size`."""
    if values.ndim == 3:
        return np.dstack([resize_by_area(band, size) for band in np.moveaxis(values, 2, 0)])
    pil_image = PIL.Image.fromarray(values.astype(np.float32))
    return np.asarray(pil_image.resize(size, PIL.Image.Resampling.BOX))


def crop_box(pixels: Array, box: Array) -> Array:
    """Return every pixel that `box`, (4,), overlaps; the crop has at least one pixel."""
    height, width = pixels.shape[:2]
    x0, y0 = np.floor(box[:2]).clip(0, (width - 1, height - 1)).astype(int)
    x1, y1 = np.ceil(box[2:]).astype(int)
    return pixels[y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)]
