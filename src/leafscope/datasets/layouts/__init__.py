"""The table of data set layouts, which drives detection, reading and error messages.

To add a layout, write a module with a `LayoutReader` function and add an entry to `LAYOUTS`.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from leafscope.datasets.directory import DatasetDirectory
from leafscope.datasets.entries import AnnotationEntry
from leafscope.datasets.layouts import class_directories, coco, csv_table, voc, yolo, yolo_config

LayoutReader = Callable[[DatasetDirectory, Path | None], list[AnnotationEntry] | None]
"""Parses the annotations of a data set directory, without opening any photo.

The second argument is the annotation file that the user named. If it is None, the reader searches
the directory, and returns None if the directory does not have its layout. A reader records what it
skips in `directory.notes`, and raises `DatasetError` if the annotations are unusable.
"""


class Layout(NamedTuple):
    """One way of storing photos and annotations.

    Attributes:
        name: The value of `Dataset.layout`.
        description: The files that identify the layout, for error messages.
        read_entries: Detects and parses the layout.
        suffixes: The lower-case suffixes of annotation files that the user can name directly.
        records_annotator: The annotation file marks model-labelled rows itself, so it can be
            named directly even in a directory that is marked as model-labelled.
    """

    name: str
    description: str
    read_entries: LayoutReader
    suffixes: tuple[str, ...] = ()
    records_annotator: bool = False


LAYOUTS = [
    Layout("YOLO", "data.yaml or classes.txt", yolo.read_entries, yolo_config.SUFFIXES),
    Layout("COCO", "a JSON file", coco.read_entries, coco.SUFFIXES),
    Layout("Pascal VOC", "an XML file for each photo", voc.read_entries),
    Layout("CSV", "path and label columns", csv_table.read_entries, csv_table.SUFFIXES, True),
    Layout("class folders", "a directory of photos for each class", class_directories.read_entries),
]
"""In order of detection. Keep class directories last: any layout may have subdirectories."""
