"""Simulated lighting and focus problems. Pixels are uint8 sRGB (height, width, 3)."""

import io

import numpy as np
import PIL.Image
import PIL.ImageFilter
from numpy.typing import ArrayLike
from scipy.signal import fftconvolve

from leafscope.core.types import Array

GAMMA = 2.2


def apply_gains(pixels: Array, gains: ArrayLike, linear: bool = False) -> Array:
    """Multiply the channels by `gains`: the sRGB values, or with `linear` the intensities."""
    exponent = 1 / GAMMA if linear else 1
    return round_to_uint8(pixels * np.asarray(gains, np.float32) ** np.float32(exponent))


def blend_colour(pixels: Array, colour: ArrayLike, opacity: float) -> Array:
    """Overlay one RGB `colour`, as glare or a tinted film does."""
    overlay = opacity * np.asarray(colour, np.float32)
    return round_to_uint8(pixels * np.float32(1 - opacity) + overlay)


def apply_gaussian_blur(pixels: Array, sigma: float) -> Array:
    """Blur with a standard deviation of `sigma` pixels."""
    return np.asarray(PIL.Image.fromarray(pixels).filter(PIL.ImageFilter.GaussianBlur(sigma)))


def apply_defocus_blur(pixels: Array, radius: float) -> Array:
    """Convolve with a disc of `radius` pixels."""
    offsets = np.arange(-int(radius) - 1, int(radius) + 2)
    return _apply_kernel(pixels, (radius + 0.5 - np.hypot(offsets[:, None], offsets)).clip(0, 1))


def apply_motion_blur(pixels: Array, length: float, angle: float) -> Array:
    """Convolve with a line of `length` pixels at `angle` degrees."""
    offsets = np.arange(-int(length / 2) - 1, int(length / 2) + 2)
    rotated = (offsets + 1j * offsets[:, None]) * np.exp(-1j * np.radians(angle))
    along = (length / 2 + 0.5 - np.abs(rotated.real)).clip(0, 1)
    return _apply_kernel(pixels, along * (1 - np.abs(rotated.imag)).clip(0, 1))


def compress_jpeg(pixels: Array, quality: int) -> Array:
    """Encode as JPEG with a `quality` from 0 to 100, and decode again."""
    PIL.Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(PIL.Image.open(buffer))


def round_to_uint8(values: Array) -> Array:
    """Round to the nearest integer and clip to the range of uint8."""
    return np.asarray((values + np.float32(0.5)).clip(0, 255), np.uint8)


def _apply_kernel(pixels: Array, kernel: Array) -> Array:
    margin = (len(kernel) // 2,) * 2
    padded = np.pad(pixels, (margin, margin, (0, 0)), "symmetric").astype(np.float32)
    weights = (kernel / kernel.sum()).astype(np.float32)[..., None]
    return round_to_uint8(fftconvolve(padded, weights, "valid", axes=(0, 1)))
