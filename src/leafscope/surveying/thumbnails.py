"""Perceptual fingerprints, which distinguish a re-saved or rotated photo from a different one."""

import numpy as np
import PIL.Image

from leafscope.core.types import Array

_SHAPE = (16, 16, 3)  # part of the stored format
MIN_DECODED_PIXELS = 256 * 256
# In levels of 255. On four leaf data sets, JPEG quality 50, rotation and halving changed no value
# by more than 5, and any two photos differed by 37 or more. A false match loses a result.
_MAX_DIFFERENCE = 10


def compute_thumbnail(pixels: Array) -> bytes:
    """Return the values of a 16 x 16 thumbnail of uint8 RGB `pixels`."""
    return PIL.Image.fromarray(pixels).resize(_SHAPE[:2], PIL.Image.Resampling.BILINEAR).tobytes()


def is_same_image(first: bytes, second: bytes) -> bool:
    """Return whether two thumbnails match under some flip and rotation by right angles."""
    old, new = (np.frombuffer(data, np.uint8).reshape(_SHAPE) for data in (first, second))
    variants = np.array([np.rot90(flip, turns) for flip in (old, old[::-1]) for turns in range(4)])
    return bool(np.abs(variants.astype(int) - new).max(axis=(1, 2, 3)).min() <= _MAX_DIFFERENCE)
