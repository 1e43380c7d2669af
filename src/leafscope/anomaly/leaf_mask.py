"""Segments the main leaves of an image on the encoder's grid."""

import numpy as np
from scipy import ndimage

from leafscope.core.types import RGB, Array, Image
from leafscope.imaging.geometry import resize_by_area

CORE_FRACTION = 0.85  # of the highest smoothed leaf probability
MIN_REGION_FRACTION = 0.2  # of the largest region's area
MIN_LEAF_PROBABILITY = 0.1  # for a cell inside the near-infrared mask


def compute_leaf_masks(image: Image, leaf_probability: Array) -> tuple[Array, Array]:
    """Return boolean masks (rows, columns) of the leaf cells, and of those without background."""
    smoothed = ndimage.gaussian_filter(leaf_probability, 1, mode="nearest")
    nir_mask = find_nir_mask(image)
    coverage = None if nir_mask is None else resize_by_area(nir_mask, smoothed.shape[::-1])
    if coverage is None:
        # Debris on the soil resembles lesions, so only large, confident regions count as leaf.
        regions, _ = ndimage.label(smoothed > max(0.5, CORE_FRACTION * smoothed.max()))
        areas = np.bincount(regions.ravel())
        areas[0] = 0
        core = (areas > MIN_REGION_FRACTION * areas.max())[regions]
    else:
        core = coverage > 0.4
        # Skin is also bright in near-infrared. The tissue head may exclude cells, provided that it
        # recognises the scene as a leaf overall.
        if core.any() and smoothed[core].mean() > 0.5:
            core &= smoothed > MIN_LEAF_PROBABILITY
    # Many diseases start at the margin, and a lesion may have a low leaf probability.
    margin = ndimage.binary_dilation(core) & (leaf_probability > 0.5)
    mask = ndimage.binary_fill_holes(core | margin)
    interior = ndimage.binary_erosion(mask, np.ones((3, 3)), border_value=1)
    return mask, interior if coverage is None else interior & (coverage > 0.999)


def find_nir_mask(image: Image) -> Array | None:
    """Return the per-pixel leaf mask from the near-infrared band, or None if there is none."""
    if image.bands == RGB:
        return None
    from leafscope.imaging.segmentation.nir_mask import segment_leaves_by_nir  # slow to import

    return segment_leaves_by_nir(image)
