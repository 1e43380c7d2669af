"""Detects calibration targets and panels as uniform, compact regions with a closed boundary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import ndimage

from leafscope.core.errors import ImageError
from leafscope.core.types import Array, Image
from leafscope.imaging.calibration.correction import downsample_by_mean, fill_no_data
from leafscope.imaging.types import PixelBox

MAX_RESIDUAL = 0.06  # in reflectance, of any target from the line through all targets
_SEARCH_SIDE = 400  # longest side of the downsampled image that is searched
_MAX_RELATIVE_GRADIENT = 0.02  # change in brightness per pixel within a uniform region
_MIN_REGION_AREA = 30  # pixels of the downsampled image
_MIN_PANEL_FRACTION = 0.002  # of the frame
_MAX_CANDIDATES = 16


@dataclass(frozen=True, eq=False)
class _UniformRegion:
    """An inscribed `box` in full-size pixels, the fraction of the frame, and the band medians."""

    box: PixelBox
    fraction: float
    values: Array


def find_panel(image: Image) -> PixelBox:
    """Return a box in the largest bright uniform region; MicaSense's QR code is not uniform."""
    regions = [region for region in _find_regions(image) if region.fraction >= _MIN_PANEL_FRACTION]
    frame_median = np.median(_subsample_bands(image))
    candidates = [region for region in regions if region.values.mean() > frame_median]
    if not candidates:
        raise ImageError("found no uniform, bright panel; give its position with --panel-box")
    return max(candidates, key=lambda region: region.fraction * region.values.mean() ** 2).box


def find_targets(image: Image, reflectances: Sequence[float]) -> list[PixelBox]:
    """Return a box for each of three or more `reflectances`: the regions that fit them best."""
    regions = sorted(_find_regions(image), key=lambda region: -region.fraction)[:_MAX_CANDIDATES]
    regions.sort(key=lambda region: region.values.mean())
    expected = np.sort(reflectances)
    candidates = []
    for subset in combinations(regions, len(expected)):
        residual = compute_residual(np.stack([region.values for region in subset]), expected)
        if residual <= MAX_RESIDUAL:
            # In one band a leaf can resemble the grey target, but real targets have similar areas.
            area_spread = np.std([math.log(region.fraction) for region in subset])
            cost = residual + MAX_RESIDUAL * area_spread
            candidates.append((cost, [region.box for region in subset]))
    if not candidates:
        raise ImageError(
            f"found no {len(expected)} uniform regions that fit the reflectances "
            f"{', '.join(f'{value:g}' for value in expected)}; locate them with --target-box"
        )
    boxes = min(candidates)[1]
    return [boxes[rank] for rank in np.argsort(np.argsort(reflectances))]


def fit_empirical_line(values: Array, reflectances: Array) -> tuple[Array, Array]:
    """Return each band's dark value and gain, from `values` of (targets, bands).

    With one target the line passes through zero. A band whose slope is not positive has gain 0.
    """
    if len(reflectances) == 1:
        slope, dark = values[0] / reflectances[0], np.zeros(values.shape[1])
    else:
        slope, dark = np.polyfit(reflectances, values, 1)
    return dark, np.divide(1, slope, out=np.zeros(len(slope)), where=slope > 0)


def compute_residual(values: Array, reflectances: Array) -> float:
    """Return the largest reflectance error of any target, ignoring the noisiest 20% of bands."""
    dark, gain = fit_empirical_line(values, reflectances)
    errors = np.abs((values - dark) * gain - reflectances[:, None]).max(axis=0)
    return float(np.quantile(errors, 0.8, method="higher"))


def _subsample_bands(image: Image) -> Array:
    """Return at most 12 evenly spaced bands."""
    return fill_no_data(image.pixels[..., :: math.ceil(len(image.bands) / 12)], None).clip(0)


def _find_regions(image: Image) -> list[_UniformRegion]:
    factor = math.ceil(max(image.full_size) / _SEARCH_SIDE)
    pixels = downsample_by_mean(_subsample_bands(image), factor)
    grey = (pixels / np.maximum(pixels.mean(axis=(0, 1)), 1e-12)).mean(axis=2)
    gradient = ndimage.gaussian_gradient_magnitude(grey, 1)
    # In dark regions noise exceeds the relative threshold, so a noise floor applies too.
    is_uniform = gradient <= np.maximum(_MAX_RELATIVE_GRADIENT * grey, 3 * np.median(gradient))
    labels, _ = ndimage.label(ndimage.binary_opening(is_uniform))
    regions = []
    for label, window in enumerate(ndimage.find_objects(labels), 1):
        mask = ndimage.binary_fill_holes(labels[window] == label)
        area = np.count_nonzero(labels[window] == label)
        if area < _MIN_REGION_AREA or area < 0.9 * mask.sum() or not _is_compact(mask):
            continue
        distance = ndimage.distance_transform_cdt(np.pad(mask, 1))[1:-1, 1:-1]
        centres = np.argwhere(distance == distance.max())
        row, column = centres[len(centres) // 2] + [window[0].start, window[1].start]
        radius = int(0.7 * distance.max())
        x0, y0, x1, y1 = column - radius, row - radius, column + radius + 1, row + radius + 1
        box = (int(x0 * factor), int(y0 * factor), int(x1 * factor), int(y1 * factor))
        medians = np.median(pixels[y0:y1, x0:x1], axis=(0, 1))
        regions.append(_UniformRegion(box, area / grey.size, medians))
    return regions


def _is_compact(mask: Array) -> bool:
    """Return whether `mask` is a disc or a rectangle at any angle, and not a strip or irregular."""
    minor, major = np.linalg.eigvalsh(np.cov(np.nonzero(mask)))
    return bool(major < 9 * minor and mask.sum() > 0.9 * 4 * math.pi * math.sqrt(minor * major))
