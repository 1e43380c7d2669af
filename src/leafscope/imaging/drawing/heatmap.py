"""Overlays an anomaly heat map on an image."""

import math

import numpy as np

from leafscope.core.types import Array, Image
from leafscope.imaging.geometry import resize_pixels, scale_size

# In standard deviations above healthy. The scale is fixed, so that a healthy leaf has no overlay.
_OPACITY_RAMP = (0.5, 3.0)
_COLOUR_STOPS = (0.5, 3.0, 6.0, 10.0)
# Lightness rises with the score, for colour-blind readers, and no colour resembles a leaf's.
_COLOURS = np.array([(120, 20, 170), (235, 30, 120), (255, 140, 40), (255, 245, 150)])
_BACKGROUND_BRIGHTNESS = 0.55  # of pixels that have no score


def overlay_heatmap(image: Image, scores: Array, pixel_count: int) -> Image:
    """Blend a grid of `scores`, NaN outside the leaf, into 8-bit RGB of about `pixel_count`."""
    size = scale_size(image.full_size, math.sqrt(pixel_count / math.prod(image.full_size)))
    clipped = np.nan_to_num(scores, nan=-1).clip(-1, 2 * _COLOUR_STOPS[-1])
    score_map = resize_pixels(clipped.astype(np.float32), size)
    leaf_map = resize_pixels((~np.isnan(scores)).astype(np.float32), size)
    colours = np.dstack([np.interp(score_map, _COLOUR_STOPS, channel) for channel in _COLOURS.T])
    opacity = np.interp(score_map, _OPACITY_RAMP, (0, 0.55))[..., None]
    brightness = np.interp(leaf_map, (0, 0.5), (_BACKGROUND_BRIGHTNESS, 1))[..., None]
    blended = resize_pixels(image.pixels, size) * brightness * (1 - opacity) + colours * opacity
    return Image(blended.round().astype(np.uint8), image.full_size)
