"""Infers the bit depth of samples stored in a wider integer type, and converts them to 8 bits."""

import math

import numpy as np

from leafscope.core.types import Array

SENSOR_FULL_SCALES = (255, 1023, 4095, 16383)
_MAX_OUTLIER_FRACTION = 1e-4  # hot pixels
_MAX_BLACK_LEVEL_FRACTION = 0.1  # an offset that some programs add to every sample
_MAX_OVERLAY_FRACTION = 0.02  # scale bars and text, drawn at the data type's maximum


def infer_full_scale(pixels: Array, full_scale: float, hint: float | None = None) -> float:
    """Return the smallest of the 8-, 10-, 12- and 14-bit full scales that contains `pixels`.

    `full_scale` is the data type's, and is returned unchanged unless that is a wide integer type.
    `hint` is a full scale from a tag, which is used unless the values exceed it.
    """
    if pixels.dtype.kind == "f" or full_scale not in (32767, 65535):
        return full_scale
    white_count = np.count_nonzero(pixels == full_scale)
    overlay_count = white_count if white_count <= _MAX_OVERLAY_FRACTION * pixels.size else 0
    for candidate in (*([hint] if hint else []), *SENSOR_FULL_SCALES):
        limit = int(candidate * (1 + _MAX_BLACK_LEVEL_FRACTION))
        outlier_count = np.count_nonzero(pixels > limit) - overlay_count
        if outlier_count <= _MAX_OUTLIER_FRACTION * pixels.size:
            # If 8-bit values were scaled to 16 bits, the image is dark and its depth is correct.
            is_upscaled = not (pixels % 257).any() or not (pixels % 256).any()
            return full_scale if is_upscaled else float(candidate)
    return full_scale


def scale_to_uint8(pixels: Array, full_scale: float) -> Array:
    """Map unsigned `pixels` of up to 16 bits from 0..`full_scale` to 0..255."""
    if full_scale == 256**pixels.itemsize - 1:
        return (pixels >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
    lookup_table = (np.arange(65536) * (255 / full_scale)).round().clip(0, 255).astype(np.uint8)
    return np.asarray(lookup_table[pixels])


def convert_to_uint8(pixels: Array, hint: float | None = None) -> Array:
    """Convert uint16 (height, width) or (height, width, channels); channel 2 or 4 is alpha."""
    has_alpha = pixels.ndim == 3 and pixels.shape[2] in (2, 4)
    parts = [pixels[..., :-1], pixels[..., -1:]] if has_alpha else [pixels]
    scaled = [scale_to_uint8(part, infer_full_scale(part, 65535, hint)) for part in parts]
    return np.concatenate(scaled, axis=-1)


def quantise_to_uint8(values: Array) -> Array:
    """Map floats from 0..1 to 0..255, clipping values outside that range."""
    return np.asarray((values.clip(0, 1) * 255).round(), np.uint8)


def tone_map_to_uint8(pixels: Array) -> Array:
    """Stretch values of any range to uint8, with one curve for all bands to keep their balance."""
    sample = pixels[:: max(len(pixels) // 256, 1)]
    sample = sample[sample > 0]
    if not sample.size:
        return np.zeros(pixels.shape, np.uint8)
    median, white_level = np.quantile(sample, [0.5, 0.998])
    # Linear data needs up to a display's gamma of 2.2; gamma-encoded data needs no correction.
    exponent = np.clip(math.log(0.4) / math.log(min(median / white_level, 0.9)), 1 / 2.2, 1)
    normalised = (pixels.astype(np.float32) / np.float32(white_level)).clip(0, 1)
    return np.asarray((normalised ** np.float32(exponent) * 255).round(), np.uint8)
