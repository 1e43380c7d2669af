"""Segments leaves in the near-infrared band, in which they are bright whatever their colour."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from leafscope.core.types import Array, Image
from leafscope.imaging.bands.selection import find_band

_MIN_CONTRAST = 1.8  # ratio of leaf to background
_MIN_SEPARATION = 0.75  # between-class fraction of the variance; a bisected Gaussian has 0.64
_MAX_BRIGHT_BORDER_FRACTION = 0.5  # Above this, the bright class is the background.
_MIN_LEAF_FRACTION = 0.002  # of the frame
_MIN_RELATIVE_AREA = 0.02  # of the largest leaf
_MIN_LEAF_RATIO = 1.5  # of near-infrared to visible; 1 for a grey target and 8 for a green leaf
_MIN_TARGET_FILL = 0.93  # of the bounding rectangle or circle


@dataclass(frozen=True, eq=False)
class _BrightRegion:
    """A connected component with its holes filled; `mask` covers `window` of the frame."""

    window: tuple[slice, slice]
    mask: Array
    area: int

    def compute_median(self, band: Array) -> float:
        return float(np.median(band[self.window][self.mask]))


def segment_leaves_by_nir(image: Image) -> Array | None:
    """Return a boolean mask (height, width) that includes lesions and excludes calibration targets.

    Returns None if there is no near-infrared band, or no leaf contrasts with a dark background.
    """
    if (nir_index := find_band(image, "nir")) is None:
        return None
    band = image.pixels[..., nir_index]
    nir = ndimage.uniform_filter(band.astype(np.float32).clip(0), 3)
    # Exclude margins without data, unless so many pixels are 0 that they are the background.
    is_valid = ndimage.binary_erosion(band > 0, np.ones((3, 3)), border_value=1)
    is_valid |= is_valid.mean() < 0.7
    regions = _find_bright_regions(nir, is_valid)
    leaves = _exclude_targets(regions, image, nir)
    if targets := [region for region in regions if region not in leaves]:
        # A white target raises the threshold, possibly above a dim leaf, so repeat without it.
        is_valid &= ~ndimage.maximum_filter(_rasterise_regions(targets, nir), 7)
        leaves = _exclude_targets(_find_bright_regions(nir, is_valid), image, nir) or leaves
    if not leaves and len(regions) == len(image.bands) == 1:
        leaves = regions  # One band cannot distinguish a square leaf sample from a panel.
    if not leaves:
        return None
    min_area = _MIN_RELATIVE_AREA * max(leaf.area for leaf in leaves)
    return _rasterise_regions([leaf for leaf in leaves if leaf.area >= min_area], nir)


def _rasterise_regions(regions: list[_BrightRegion], frame: Array) -> Array:
    mask = np.zeros(frame.shape, bool)
    for region in regions:
        mask[region.window] |= region.mask
    return mask


def _compute_otsu_threshold(values: Array) -> float | None:
    """Return Otsu's threshold, or None if the two classes are not clearly separated.

    The histogram is of square roots, so that the threshold falls below the leaf rather than between
    the leaf and a white target.
    """
    counts, edges = np.histogram(np.sqrt(values), 256)
    levels = (edges[:-1] + edges[1:]) / 2
    fractions = counts / counts.sum()
    mean = fractions @ levels
    weight, moment = fractions.cumsum()[:-1], (fractions * levels).cumsum()[:-1]
    between_variance = (mean * weight - moment) ** 2 / np.maximum(weight * (1 - weight), 1e-12)
    threshold = edges[1 + between_variance.argmax()] ** 2
    dark, bright = values[values <= threshold], values[values > threshold]
    if not (dark.size and bright.size) or np.median(bright) < _MIN_CONTRAST * np.median(dark):
        return None
    total_variance = fractions @ (levels - mean) ** 2
    return None if between_variance.max() < _MIN_SEPARATION * total_variance else float(threshold)


def _find_bright_regions(nir: Array, is_valid: Array) -> list[_BrightRegion]:
    threshold = _compute_otsu_threshold(nir[is_valid]) if is_valid.any() else None
    if threshold is None:
        return []
    is_bright = is_valid & (nir > threshold)
    if is_bright[is_valid & ~ndimage.binary_erosion(is_valid)].mean() > _MAX_BRIGHT_BORDER_FRACTION:
        return []
    labels, _ = ndimage.label(is_bright)
    areas = np.bincount(labels.ravel())
    regions = []
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        if areas[label] >= max(_MIN_LEAF_FRACTION * is_bright.size, 9):
            mask = ndimage.binary_fill_holes(labels[window] == label)
            regions.append(_BrightRegion(window, mask, int(mask.sum())))
    return regions


def _exclude_targets(regions: list[_BrightRegion], image: Image, nir: Array) -> list[_BrightRegion]:
    """Drop grey rectangles and discs. A cut leaf sample may have those shapes, but is not grey."""
    shapes = [_classify_shape(region.mask) for region in regions]
    visible = [i for name in ("red", "blue", "green") if (i := find_band(image, name)) is not None]
    if visible:
        band = image.pixels[..., visible[0]]
        ratios = [r.compute_median(nir) / max(r.compute_median(band), 1e-9) for r in regions]
        # Uncalibrated bands differ in gain, so each ratio is also compared with the largest.
        max_ratio = max(ratios, default=0)
        thresholds = {"other": max_ratio / 6}
        return [
            region
            for region, shape, ratio in zip(regions, shapes, ratios, strict=True)
            if ratio > thresholds.get(shape, max(max_ratio / 2.5, _MIN_LEAF_RATIO))
        ]
    leaf_shape = "other" if "other" in shapes else "disc"
    return [region for region, shape in zip(regions, shapes, strict=True) if shape == leaf_shape]


def _classify_shape(mask: Array) -> str:
    """Return `rectangle`, `disc` or `other`, from the caliper widths of the convex hull."""
    outline = np.argwhere(mask & ~ndimage.binary_erosion(mask))
    vertices = outline[ConvexHull(outline, qhull_options="QJ").vertices]
    angles = np.radians(np.arange(0, 180))
    widths = np.ptp(vertices @ np.stack([np.cos(angles), np.sin(angles)]), axis=0) + 1
    if widths.max() > 4 * widths.min():
        return "other"  # An elongated region is a grass blade rather than a row of targets.
    if mask.sum() >= _MIN_TARGET_FILL * (widths[:90] * widths[90:]).min():
        return "rectangle"
    return "disc" if mask.sum() >= _MIN_TARGET_FILL * math.pi * (widths.max() / 2) ** 2 else "other"
