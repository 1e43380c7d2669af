"""Writes labels in the layouts that `leafscope.datasets` reads."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from leafscope.core.errors import OutputError, UsageError
from leafscope.core.files import write_directory_atomically
from leafscope.datasets.dataset import parse_split_name
from leafscope.datasets.directory import PHOTO_DIRECTORY_NAMES, normalise_name
from leafscope.datasets.entries import LABELLED_BY_MODEL, MODEL_LABELLED_FILE
from leafscope.imaging.decoder import read_header
from leafscope.imaging.discovery import is_ignored_name, is_photo_name
from leafscope.imaging.formats.captures import list_capture_files
from leafscope.imaging.metadata.location import copy_without_location
from leafscope.knowledge.labels import NO_LEAF
from leafscope.labelling.annotations import get_photo_labels
from leafscope.labelling.store import PhotoAnnotation

BOX_LAYOUTS = ("yolo", "coco")
LAYOUTS = ("csv", "folders", *BOX_LAYOUTS)
COLUMNS = ("path", "label", "conditions", "labelled_by", "confidence", "sure")
LABELLED_BY_PERSON = "person"
_NOT_PORTABLE = re.compile(r'[<>:"\\|?*]|[. ]$|^$|^(con|prn|aux|nul|com\d|lpt\d)$', re.IGNORECASE)
_MODEL_LABELLED_TEXT = (
    "A model gave these labels, and nobody has checked them. Leafscope reads this folder only "
    "once this file has been deleted.\n"
)


@dataclass(frozen=True)
class LabelledPhoto:
    """One photo to export.

    Attributes:
        path: The photo's file.
        annotation: Its labels, from a person or from the model.
        confidence: The model's probability; None for a person's labels.
        is_confident: Whether the decision rules accept the model's label; None for a person's.
        detected_box: The main leaf's box, for an annotation that has none.
    """

    path: Path
    annotation: PhotoAnnotation
    confidence: float | None = None
    is_confident: bool | None = None
    detected_box: tuple[float, ...] | None = None

    def iterate_boxes(self) -> Iterator[tuple[str, tuple[float, ...], bool]]:
        """Yield each label with its box, and whether the model detected that box."""
        for leaf in self.annotation:
            if (box := leaf.box or self.detected_box) and NO_LEAF not in leaf.labels:
                yield from ((label, box, leaf.box is None) for label in leaf.labels)


def format_csv_rows(photos: Sequence[LabelledPhoto], root: Path) -> Iterator[dict[str, object]]:
    """Yield a row of `COLUMNS` for each photo, with its path relative to `root`."""
    for photo in photos:
        label, *others = get_photo_labels(photo.annotation)
        path = Path(os.path.relpath(photo.path, root)).as_posix()
        labelled_by = LABELLED_BY_PERSON if photo.confidence is None else LABELLED_BY_MODEL
        values = path, label, tuple(others), labelled_by, photo.confidence, photo.is_confident
        yield dict(zip(COLUMNS, values, strict=True))


def check_export_directory(directory: Path) -> None:
    """Raise `OutputError` unless `directory` is missing or empty."""
    if directory.exists() and (directory.is_file() or any(directory.iterdir())):
        raise OutputError(f"{directory} exists; choose a new or empty directory")


def write_layout(photos: Sequence[LabelledPhoto], output_directory: Path, layout: str) -> None:
    """Atomically write copies of `photos` with their labels, in any layout but `csv`."""
    write = {"folders": _write_class_directories, "yolo": _write_yolo, "coco": _write_coco}[layout]
    with write_directory_atomically(output_directory, check_export_directory) as directory:
        write(photos, directory)
        if any(photo.confidence is not None for photo in photos):
            (directory / MODEL_LABELLED_FILE).write_text(_MODEL_LABELLED_TEXT, encoding="utf-8")


def _write_class_directories(photos: Sequence[LabelledPhoto], directory: Path) -> None:
    labels = [get_photo_labels(photo.annotation)[0] for photo in photos]
    spellings: dict[str, str] = {}
    for label in labels:
        is_ambiguous = spellings.setdefault(normalise_name(label), label) != label
        if is_ambiguous or any(map(_is_reserved_name, label.split("/"))):
            raise UsageError(f"the class '{label}' cannot be a directory name; export a CSV")
    _copy_photos(photos, [directory / label for label in labels])


def _is_reserved_name(name: str) -> bool:
    """Return whether a file system refuses `name`, or `read_dataset` takes it for no class."""
    is_structural = parse_split_name(name) or normalise_name(name) in PHOTO_DIRECTORY_NAMES
    return bool(is_structural or is_ignored_name(name) or _NOT_PORTABLE.search(name))


def _write_yolo(photos: Sequence[LabelledPhoto], directory: Path) -> None:
    classes = _list_classes(photos)
    copies = _copy_photos(photos, [directory / "images"] * len(photos))
    (directory / "labels").mkdir()
    for photo, copy in zip(photos, copies, strict=True):
        (width, height), _ = read_header(copy)
        lines = [
            f"{classes.index(label)} {(x0 + x1) / 2 / width:.7f} {(y0 + y1) / 2 / height:.7f} "
            f"{(x1 - x0) / width:.7f} {(y1 - y0) / height:.7f}\n"
            for label, (x0, y0, x1, y1), _ in photo.iterate_boxes()
        ]
        (directory / "labels" / f"{copy.stem}.txt").write_text("".join(lines), encoding="utf-8")
    config = yaml.safe_dump({"train": "images", "names": classes}, allow_unicode=True)
    if any(is_detected for photo in photos for _, _, is_detected in photo.iterate_boxes()):
        config = "# Where a label was for the whole photo, a model drew the box.\n" + config
    (directory / "data.yaml").write_text(config, encoding="utf-8")


def _write_coco(photos: Sequence[LabelledPhoto], directory: Path) -> None:
    classes, images, annotations = _list_classes(photos), [], list[dict[str, object]]()
    copies = _copy_photos(photos, [directory / "images"] * len(photos))
    for image_id, (photo, copy) in enumerate(zip(photos, copies, strict=True), start=1):
        ((width, height), _), name = read_header(copy), f"images/{copy.name}"
        images.append({"id": image_id, "file_name": name, "width": width, "height": height})
        score = {} if photo.confidence is None else {"score": photo.confidence}
        for label, (x0, y0, x1, y1), is_detected in photo.iterate_boxes():
            annotation: dict[str, object] = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": classes.index(label) + 1,
                "bbox": [round(value, 1) for value in (x0, y0, x1 - x0, y1 - y0)],
                "area": round((x1 - x0) * (y1 - y0), 1),
                "iscrowd": 0,
                "box_by": LABELLED_BY_MODEL if is_detected else LABELLED_BY_PERSON,
            }
            annotations.append(annotation | score)
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, start=1)]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (directory / "annotations.json").write_text(json.dumps(document), encoding="utf-8")


def _list_classes(photos: Sequence[LabelledPhoto]) -> list[str]:
    return sorted({label for photo in photos for label, _, _ in photo.iterate_boxes()})


def _copy_photos(photos: Sequence[LabelledPhoto], directories: Sequence[Path]) -> list[Path]:
    """Copy each capture to its directory. A name that is already used gets a numeric prefix."""
    used_stems, copies = set[str](), []
    for index, (photo, directory) in enumerate(zip(photos, directories, strict=True)):
        names = {file: _sanitise_name(file.name) for file in list_capture_files(photo.path)}
        while used_stems & (stems := {normalise_name(Path(name).stem) for name in names.values()}):
            names = {file: f"{index}-{name}" for file, name in names.items()}
        used_stems |= stems
        directory.mkdir(parents=True, exist_ok=True)
        for file, name in names.items():
            copy_without_location(file, directory / name)
        copies.append(directory / names[photo.path])
        if len(list_capture_files(copies[-1])) != len(names):
            raise UsageError(f"several captures are named like {photo.path}; export a CSV")
    return copies


def _sanitise_name(name: str) -> str:
    """Remove a URL query such as `?w=300`, and replace the characters that Windows forbids."""
    stripped = re.sub(r"(\.\w+)[?&#].*", r"\1", name)
    return re.sub(r'[<>:"\\|?*]', "_", stripped if is_photo_name(stripped) else name)
