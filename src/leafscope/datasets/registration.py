"""Affine registration of two images, to confirm that they are near-duplicates.

A transform is a 3 x 3 affine matrix between normalised coordinates: fractions of each image's
width and height.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from leafscope.core.types import Array
from leafscope.datasets.keypoints import DESCRIPTOR_NORM, MIRROR_SIGNS, Keypoints

COMPARISON_SIDE = 96
"""Images are compared at the area of a square with this side, in pixels."""

_MIN_DESCRIPTOR_SIMILARITY = 0.75
_MIN_INLIERS = 4
_MAX_ANISOTROPY = 1.5
_MIN_OVERLAP_FRACTION = 0.4  # of the image that the overlap covers more of
_MIN_OVERLAP_PIXELS = 24 * 24
# Different leaves of one shape on one background reach about 0.65.
_MIN_DETAIL_CORRELATION = 0.7
_MIN_CENTRAL_CORRELATION = 0.5
_MAX_LOCAL_DIFFERENCE = 32  # grey levels


class RegistrationFeatures(NamedTuple):
    """An image's keypoints, and its uint8 `grey` pixels at about `COMPARISON_SIDE` squared."""

    grey: Array
    keypoints: Keypoints


class ImageMatch(NamedTuple):
    """A confirmed transform. `retouched` means that a region differs, as under a watermark.

    That region could also be a lesion or another leaf, so such a match is weaker evidence.
    """

    transform: Array
    retouched: bool = False


def match_images(first: RegistrationFeatures, second: RegistrationFeatures) -> ImageMatch | None:
    """Return the match from `first` to `second` if one is a copy or a crop of the other."""
    if (affine := _estimate_affine(first.keypoints, second.keypoints)) is None:
        return None
    transform = np.linalg.inv(_get_unit_scale(second.grey)) @ affine @ _get_unit_scale(first.grey)
    # Compare in the image that has the lower resolution in the overlap.
    if abs(np.linalg.det(transform)) >= 1:
        difference = _compare_pixels(first.grey, second.grey, transform)
    else:
        difference = _compare_pixels(second.grey, first.grey, np.linalg.inv(transform))
    return None if difference is None else ImageMatch(transform, difference > _MAX_LOCAL_DIFFERENCE)


def _get_unit_scale(grey: Array) -> Array:
    """Return the matrix from normalised coordinates to the units of `Keypoints`."""
    return np.diag([*np.divide(grey.shape[::-1], math.sqrt(grey.size)), 1])


def _estimate_affine(first: Keypoints, second: Keypoints) -> Array | None:
    """Fit an affine matrix by consensus, or return None if too few keypoint matches agree.

    Each match proposes a similarity transform, and the one with the most inliers is refined.
    """
    targets = np.concatenate([second.descriptors, second.descriptors * MIRROR_SIGNS], dtype="f4")
    similarity = first.descriptors.astype(np.float32) @ targets.T / DESCRIPTOR_NORM**2
    rows = np.flatnonzero(similarity.max(axis=1) >= _MIN_DESCRIPTOR_SIMILARITY)
    if len(rows) < _MIN_INLIERS:
        return None
    mirrored, columns = np.divmod(similarity[rows].argmax(axis=1), len(second.descriptors))
    source, target = first.positions[rows], second.positions[columns]
    reflected = np.where(mirrored, source.conj(), source)
    # Each complex factor is a rotation and a scale.
    factors = second.axes[columns] / np.where(mirrored, first.axes[rows].conj(), first.axes[rows])
    offsets = factors[:, None] * (reflected - reflected[:, None])
    votes = (
        (mirrored == mirrored[:, None])
        & (abs(factors / factors[:, None] - 1) < 0.35)
        & (abs(target - target[:, None] - offsets) < 0.02 + 0.2 * abs(offsets))
    )
    inliers = votes[votes.sum(axis=1).argmax()]
    points = np.stack([source.real, source.imag, np.ones(len(source))], axis=1)
    for tolerance in (0.04, 0.02, 0.01, 0.01):
        if inliers.sum() < _MIN_INLIERS:
            return None
        solution = np.linalg.lstsq(points[inliers], target[inliers])[0]
        inliers = abs(points @ solution - target) < tolerance
    matrix = np.stack([solution.real, solution.imag, [0, 0, 1]])
    max_scale, min_scale = np.linalg.svdvals(matrix[:2, :2])
    return matrix if max_scale < _MAX_ANISOTROPY * min_scale else None


def _compare_pixels(coarse: Array, fine: Array, transform: Array) -> float | None:
    """Return the largest local difference in grey levels, or None if the images do not match."""
    y, x = (np.indices(coarse.shape) + 0.5) / np.reshape(coarse.shape, (2, 1, 1))
    coordinates = np.tensordot(transform[[1, 0]], [x, y, np.ones_like(x)], 1)
    overlap = ((coordinates >= 0) & (coordinates <= 1)).all(axis=0)
    area_scale = abs(np.linalg.det(transform))
    # Near the border of the overlap, the filters cover different content in the two images.
    interior = ndimage.binary_erosion(overlap, iterations=3)
    if overlap.mean() * area_scale < _MIN_OVERLAP_FRACTION or interior.sum() < _MIN_OVERLAP_PIXELS:
        return None
    blurred = ndimage.gaussian_filter(fine.astype(np.float32), 0.8 * math.sqrt(area_scale))
    pixel_coordinates = coordinates * np.reshape(fine.shape, (2, 1, 1)) - 0.5
    warped = ndimage.map_coordinates(blurred, pixel_coordinates, order=1, mode="nearest")
    reference = ndimage.gaussian_filter(coarse.astype(np.float32), 0.8)
    # A ruler or a stock agency's banner is identical in many photos, so the centre must match too.
    centre = interior.copy()
    for axis in (x, y):
        centre &= abs(axis - axis[interior].mean()) < axis[interior].std()
    for mask, threshold in (interior, _MIN_DETAIL_CORRELATION), (centre, _MIN_CENTRAL_CORRELATION):
        if _extract_detail(reference, mask) @ _extract_detail(warped, mask) < threshold:
            return None
    gain, offset = np.polyfit(warped[interior], reference[interior], 1)
    residual = (gain * warped + offset - reference) * interior
    return float(abs(ndimage.uniform_filter(residual, 3)).max())


def _extract_detail(grey: Array, mask: Array) -> Array:
    """Return the Laplacian under `mask` as a unit vector, with strong edges compressed."""
    detail = ndimage.laplace(grey)[mask]
    detail = detail / np.sqrt(abs(detail) + 2)
    return np.asarray(detail / max(np.linalg.norm(detail), 1e-6))
