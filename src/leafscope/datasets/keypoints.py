"""Scale-space keypoints with DCT descriptors, for matching cropped, rotated or mirrored images.

Positions are complex numbers, x + iy, in units of the square root of the image's area.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from leafscope.core.types import Array

DETECTION_SIDE = 160
"""Keypoints are detected at the area of a square with this side, in pixels."""

MAX_KEYPOINTS = 96
DESCRIPTOR_NORM = 127

_SIGMAS = 1.5 * 2 ** (np.arange(10) / 3)
_MIN_CONTRAST = 1.0  # grey levels
_PATCH_OFFSETS = 1.1 * np.arange(-4, 5)
_PATCH_GRID = _PATCH_OFFSETS[None] + 1j * _PATCH_OFFSETS[:, None]
_PATCH_WINDOW = np.exp(-((abs(_PATCH_GRID) / 4.5) ** 2))
_DCT_SIZE = 7
# Most contrast is in the lowest frequencies, which would make all unweighted descriptors similar.
_FREQUENCY_WEIGHTS = np.hypot(*np.indices((_DCT_SIZE, _DCT_SIZE))) ** 1.5

MIRROR_SIGNS = np.repeat((-1) ** np.arange(_DCT_SIZE), _DCT_SIZE).astype(np.int8)
"""Mirrors a descriptor about its axis, by negating the odd frequencies across that axis."""


class Keypoints(NamedTuple):
    """The n keypoints of one image.

    Attributes:
        positions: (n,) complex.
        axes: (n,) complex; the magnitude is the scale and the angle is the orientation.
        descriptors: (n, 49) int8 with norm `DESCRIPTOR_NORM`, of the patch aligned with each axis.
    """

    positions: Array
    axes: Array
    descriptors: Array


def detect_keypoints(grey: Array) -> Keypoints:
    """Detect keypoints in `grey`: values from 0 to 255, about `DETECTION_SIDE` squared pixels."""
    blurred = [ndimage.gaussian_filter(grey.astype(np.float32), _SIGMAS[0])]
    for sigma in np.sqrt(np.diff(_SIGMAS**2)):
        blurred.append(ndimage.gaussian_filter(blurred[-1], sigma, truncate=3))
    scale_space = np.stack(blurred)
    levels, y, x = _find_extrema(scale_space)
    positions, scales = x + 1j * y, _SIGMAS[0] * 2 ** (levels / 3)

    def sample_patches(axes: Array) -> Array:
        points = positions[:, None, None] + axes[:, None, None] * _PATCH_GRID
        finer_levels = np.broadcast_to((levels - 2).clip(0)[:, None, None], points.shape)
        coordinates = [finer_levels, points.imag, points.real]
        patches = ndimage.map_coordinates(scale_space, coordinates, order=1, mode="nearest")
        means = np.average(patches.reshape(-1, _PATCH_GRID.size), 1, _PATCH_WINDOW.ravel())
        return np.asarray((patches - means[:, None, None]) * _PATCH_WINDOW)

    axes = scales * np.exp(1j * np.angle((sample_patches(scales) * _PATCH_GRID).sum(axis=(1, 2))))
    spectra = fft.dctn(sample_patches(axes), axes=(1, 2), norm="ortho")[:, :_DCT_SIZE, :_DCT_SIZE]
    descriptors = (spectra * _FREQUENCY_WEIGHTS).reshape(-1, _DCT_SIZE**2)
    descriptors *= DESCRIPTOR_NORM / np.linalg.norm(descriptors, axis=1, keepdims=True).clip(1e-6)
    frames = (np.stack([positions + 0.5 + 0.5j, axes]) / math.sqrt(grey.size)).astype(np.complex64)
    return Keypoints(frames[0], frames[1], descriptors.round().astype(np.int8))


def make_mirror_invariant(descriptors: Array) -> Array:
    """Map each descriptor and its mirror image to the same one of the two."""
    return np.where(descriptors[:, [_DCT_SIZE + 1]] < 0, descriptors * MIRROR_SIGNS, descriptors)


def _find_extrema(scale_space: Array) -> Array:
    """Return the level, row and column (3, n) of the Hessian determinant's strongest extrema."""
    grey, centre = scale_space, scale_space[:, 1:-1, 1:-1]
    xx = grey[:, 1:-1, 2:] + grey[:, 1:-1, :-2] - 2 * centre
    yy = grey[:, 2:, 1:-1] + grey[:, :-2, 1:-1] - 2 * centre
    xy = (grey[:, 2:, 2:] + grey[:, :-2, :-2] - grey[:, 2:, :-2] - grey[:, :-2, 2:]) / 4
    response = abs(xx * yy - xy**2) * (_SIGMAS[:, None, None] ** 4).astype(np.float32)
    maxima = np.maximum(np.maximum(response[:-2], response[2:]), response[1:-1])
    maxima = np.maximum(np.maximum(maxima[:, :-2], maxima[:, 2:]), maxima[:, 1:-1])
    maxima = np.maximum(np.maximum(maxima[..., :-2], maxima[..., 2:]), maxima[..., 1:-1])
    peaks = np.argwhere(response[1:-1, 1:-1, 1:-1] >= np.maximum(maxima, _MIN_CONTRAST**2)) + 1
    margins = np.minimum(peaks[:, 1:], np.subtract(response.shape[1:], peaks[:, 1:])).min(axis=1)
    peaks = peaks[margins > 2 * _SIGMAS[peaks[:, 0]]]
    # Large scales rank higher, because they survive downscaling.
    order = np.argsort(-response[*peaks.T] * _SIGMAS[peaks[:, 0]], kind="stable")
    peaks = peaks[order[:MAX_KEYPOINTS]]
    subpixel_offsets = []
    for step in np.eye(3, dtype=int):
        before, peak, after = (response[*(peaks + sign * step).T] for sign in (-1, 0, 1))
        subpixel_offsets.append((after - before) / (2 * (2 * peak - before - after)).clip(1e-6))
    return np.asarray(peaks.T + np.array(subpixel_offsets) + [[0], [1], [1]])
