"""Converts annotated boxes to valid pixel coordinates of the upright photo."""

import math

import numpy as np

from leafscope.core.types import Array, Boxes, Size
from leafscope.datasets.entries import AnnotationEntry
from leafscope.datasets.notes import NoteCollector
from leafscope.imaging.geometry import clip_boxes

# Rounding of normalised coordinates can make a one-pixel box slightly smaller than one pixel.
_MIN_BOX_SIDE = 0.999
# Annotation tools count pixels from 0 or from 1, so clipping by one pixel is not noted.
_CLIP_TOLERANCE = 1.0
_MAX_COORDINATE = 1e9


def normalise_boxes(
    entry: AnnotationEntry, size: Size, orientation: int, notes: NoteCollector
) -> Boxes:
    """Return the valid boxes of `entry`, clipped to the photo, and note every correction.

    Args:
        entry: The annotation.
        size: The photo's upright size.
        orientation: The photo's EXIF orientation, from 1 to 8.
        notes: Receives the problems.
    """
    raw_boxes = entry.boxes or ()
    xyxy = np.array([box.xyxy for box in raw_boxes], float).reshape(-1, 4)
    numeric = np.asarray((abs(xyxy) < _MAX_COORDINATE).all(axis=1))
    labelled = np.array([bool(box.label) for box in raw_boxes], bool)
    xyxy = _transform_boxes(np.where(numeric[:, None], xyxy, 0), entry, size, orientation, notes)
    clipped = clip_boxes(xyxy, size)
    valid = numeric & labelled & (clipped[:, 2:] - clipped[:, :2] >= _MIN_BOX_SIDE).all(axis=1)
    out_of_bounds = (abs(xyxy - clipped) > _CLIP_TOLERANCE).any(axis=1)
    for problem, mask in {
        "Skipped boxes whose coordinates are missing or not numbers": ~numeric,
        "Skipped boxes of an unknown class": numeric & ~labelled,
        "Skipped boxes under one pixel wide or high inside the photo": numeric & labelled & ~valid,
        "Clipped boxes that reach outside the photo": valid & out_of_bounds,
    }.items():
        notes.add_case(problem, entry.photo, count=int(mask.sum()))
    return Boxes(clipped, tuple(box.label for box in raw_boxes))[valid]


def _transform_boxes(
    xyxy: Array, entry: AnnotationEntry, size: Size, orientation: int, notes: NoteCollector
) -> Array:
    """Map `xyxy` from the annotation's coordinate system to pixels of the upright photo."""
    photo, declared, scale = entry.photo, entry.declared_size, np.tile(size, 2)
    if entry.is_normalised:
        return np.asarray(xyxy * scale)
    if declared is None or declared == size:
        return xyxy
    if not all(1 <= side < math.inf for side in declared):
        notes.add_case("Used the real size of photos declared with no size", photo)
        return xyxy
    direct_error, swapped_error = (_compute_aspect_error(declared[::s], size) for s in (1, -1))
    is_rotated = orientation >= 5 and swapped_error < direct_error
    detail = f"declared {declared[0]:g} x {declared[1]:g}, found {size[0]} x {size[1]}"
    if (swapped_error if is_rotated else direct_error) > 1:
        notes.add_case("Left boxes as written on photos of another shape", photo, detail)
        return xyxy
    fractions = xyxy / np.tile(declared, 2)
    if is_rotated:
        notes.add_case("Turned the boxes of photos annotated without their EXIF rotation", photo)
        fractions = _apply_orientation(fractions, orientation)
    else:
        notes.add_case("Rescaled the boxes of photos annotated at another size", photo, detail)
    return np.asarray(fractions * scale)


def _compute_aspect_error(declared: tuple[float, ...], size: Size) -> float:
    """Return the aspect ratio mismatch, which is at most 1 if pixel rounding explains it."""
    return abs(declared[0] * size[1] - declared[1] * size[0]) / max(*declared, *size)


def _apply_orientation(fractions: Array, orientation: int) -> Array:
    """Apply EXIF `orientation` 5 to 8: swap the axes, then mirror neither, x, both or y."""
    y0, x0, y1, x1 = fractions.T
    if orientation in (6, 7):
        x0, x1 = 1 - x1, 1 - x0
    if orientation in (7, 8):
        y0, y1 = 1 - y1, 1 - y0
    return np.stack([x0, y0, x1, y1], axis=1)
