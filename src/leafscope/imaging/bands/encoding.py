"""Determines whether stored values are linear or sRGB-encoded, and inverts the sRGB curve."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from leafscope.core.types import RGB, Array
from leafscope.imaging.bands.stack import BandStack, Encoding


def is_untagged_colour(stack: BandStack) -> bool:
    """Return whether `stack` is 16-bit RGB that could be either sRGB or linear sensor counts."""
    image = stack.image
    is_measured = image.wavelengths or stack.separate_lenses or stack.scaling
    is_uint16 = image.pixels.dtype.kind == "u" and image.pixels.itemsize == 2
    return image.bands == RGB and is_uint16 and not (is_measured or stack.encoding)


def guess_encoding(stack: BandStack) -> Encoding:
    """Guess from the bit depth: photo editors use all 16 bits, whereas sensors write 10 to 14."""
    return "srgb" if stack.infer_full_scale(stack.image.pixels) == 65535 else "linear"


def set_encoding(stack: BandStack, encoding: Encoding, full_scale: float | None) -> BandStack:
    """Set the encoding and, for sRGB, the white level: `full_scale`, or else the inferred one."""
    if encoding == "srgb" and not stack.is_photo:
        white_level = full_scale or stack.infer_full_scale(stack.image.pixels)
        stack = stack.replace_image(full_scale=white_level)
    return replace(stack, encoding=encoding)


def linearise_srgb(stack: BandStack) -> Array:
    """Return linear float32 (height, width, bands) from 0 to 1, after applying the ICC profile."""
    values = (stack.image.pixels / np.float32(stack.image.full_scale)).astype(np.float32).clip(0, 1)
    if stack.icc_profile and values.shape[2] == 3:
        from imagecodecs import CmsError, cms_profile, cms_transform

        with suppress(CmsError):  # An invalid profile is ignored, as it is for 8-bit photos.
            contiguous, srgb = np.ascontiguousarray(values), cms_profile("srgb")
            values = cms_transform(
                contiguous, stack.icc_profile, srgb, colorspace="rgb", outcolorspace="rgb"
            ).clip(0, 1)
    power_segment = ((values + 0.055) / 1.055) ** 2.4
    return np.asarray(np.where(values <= 0.04045, values / 12.92, power_segment))
