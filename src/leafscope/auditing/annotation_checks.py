"""The checks that need no pixels: invalid files and boxes, and rare or missing classes."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from leafscope.auditing.results import AuditAnnotation, AuditProblem, ClassCount, LabelConflict
from leafscope.auditing.samples import AuditSample
from leafscope.datasets import Dataset, notes
from leafscope.imaging.geometry import compute_iou

DUPLICATE_IOU = 0.85
MIN_BOX_SIDE = 3  # pixels
RARE_FRACTION = 0.1  # of the largest class's photo count
MIN_CLASS_PHOTOS = 10
_THIN_BOX_PROBLEM = f"Boxes under {MIN_BOX_SIDE} pixels wide or high"


def list_reader_problems(dataset: Dataset) -> Iterator[AuditProblem]:
    """Yield the problems that `read_dataset` noted; `count_classes` reports missing classes."""
    for problem, cases in dataset.problems.items():
        if not problem.startswith(notes.MISSING_CLASSES_NOTE):
            failed = problem in (notes.UNREADABLE_PHOTO_NOTE, notes.UNREADABLE_ANNOTATION_NOTE)
            for subject, detail in cases:
                yield AuditProblem(problem=problem, subject=subject, detail=detail, failed=failed)


def check_boxes(samples: Sequence[AuditSample]) -> tuple[list[AuditProblem], list[LabelConflict]]:
    """Find very thin boxes and duplicate boxes, both of which the layout readers accept."""
    problems, conflicts = [], []
    for item in samples:
        if (boxes := item.sample.boxes) is None:
            continue
        short_sides = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).min(axis=1)
        for index in np.flatnonzero(short_sides < MIN_BOX_SIDE).tolist():
            problems.append(_describe_box(_THIN_BOX_PROBLEM, item.get_annotation(index)))
        for pair in np.argwhere(np.triu(compute_iou(boxes.xyxy, boxes.xyxy), 1) >= DUPLICATE_IOU):
            first, second = map(item.get_annotation, pair)
            if first.label == second.label:
                problems.append(_describe_box("Boxes drawn twice", second))
            else:
                conflicts.append(LabelConflict(first=first, second=second))
    return problems, conflicts


def _describe_box(problem: str, annotation: AuditAnnotation) -> AuditProblem:
    detail = f"{annotation.label} at {annotation.box}"
    return AuditProblem(problem=problem, subject=annotation.path, detail=detail)


def count_classes(dataset: Dataset, samples: Sequence[AuditSample]) -> Iterator[ClassCount]:
    """Yield the size of each class, largest first.

    Rarity depends on the photo count, because the leaves of one photo are strongly correlated.
    """
    labels = Counter((name, item.split) for item in samples for name in item.sample.labels)
    photos = Counter((name, item.split) for item in samples for name in item.photo.labels)
    totals = {name: sum(photos[name, split] for split in dataset.splits) for name in dataset.labels}
    rarity_threshold = max(RARE_FRACTION * max(totals.values(), default=0), MIN_CLASS_PHOTOS)
    for name, total in Counter(totals).most_common():
        yield ClassCount(
            name=name,
            photos={split: photos[name, split] for split in dataset.splits},
            labels={split: labels[name, split] for split in dataset.splits},
            missing_from=tuple(split for split in dataset.splits if not photos[name, split]),
            rare=total < rarity_threshold,
        )
