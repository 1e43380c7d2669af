"""Writes small photos and annotations in each layout."""

import json
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import PIL.Image

from leafscope.core.types import Size
from leafscope.datasets import Dataset

LabelledBox = tuple[str, float, float, float, float]
PHOTO_SIZE = (80, 40)
CLASSES = ("rust", "healthy")
RUST_BOX: LabelledBox = ("rust", 10, 5, 30, 25)


def write_file(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_photo(path: Path, size: Size = PHOTO_SIZE, seed: int = 0) -> Path:
    """Write a smooth random JPEG image that depends on `seed`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
    PIL.Image.fromarray(pixels).resize(size).save(path, "JPEG", quality=90)
    return path


def format_yolo_rows(boxes: Sequence[LabelledBox], size: Size = PHOTO_SIZE) -> str:
    width, height = size
    return "".join(
        f"{CLASSES.index(name)} {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} "
        f"{(x1 - x0) / width} {(y1 - y0) / height}\n"
        for name, x0, y0, x1, y1 in boxes
    )


def format_voc_xml(
    boxes: Sequence[LabelledBox], size: Size = PHOTO_SIZE, filename: str = "stale.jpg"
) -> str:
    objects = "".join(
        f"<object><name>{escape(name)}</name><bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for name, x0, y0, x1, y1 in boxes
    )
    return (
        f"<annotation><filename>{escape(filename)}</filename><size><width>{size[0]}</width>"
        f"<height>{size[1]}</height></size>{objects}</annotation>"
    )


def format_coco_json(
    photos: dict[str, Sequence[LabelledBox]],
    size: Size = PHOTO_SIZE,
    classes: Sequence[str] = CLASSES,
) -> str:
    images = [
        {"id": index, "file_name": name, "width": size[0], "height": size[1]}
        for index, name in enumerate(photos)
    ]
    annotations = [
        {"image_id": index, "category_id": classes.index(name), "bbox": [x0, y0, x1 - x0, y1 - y0]}
        for index, boxes in enumerate(photos.values())
        for name, x0, y0, x1, y1 in boxes
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def write_annotations(
    root: Path, layout: str, photos: dict[str, Sequence[LabelledBox]], size: Size = PHOTO_SIZE
) -> None:
    """Write annotations in `layout` for the photos in `root/images`."""
    if layout == "COCO":
        write_file(root / "annotations.json", format_coco_json(photos, size))
        return
    for name, boxes in photos.items():
        stem = Path(name).stem
        if layout == "YOLO":
            write_file(root / "classes.txt", "\n".join(CLASSES))
            write_file(root / "labels" / f"{stem}.txt", format_yolo_rows(boxes, size))
        else:
            write_file(root / "Annotations" / f"{stem}.xml", format_voc_xml(boxes, size))


def list_contents(dataset: Dataset) -> dict[str, list[tuple[str, ...]]]:
    """Return the file names and labels of each split."""
    return {
        split: [(sample.path.name, *sample.labels) for sample in samples]
        for split, samples in dataset.splits.items()
    }


def list_boxes(dataset: Dataset) -> list[LabelledBox]:
    return [
        (label, *xyxy)
        for samples in dataset.splits.values()
        for sample in samples
        if sample.boxes is not None
        for label, xyxy in zip(sample.labels, sample.boxes.xyxy.round(2).tolist(), strict=True)
    ]


def get_note(dataset: Dataset, phrase: str) -> str:
    """Return the count and cases of the only note that contains `phrase`."""
    (sentence,) = [sentence for sentence in dataset.notes if phrase in sentence]
    return sentence[sentence.index("(") :]
