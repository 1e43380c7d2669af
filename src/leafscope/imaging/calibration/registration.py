"""Registers bands from separate lenses, by estimating a homography for each.

A leaf is dark in red and bright in near-infrared, so edge maps are matched instead of intensities.
Cross-correlation finds the translation, which is large at close range. Gauss-Newton iterations on
a coarse-to-fine pyramid then add rotation, scale and perspective.
"""

import math

import numpy as np
import PIL.Image
from scipy import fft, ndimage

from leafscope.core.errors import ImageError
from leafscope.core.types import Array, Image
from leafscope.imaging.bands.selection import find_band

_PYRAMID_SIDES = (160, 320, 640)  # longest side of each level, in pixels
_MAX_ITERATIONS = 50
_MAX_SHIFT_FRACTION = 0.3  # of the frame
# Of edge maps. Unrelated images of 500 x 500 pixels reach 0.06, and smaller images reach more.
_MIN_CORRELATION = 0.15
_MIN_DISPLACEMENT = 0.5  # pixels
_DAMPING = 1e-4


def select_reference_band(image: Image) -> int:
    """Prefer green: it shares the most edges with other bands, and its lens is usually central."""
    green = find_band(image, "green")
    return len(image.bands) // 2 if green is None else green


def estimate_homographies(image: Image) -> list[Array | None]:
    """Return for each band a 3 x 3 warp from the reference band's frame; None if it needs none.

    The warps act on coordinates relative to the image centre, in units of the longest side.
    """
    reference_index = select_reference_band(image)
    fixed = _build_edge_pyramid(image.pixels[..., reference_index])
    jacobians = [_compute_jacobian(edges) for edges in fixed]
    min_correlation = min(max(_MIN_CORRELATION, 40 / math.sqrt(fixed[-1].size)), 0.6)
    warps: list[Array | None] = [None] * len(image.bands)
    for index, name in enumerate(image.bands):
        if index == reference_index:
            continue
        moving = _build_edge_pyramid(image.pixels[..., index])
        warp = _estimate_translation(fixed[0], moving[0])
        for fixed_edges, moving_edges, jacobian in zip(fixed, moving, jacobians, strict=True):
            warp = _refine_warp(fixed_edges, moving_edges, jacobian, warp)
        correlation = _compute_correlation(fixed[-1], moving[-1], warp)
        initial_correlation = _compute_correlation(fixed[-1], moving[-1], np.eye(3))
        if max(correlation, initial_correlation) < min_correlation:
            raise ImageError(
                f"cannot align {name} with {image.bands[reference_index]}: they share too few "
                "edges. If the bands are already registered, use --no-align"
            )
        # Resampling blurs, so a band that would barely improve is not warped.
        displacement = _compute_displacement(fixed[-1], warp) * max(image.pixels.shape[:2])
        if correlation > 1.01 * initial_correlation and displacement > _MIN_DISPLACEMENT:
            warps[index] = warp
    return warps


def apply_homographies(pixels: Array, warps: list[Array | None]) -> Array:
    """Return float32 bands in the reference band's frame, all 0 where any band has no coverage."""
    aligned = pixels.astype(np.float32)
    for index, warp in enumerate(warps):
        if warp is not None:
            aligned[..., index] = _warp_band(aligned[..., index], warp)
    aligned[np.isnan(aligned).any(axis=2)] = 0
    return aligned


def _build_edge_pyramid(band: Array) -> list[Array]:
    # The square roots reduce the contrast between shade and sunlight, and weak and strong edges.
    pil_image = PIL.Image.fromarray(np.sqrt(band.clip(0), dtype=np.float32))
    pyramid = []
    for side in sorted({min(side, max(pil_image.size)) for side in _PYRAMID_SIDES}):
        width, height = (max(round(n * side / max(pil_image.size)), 2) for n in pil_image.size)
        level = np.asarray(pil_image.resize((width, height), PIL.Image.Resampling.BILINEAR))
        edges = np.sqrt(ndimage.gaussian_gradient_magnitude(level, 1.2))
        pyramid.append(edges - ndimage.uniform_filter(edges, 25))
    return pyramid


