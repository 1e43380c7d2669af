"""Classifies how near-duplicates differ, and finds conflicts between their labels."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

import numpy as np

from leafscope.auditing.results import DuplicateGroup, DuplicateKind, LabelConflict
from leafscope.auditing.samples import AuditSample
from leafscope.core.types import Array, Sample
from leafscope.datasets.twins import DuplicatePair
from leafscope.imaging.geometry import compute_iou, create_frame_box, rescale_boxes

SAME_LEAF_IOU = 0.6
_MIN_ROTATION = 0.03  # radians
_SAME_FRAME_IOU = 0.95


def describe_duplicates(
    samples: Sequence[AuditSample], groups: Sequence[Sequence[int]], pairs: Sequence[DuplicatePair]
) -> list[DuplicateGroup]:
    """Describe each of the `groups` that has several photos; those across splits come first."""
    kinds_by_photo = defaultdict(set)
    for pair in pairs:
        kinds_by_photo[pair.first].update(_classify_pair(pair, samples))
    results = []
    for group in (group for group in groups if len(group) > 1):
        photos = tuple(samples[index].photo for index in group)
        present = {kind for index in group for kind in kinds_by_photo[index]}
        kinds = tuple(kind for kind in get_args(DuplicateKind) if kind in present)
        across_splits = len({photo.split for photo in photos}) > 1
        results.append(DuplicateGroup(photos=photos, kinds=kinds, across_splits=across_splits))
    return sorted(results, key=lambda group: not group.across_splits)


def find_label_conflicts(
    samples: Sequence[AuditSample], pairs: Sequence[DuplicatePair]
) -> Iterator[LabelConflict]:
    """Yield the leaves that have different labels in the two photos of a pair."""
    for pair in pairs:
        first, second = samples[pair.first], samples[pair.second]
        for i, j in _find_mismatches(first.sample, second.sample, pair.match.transform):
            yield LabelConflict(first=first.get_annotation(i), second=second.get_annotation(j))


def _find_mismatches(first: Sample, second: Sample, transform: Array) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of differing labels, box by box since a crop may omit some leaves."""
    if first.boxes is not None and second.boxes is not None:
        mapped = _transform_boxes(rescale_boxes(first.boxes.xyxy, first.size, (1, 1)), transform)
        ious = compute_iou(mapped, rescale_boxes(second.boxes.xyxy, second.size, (1, 1)))
        for index, label in enumerate(first.labels):
            matching_labels = second.boxes[ious[index] >= SAME_LEAF_IOU].labels
            if matching_labels and label not in matching_labels:
                yield index, int(ious[index].argmax())
    elif first.boxes is second.boxes and first.label != second.label:
        yield 0, 0


def _transform_boxes(xyxy: Array, transform: Array) -> Array:
    """Map boxes from the normalised coordinates of one near-duplicate to those of the other."""
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2 @ transform[:2, :2].T + transform[:2, 2]
    # Transform the inscribed ellipse, not the corners: a leaf's box hardly grows under rotation.
    half_sizes = np.sqrt(((xyxy[:, 2:] - xyxy[:, :2]) / 2) ** 2 @ (transform[:2, :2] ** 2).T)
    return np.hstack([centres - half_sizes, centres + half_sizes]).clip(0, 1)


def _classify_pair(pair: DuplicatePair, samples: Sequence[AuditSample]) -> list[DuplicateKind]:
    if filecmp.cmp(samples[pair.first].sample.path, samples[pair.second].sample.path, False):
        return ["identical"]
    matrix, frame = pair.match.transform, create_frame_box((1, 1))
    mirrored, area_scale = np.linalg.det(matrix) < 0, abs(np.linalg.det(matrix))
    oblique = abs(matrix[0, 1] * matrix[1, 0]) > _MIN_ROTATION**2 * abs(matrix[0, 0] * matrix[1, 1])
    frame_iou = compute_iou(_transform_boxes(frame, matrix), frame).item()
    differences: dict[DuplicateKind, bool] = {
        "mirrored": mirrored,
        "rotated": oblique or (matrix[0, 0] < 0 and not mirrored),
        "cropped": frame_iou * min(area_scale, 1 / area_scale) ** 0.5 < _SAME_FRAME_IOU,
        "retouched": pair.match.retouched,
    }
    return [kind for kind, applies in differences.items() if applies] or ["resaved"]
