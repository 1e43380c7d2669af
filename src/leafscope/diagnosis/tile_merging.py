"""Joins the detections of overlapping tiles, in which one leaf can occur whole or in parts."""

from collections.abc import Sequence

import numpy as np

from leafscope.core.types import Array
from leafscope.imaging.geometry import compute_areas, compute_intersections, compute_iou
from leafscope.inference.heads import NMS_IOU, Detections

MAX_TILED_LEAVES = 500
EDGE_MARGIN = 0.02  # of a tile's side; a box this close to an inner edge is probably cut by it
CUT_BOX_WEIGHT = 0.8  # on the score, for each cut edge
FRAME_WEIGHT = 0.9  # on the scores of the first pass, and less for a box under `FULL_WEIGHT_SIDE`
FULL_WEIGHT_SIDE = 0.4  # of a tile's side
MAX_FRAGMENT_OVERLAP = 0.6  # of a cut box's area; with more inside a kept box, it is part of that


def merge_tile_detections(windows: Array, detections: Sequence[Detections]) -> Detections:
    """Return one box for each leaf, in descending order of score.

    Args:
        windows: The whole frame and then each tile, as boxes (views, 4).
        detections: Those of each window, in the frame's coordinates.
    """
    xyxy, scores = map(np.concatenate, zip(*detections, strict=True))
    views = np.repeat(np.arange(len(windows)), [len(each.scores) for each in detections])
    own_windows = windows[views]
    sides = np.tile(own_windows[:, 2:] - own_windows[:, :2], 2)
    is_cut = (np.abs(xyxy - own_windows) < EDGE_MARGIN * sides) & (own_windows != windows[0])
    relative_sides = np.sqrt(compute_areas(xyxy) / compute_areas(windows[-1:]))
    frame_weights = FRAME_WEIGHT * (relative_sides / FULL_WEIGHT_SIDE).clip(max=1)
    scores = scores * np.where(views > 0, CUT_BOX_WEIGHT ** is_cut.sum(axis=1), frame_weights)

    remaining = np.argsort(-scores, kind="stable")
    kept_boxes, kept_scores = list[Array](), list[float]()
    while len(remaining) and len(kept_boxes) < MAX_TILED_LEAVES:
        first, remaining = remaining[0], remaining[1:]
        box, window, cut_edges = xyxy[first], own_windows[first], is_cut[first]
        for _ in range(2 if cut_edges.any() else 0):  # across a column of tiles, and a row
            agreement = _compute_shared_iou(box, window, xyxy[remaining], own_windows[remaining])
            reaches_on = _reach_beyond(xyxy[remaining], box)[:, cut_edges].any(axis=1)
            if (is_part := (agreement >= NMS_IOU) & reaches_on).any():
                part = remaining[is_part][0]
                box, window = (
                    _enclose_boxes(box, xyxy[part]),
                    _enclose_boxes(window, own_windows[part]),
                )
                cut_edges = (is_cut[part] & (box == xyxy[part])) | (
                    cut_edges & (box == xyxy[first])
                )
        kept_boxes.append(box)
        kept_scores.append(scores[first])
        others = xyxy[remaining]
        overlaps = compute_intersections(box[None], others)[0] / (compute_areas(others) + 1e-9)
        is_fragment = is_cut[remaining].any(axis=1) & (overlaps > MAX_FRAGMENT_OVERLAP)
        remaining = remaining[(compute_iou(box[None], others)[0] < NMS_IOU) & ~is_fragment]
    return Detections(np.array(kept_boxes, np.float32), np.array(kept_scores, np.float32))


def _compute_shared_iou(box: Array, window: Array, others: Array, other_windows: Array) -> Array:
    """Return the IoU (n,) of `box` with each of `others`, within the area that both windows see."""
    intersections = compute_intersections(box[None], others)[0]
    visible = compute_intersections(box[None], other_windows) + compute_intersections(
        window[None], others
    )
    return np.asarray(intersections / np.maximum(visible[0] - intersections, 1e-9))


def _reach_beyond(xyxy: Array, box: Array) -> Array:
    """Return whether each edge (n, 4) of `xyxy` lies outside the same edge of `box`."""
    return np.asarray((xyxy - box) * [-1, -1, 1, 1] > 0)


def _enclose_boxes(first: Array, second: Array) -> Array:
    return np.concatenate([np.minimum(first, second)[:2], np.maximum(first, second)[2:]])