def _create_coordinates(band: Array) -> tuple[Array, Array]:
    height, width = band.shape
    y, x = np.indices(band.shape, np.float32) + 0.5
    return (x - width / 2) / max(band.shape), (y - height / 2) / max(band.shape)


def _compute_displacement(edges: Array, warp: Array) -> float:
    """Return the mean displacement, weighted by edge strength so that flat regions are ignored."""
    x, y = _create_coordinates(edges)
    warped_x, warped_y, divisor = np.tensordot(warp, [x, y, np.ones_like(x)], 1)
    distance = np.hypot(warped_x / divisor - x, warped_y / divisor - y)
    return float(np.average(distance, weights=edges**2 + 1e-12))


def _compute_jacobian(edges: Array) -> Array:
    """Return the derivatives (8, pixels) of `edges` by the parameters of a homography."""
    x, y = _create_coordinates(edges)
    dy, dx = (max(edges.shape) * gradient for gradient in np.gradient(edges))
    radial = -(dx * x + dy * y)
    return np.stack([dx * x, dx * y, dx, dy * x, dy * y, dy, radial * x, radial * y]).reshape(8, -1)


def _estimate_translation(fixed: Array, moving: Array) -> Array:
    shape = [fft.next_fast_len(math.ceil(n * (1 + _MAX_SHIFT_FRACTION))) for n in fixed.shape]
    correlation = fft.irfft2(fft.rfft2(moving, shape) * fft.rfft2(fixed, shape).conj(), shape)
    max_shifts = (int(n * _MAX_SHIFT_FRACTION) for n in fixed.shape)
    y_shifts, x_shifts = (np.arange(-limit, limit + 1) for limit in max_shifts)
    window = correlation[np.ix_(y_shifts, x_shifts)]
    row, column = np.unravel_index(window.argmax(), window.shape)
    warp = np.eye(3)
    warp[:2, 2] = np.array([x_shifts[column], y_shifts[row]]) / max(fixed.shape)
    return warp


def _refine_warp(fixed: Array, moving: Array, jacobian: Array, warp: Array) -> Array:
    """Run inverse compositional iterations, which reuse the `jacobian` of the reference band."""
    hessian = (jacobian @ jacobian.T).astype(np.float64)
    # One round leaf does not constrain rotation; damping leaves such parameters unchanged.
    hessian += _DAMPING * np.trace(hessian) * np.eye(8)
    for _ in range(_MAX_ITERATIONS):
        warped = _warp_band(moving, warp).ravel()
        template = np.where(np.isnan(warped), 0, fixed.ravel())
        warped = np.nan_to_num(warped)
        if (dot_product := float(template @ warped)) <= 0:
            break
        error = warped * (float(template @ template) / dot_product) - template
        step = np.linalg.lstsq(hessian, jacobian @ error)[0]
        warp = warp @ np.linalg.pinv(np.eye(3) + np.append(step, 0).reshape(3, 3))
        if np.abs(step).max() * max(moving.shape) < 0.02:
            break
    return warp


def _compute_correlation(fixed: Array, moving: Array, warp: Array) -> float:
    warped = np.nan_to_num(_warp_band(moving, warp))
    norm = max(np.linalg.norm(fixed) * np.linalg.norm(warped), 1e-12)
    return float(np.vdot(fixed, warped) / norm)


def _warp_band(band: Array, warp: Array) -> Array:
    """Resample `band` through `warp`, with NaN outside its frame."""
    height, width = band.shape
    side = max(height, width)
    to_pixels = np.array([[side, 0, width / 2], [0, side, height / 2], [0, 0, 1]])
    matrix = to_pixels @ warp @ np.linalg.inv(to_pixels)
    coefficients = (matrix / matrix[2, 2]).ravel()[:8].tolist()
    method, resampling = PIL.Image.Transform.PERSPECTIVE, PIL.Image.Resampling.BILINEAR
    warped = PIL.Image.fromarray(band).transform(
        (width, height), method, coefficients, resampling, fillcolor=math.nan
    )
    return np.asarray(warped)
