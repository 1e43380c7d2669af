"""The COCO layout: JSON files of images, box annotations and categories."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from leafscope.core.errors import DatasetError
from leafscope.datasets.directory import DatasetDirectory
from leafscope.datasets.entries import AnnotationEntry, RawBox, parse_number
from leafscope.datasets.notes import MISSING_PHOTO_NOTE

SUFFIXES = (".json",)
_CONVENTIONAL_NAME = re.compile(r"instances|coco|^_?annotations", re.IGNORECASE)


class _CocoRecord(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    """Reads IDs as strings, because exporters write numbers, strings or both in one file."""


class _CocoCategory(_CocoRecord):
    id: str
    name: str


class _CocoImage(_CocoRecord):
    id: str
    file_name: str
    width: Any = None
    height: Any = None


class _CocoAnnotation(_CocoRecord):
    image_id: str
    category_id: str | None = None
    bbox: Any = None
    iscrowd: bool | None = None


class _CocoDocument(_CocoRecord):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


def read_entries(directory: DatasetDirectory, path: Path | None) -> list[AnnotationEntry] | None:
    """Read the COCO file `path`, or every COCO file in `directory`; a `LayoutReader`."""
    paths = [path] if path else _find_files(directory)
    return [entry for file in paths for entry in _read_file(directory, file)] if paths else None


def _find_files(directory: DatasetDirectory) -> list[Path]:
    paths = [p for p in directory.list_files(*SUFFIXES) if not directory.find_paired_photo(p)]
    # The official layout stores caption and keypoint files beside the instance files.
    paths = [path for path in paths if path.name.startswith("instances")] or paths
    return [path for path in paths if _CONVENTIONAL_NAME.search(path.name) or _has_coco_keys(path)]


def _has_coco_keys(path: Path) -> bool:
    content = path.read_bytes()
    return all(key in content for key in (b'"images"', b'"annotations"', b'"categories"'))


def _parse_document(path: Path) -> _CocoDocument:
    try:
        document = _CocoDocument.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        cause = f"{field}: {first_error['msg']}" if field else "expected one JSON object"
        message = f"{path} is not COCO, with images, annotations and categories: {cause}"
        raise DatasetError(message) from error
    except ValueError as error:
        raise DatasetError(f"{path} is not valid UTF-8 JSON: {error}") from error
    for key, records in (("images", document.images), ("categories", document.categories)):
        if len({record.id for record in records}) < len({r.model_dump_json() for r in records}):
            raise DatasetError(f"{path} gives one id to different {key}")
    return document


def _read_file(directory: DatasetDirectory, path: Path) -> Iterator[AnnotationEntry]:
    document, notes = _parse_document(path), directory.notes
    names = directory.class_tables[path] = {item.id: item.name for item in document.categories}
    annotations_by_image = defaultdict(list)
    for annotation in document.annotations:
        annotations_by_image[annotation.image_id].append(annotation)
    for image_id in sorted(annotations_by_image.keys() - {image.id for image in document.images}):
        notes.add_case(MISSING_PHOTO_NOTE, path, f"image id {image_id}")
    split = directory.get_annotation_split(path)
    for image in document.images:
        if not (photo := directory.find_referenced_photo(image.file_name, path, split)):
            notes.add_case(MISSING_PHOTO_NOTE, image.file_name)
            continue
        annotations = annotations_by_image[image.id]
        boxes = tuple(_parse_box(item, names) for item in annotations if not item.iscrowd)
        crowd_count = len(annotations) - len(boxes)
        notes.add_case("Skipped boxes that mark a crowd, not one leaf", photo, count=crowd_count)
        if boxes or not crowd_count:
            size = parse_number(image.width), parse_number(image.height)
            photo_split = split or directory.get_split(photo)
            yield AnnotationEntry(photo, photo_split, boxes=boxes, declared_size=size)


def _parse_box(annotation: _CocoAnnotation, class_names: dict[str, str]) -> RawBox:
    is_valid = isinstance(annotation.bbox, list) and len(annotation.bbox) == 4
    x, y, width, height = map(parse_number, annotation.bbox if is_valid else [math.nan] * 4)
    return RawBox(class_names.get(annotation.category_id or "", ""), (x, y, x + width, y + height))
