"""Segments one leaf on a plain background by colour.

The discriminating feature is yellowness: the mean of red and green (or green, if larger) minus
blue. It is high in leaves and lesions, and low in shadows and grey, white, black or blue surfaces.
"""

import numpy as np
import PIL.Image
from PIL import ImageFilter
from scipy import ndimage

from leafscope.core.types import Array
from leafscope.imaging.geometry import resize_pixels

ANALYSIS_SIDE = 128
BACKGROUND_MARGIN = 12  # by which a leaf's yellowness exceeds the background's
MIN_LEAF_YELLOWNESS = 14
MAX_BACKGROUND_YELLOWNESS = 30  # A yellower border means that the leaf fills the frame.
MIN_LEAF_FRACTION = 0.06


def segment_leaf_by_colour(pixels: Array) -> Array | None:
    """Return a uint8 mask (height, width) that is 255 on the largest leaf; None without a leaf."""
    thumbnail = resize_pixels(pixels, (ANALYSIS_SIDE, ANALYSIS_SIDE)).astype(np.float32)
    red, green, blue = np.moveaxis(thumbnail, 2, 0)
    yellowness = ndimage.gaussian_filter(np.maximum(green, (red + green) / 2) - blue, 0.8)
    border = float(np.median([yellowness[0], yellowness[-1], yellowness[:, 0], yellowness[:, -1]]))
    has_background = border < MAX_BACKGROUND_YELLOWNESS
    threshold = border + BACKGROUND_MARGIN if has_background else MIN_LEAF_YELLOWNESS
    closed = ndimage.minimum_filter(ndimage.maximum_filter(yellowness > threshold, 3), 3)
    labels, _ = ndimage.label(ndimage.binary_opening(ndimage.binary_fill_holes(closed)))
    areas = np.bincount(labels.ravel(), minlength=2)[1:]
    if areas.max() < MIN_LEAF_FRACTION * labels.size:
        return None
    soft_mask = ndimage.gaussian_filter((labels == areas.argmax() + 1) * 255.0, 0.6).round()
    return resize_pixels(soft_mask.astype(np.uint8), pixels.shape[1::-1])


def extract_leaf_rgba(pixels: Array, mask: Array) -> PIL.Image.Image:
    """Return RGBA with `mask` as alpha, eroded because edge pixels are mixed with background."""
    blurred = PIL.Image.fromarray(mask).filter(ImageFilter.BoxBlur(max(mask.shape) / 170))
    alpha = blurred.point(lambda level: max(0, 2 * level - 255))
    return PIL.Image.fromarray(np.dstack([pixels, np.asarray(alpha) if alpha.getbbox() else mask]))
