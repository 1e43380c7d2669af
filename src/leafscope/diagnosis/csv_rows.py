"""Diagnoses as CSV rows, one for each leaf."""

from leafscope.diagnosis.results import Diagnosis
from leafscope.reporting.csv_writer import BOX_COLUMNS, CsvRow

_PHOTO_COLUMNS = ("photo_status", "photo_label", "photo_confidence", "photo_conditions", "error")
_RESULT_COLUMNS = ("score", "status", "label", "confidence", "abnormal", "reason")
_LEAF_COLUMNS = ("source", *_PHOTO_COLUMNS, "leaf", *BOX_COLUMNS, *_RESULT_COLUMNS)
_SEVERITY_COLUMNS = ("severity_percent", "lesion_count", "severity_reason")
_LAST_COLUMNS = ("photo_crop", "photo_health", "crop", "health", "photo_diseased_fraction")


def list_columns(has_severity: bool) -> tuple[str, ...]:
    """Return the CSV header. Append new columns, since programs may read the others by index."""
    return (*_LEAF_COLUMNS, *(_SEVERITY_COLUMNS if has_severity else ()), *_LAST_COLUMNS)


def build_leaf_rows(photo: Diagnosis) -> list[CsvRow]:
    """Return a row for each leaf of `photo`, or one row if it has none."""
    values = photo.status, photo.label, photo.confidence, photo.conditions, photo.error
    shared = {"source": photo.source, **dict(zip(_PHOTO_COLUMNS, values, strict=True))}
    shared |= {"photo_crop": photo.crop, "photo_health": photo.health}
    shared["photo_diseased_fraction"] = photo.diseased_fraction
    return [
        shared | leaf.to_dict() | dict(zip(BOX_COLUMNS, leaf.box, strict=True), leaf=number)
        for number, leaf in enumerate(photo.leaves, start=1)
    ] or [shared]
