"""The YOLO layout: one text file per photo, with a class index and a normalised box per row."""

import math
import re
from pathlib import Path

import numpy as np

from leafscope.core.errors import DatasetError
from leafscope.datasets.dataset import parse_split_name
from leafscope.datasets.directory import DatasetDirectory, build_pairing_key, read_lines
from leafscope.datasets.entries import AnnotationEntry, RawBox, parse_number
from leafscope.datasets.layouts.yolo_class_list import is_class_list, read_class_list
from leafscope.datasets.layouts.yolo_config import YoloConfig, find_config
from leafscope.datasets.notes import MISSING_PHOTO_NOTE, UNREADABLE_ANNOTATION_NOTE

_BOX_ROW = re.compile(rb"\d+([ \t]+[-\d.e]+){4}")


def read_entries(directory: DatasetDirectory, path: Path | None) -> list[AnnotationEntry] | None:
    """Read the label files of `directory`, configured by the YAML file `path`; a `LayoutReader`."""
    config = YoloConfig(path) if path else find_config(directory)
    if not (config or _has_label_files(directory)):
        return None
    photos = list(config.list_photos(directory)) if config else []
    listed = {photo for photo, _ in photos}
    photos += [(p, directory.get_split(p)) for p in directory.photos if p not in listed]
    roots = [directory, *directory.index_external_roots(listed)]
    files = [file for root in roots for file in root.list_files(".txt", ".names")]
    class_lists = {file.parent: file for file in files if is_class_list(file)}
    label_files = {build_pairing_key(file): file for file in files if not is_class_list(file)}

    annotations = []
    used_indices: dict[Path, set[float]] = {}
    for photo, split in photos:
        if file := label_files.get(build_pairing_key(photo)):
            class_file = _find_class_file(file, class_lists, config)
            try:
                rows = [line.split() for line in read_lines(file) if not line.startswith("#")]
            except (DatasetError, OSError) as error:
                directory.notes.add_case(UNREADABLE_ANNOTATION_NOTE, file, error)
                continue
            used_indices.setdefault(class_file, set()).update(parse_number(row[0]) for row in rows)
            annotations.append((photo, split, class_file, rows))
    tables = directory.class_tables = {config.path: config.names} if config else {}
    tables |= {f: read_class_list(f, used) for f, used in used_indices.items() if f not in tables}

    photo_keys = {build_pairing_key(photo) for photo, _ in photos}
    for key, file in label_files.items():
        is_unpaired = key not in photo_keys and not parse_split_name(file.stem)
        if is_unpaired and _BOX_ROW.search(file.read_bytes()):
            directory.notes.add_case(MISSING_PHOTO_NOTE, file)

    # Keypoint coordinates follow the box, and would otherwise be parsed as a polygon.
    field_count = 5 if config and config.has_keypoints else None
    entries = []
    for photo, split, class_file, rows in annotations:
        boxes = tuple(_parse_box(row[:field_count], tables[class_file]) for row in rows)
        entries.append(AnnotationEntry(photo, split, boxes=boxes, is_normalised=True))
    return entries


def _has_label_files(directory: DatasetDirectory) -> bool:
    """Return whether a photo has a text file that holds a box or is empty (a background)."""
    paths = filter(directory.find_paired_photo, directory.list_files(".txt"))
    return any(_BOX_ROW.search(content) or not content for content in map(Path.read_bytes, paths))


def _find_class_file(path: Path, class_lists: dict[Path, Path], config: YoloConfig | None) -> Path:
    """Return the class file nearest to the label file `path`; each split may have its own."""
    for parent in path.parents:
        if config and parent == config.path.parent:
            break
        if parent in class_lists:
            return class_lists[parent]
    if config:
        return config.path
    if len(class_lists) == 1:
        return next(iter(class_lists.values()))
    raise DatasetError(
        f"found YOLO labels such as {path}, but no data.yaml or classes.txt that names their "
        "classes; pass the directory that contains that file"
    )


def _parse_box(row: list[str], class_names: dict[str, str]) -> RawBox:
    """Parse a row with a box (centre and size) or a polygon, which yields its bounding box."""
    class_index, *values = map(parse_number, row)
    label = class_names.get(f"{class_index:g}", "")
    if len(values) in (4, 5):  # A fifth value is a detector's confidence.
        x, y, width, height = values[:4]
        return RawBox(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    if len(values) >= 6 and len(values) % 2 == 0:
        vertices = np.reshape(values, (-1, 2))
        return RawBox(label, (*vertices.min(axis=0), *vertices.max(axis=0)))
    return RawBox(label, (math.nan,) * 4)
