"""Annotations as a layout reader parses them, before validation against the photos."""

import math
from pathlib import Path
from typing import Any, NamedTuple

LABELLED_BY_MODEL = "model"
"""The value of a CSV file's `labelled_by` column for a predicted label."""

MODEL_LABELLED_FILE = "model-labelled.md"
"""Marks a directory whose labels are unreviewed predictions."""


class RawBox(NamedTuple):
    """An unvalidated box. `label` is empty for an unknown class; an invalid coordinate is NaN."""

    label: str
    xyxy: tuple[float, ...]


class AnnotationEntry(NamedTuple):
    """The annotation of one photo: either `boxes` or an image-level `label`.

    Attributes:
        photo: The photo's absolute path.
        split: One of `SPLITS`, or None if the annotations assign none.
        label: The published class name of the whole photo.
        boxes: The leaf boxes; empty for a background photo.
        declared_size: The photo's width and height according to the annotation file.
        is_normalised: The box coordinates are fractions of the photo's size, not pixels.
        grade: The severity grade.
        secondary_labels: Conditions in addition to `label`.
    """

    photo: Path
    split: str | None
    label: str = ""
    boxes: tuple[RawBox, ...] | None = None
    declared_size: tuple[float, float] | None = None
    is_normalised: bool = False
    grade: str | None = None
    secondary_labels: tuple[str, ...] = ()


def parse_number(value: Any) -> float:
    """Return `value` as a float, or NaN, so that one invalid box does not fail the whole file."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
