"""Separation of the segmenter's leaf and edge logits into individual leaves."""

import numpy as np
from scipy import ndimage

from leafscope.core.types import Array

MIN_LEAF_FRACTION = 0.02  # of the largest component; a smaller one is debris
MIN_CORE_FRACTION = 0.12  # of its component's largest core; a smaller one is a lobe, fold or lesion
MIN_LEAF_PIXELS = 30


def label_instances(leaf_logits: Array, edge_logits: Array) -> Array:
    """Return an instance map (height, width): 0 for background, and an ID from 1 for each leaf.

    Touching leaves are split where edges divide their connected component into several cores.
    """
    components, _ = ndimage.label(leaf_logits > 0)
    instances = np.zeros(components.shape, np.int32)
    areas = np.bincount(components.ravel())
    min_area = max(MIN_LEAF_PIXELS, MIN_LEAF_FRACTION * areas[1:].max(initial=0))
    leaf_count = 0
    for component_id, slices in enumerate(ndimage.find_objects(components), 1):
        if areas[component_id] < min_area:
            continue
        mask = components[slices] == component_id
        cores, _ = ndimage.label(mask & (edge_logits[slices] < -0.5))
        core_areas = np.bincount(cores.ravel())[1:]
        kept = core_areas >= max(min_area, MIN_CORE_FRACTION * core_areas.max(initial=0))
        ids = fill_from_nearest(np.append(0, kept.cumsum() * kept)[cores]) if kept.sum() > 1 else 1
        instances[slices] += mask * (leaf_count + ids)
        leaf_count += max(1, int(kept.sum()))
    return instances


def fill_from_nearest(ids: Array) -> Array:
    """Return the instance map `ids` with every 0 replaced by the nearest non-zero ID."""
    indices = ndimage.distance_transform_edt(ids == 0, return_distances=False, return_indices=True)
    return np.asarray(ids[tuple(indices)])


def compute_edge_mask(leaf: Array) -> Array:
    """Return the target of the edge output: a band of 4 pixels along the boundary of `leaf`."""
    return np.asarray(ndimage.maximum_filter(leaf, 5) & ~ndimage.minimum_filter(leaf, 5))


def get_reading_order(xyxy: Array) -> list[int]:
    """Return the indices of `xyxy` row by row from the top left, as leaves lie on a scanner."""
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    row_keys, row_bottom = np.zeros(len(xyxy)), -np.inf
    for index in np.argsort(centres[:, 1], kind="stable"):
        if centres[index, 1] > row_bottom:
            row_bottom = xyxy[index, 3]
        row_keys[index] = row_bottom
    return [int(index) for index in np.lexsort((centres[:, 0], row_keys))]
