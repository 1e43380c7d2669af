"""Box handling that all layouts share."""

import math
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leafscope.core.errors import DatasetError
from leafscope.core.types import Size
from leafscope.datasets import read_dataset
from leafscope.imaging.decoder import decode_image

from .builders import (
    CLASSES,
    RUST_BOX,
    LabelledBox,
    get_note,
    list_boxes,
    list_contents,
    write_annotations,
    write_file,
    write_photo,
)

LAYOUTS = ("YOLO", "Pascal VOC", "COCO")
parametrise_layouts = pytest.mark.parametrize("layout", LAYOUTS)
parametrise_layouts_with_size = pytest.mark.parametrize("layout", LAYOUTS[1:])


@st.composite
def draw_annotation(draw: st.DrawFn) -> tuple[Size, list[LabelledBox]]:
    width, height = draw(st.integers(1, 300)), draw(st.integers(1, 300))
    boxes: list[LabelledBox] = []
    for name in draw(st.lists(st.sampled_from(CLASSES), max_size=4)):
        x0, y0 = draw(st.integers(0, width - 1)), draw(st.integers(0, height - 1))
        x1, y1 = draw(st.integers(x0 + 1, width)), draw(st.integers(y0 + 1, height))
        boxes.append((name, x0, y0, x1, y1))
    return (width, height), boxes


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(annotation=draw_annotation())
def test_boxes_round_trip_in_every_layout(
    tmp_path_factory: pytest.TempPathFactory, annotation: tuple[Size, list[LabelledBox]]
) -> None:
    size, boxes = annotation
    for layout in LAYOUTS:
        root = tmp_path_factory.mktemp("dataset")
        write_photo(root / "images/a.jpg", size)
        write_annotations(root, layout, {"a.jpg": boxes}, size)
        dataset = read_dataset(root)
        assert (dataset.layout, dataset.split("all")[0].size) == (layout, size)
        assert list_boxes(dataset) == boxes


def write_marked_photo(root: Path, orientation: int) -> tuple[Size, LabelledBox]:
    """Write a white patch at RUST_BOX; return the upright size and the upright patch box."""
    image, exif = PIL.Image.new("RGB", (80, 40)), PIL.Image.Exif()
    image.paste("white", (10, 5, 30, 25))
    exif[0x0112] = orientation
    (root / "images").mkdir()
    image.save(root / "images/a.jpg", exif=exif, quality=95)
    decoded = decode_image(root / "images/a.jpg")
    rows, columns = np.nonzero(decoded.pixels[..., 0] > 128)
    x0, y0, x1, y1 = map(int, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1))
    return decoded.full_size, ("rust", x0, y0, x1, y1)


@parametrise_layouts
@pytest.mark.parametrize("orientation", range(1, 9))
def test_upright_boxes_are_unchanged(tmp_path: Path, layout: str, orientation: int) -> None:
    size, patch = write_marked_photo(tmp_path, orientation)
    write_annotations(tmp_path, layout, {"a.jpg": [patch]}, size)
    assert list_boxes(read_dataset(tmp_path)) == [patch]


@parametrise_layouts_with_size
@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("orientation", range(5, 9))
def test_exif_rotation_is_applied_to_unrotated_boxes(
    tmp_path: Path, layout: str, orientation: int, scale: int
) -> None:
    _, patch = write_marked_photo(tmp_path, orientation)
    stored: LabelledBox = ("rust", 10 * scale, 5 * scale, 30 * scale, 25 * scale)
    write_annotations(tmp_path, layout, {"a.jpg": [stored]}, (80 * scale, 40 * scale))
    dataset = read_dataset(tmp_path)
    assert list_boxes(dataset) == [patch]
    assert get_note(dataset, "Turned") == "(1): images/a.jpg."


@parametrise_layouts_with_size
@pytest.mark.parametrize(
    ("declared", "expected", "phrase"),
    [
        ((40, 20), ("rust", 20, 10, 60, 40), "Rescaled"),
        ((0, 0), RUST_BOX, "no size"),
        ((40, 80), RUST_BOX, "another shape"),
    ],
)
def test_declared_size_differs(
    tmp_path: Path, layout: str, declared: Size, expected: LabelledBox, phrase: str
) -> None:
    write_photo(tmp_path / "images/a.jpg")
    write_annotations(tmp_path, layout, {"a.jpg": [RUST_BOX]}, declared)
    dataset = read_dataset(tmp_path)
    assert list_boxes(dataset) == [expected]
    assert get_note(dataset, phrase).startswith("(1): images/a.jpg")


@parametrise_layouts
def test_invalid_boxes_are_clipped_or_skipped(tmp_path: Path, layout: str) -> None:
    write_photo(tmp_path / "images/a.jpg")
    corners = [(-9, 10, 90, 50), (5, 5, 5, 20), (90, 0, 99, 9), (30, 9, 10, 20), (1, 1, 1.5, 9)]
    corners += [(math.nan, 0, 9, 9), (0, 0, math.inf, 9)]
    write_annotations(tmp_path, layout, {"a.jpg": [("rust", *xyxy) for xyxy in corners]})
    dataset = read_dataset(tmp_path)
    assert list_boxes(dataset) == [("rust", 0, 10, 80, 40)]
    assert get_note(dataset, "Clipped") == "(1): images/a.jpg."
    assert get_note(dataset, "under one pixel") == "(4): images/a.jpg."
    assert get_note(dataset, "not numbers") == "(2): images/a.jpg."


@parametrise_layouts
def test_missing_and_corrupt_files_are_noted(tmp_path: Path, layout: str) -> None:
    for name in ("good", "background", "bare", "boxless"):
        write_photo(tmp_path / f"images/{name}.jpg")
    write_file(tmp_path / "images/empty.jpg", "")
    truncated = write_photo(tmp_path / "images/cut.jpg")
    truncated.write_bytes(truncated.read_bytes()[:-300])
    listed = {f"{name}.jpg": [RUST_BOX] for name in ("good", "gone", "empty", "cut")}
    unusable: LabelledBox = ("rust", 5, 5, 5, 5)
    write_annotations(tmp_path, layout, {**listed, "background.jpg": [], "boxless.jpg": [unusable]})
    dataset = read_dataset(tmp_path)
    assert list_contents(dataset) == {"all": [("background.jpg",), ("good.jpg", "rust")]}
    assert dataset.split("all")[0].boxes is not None
    assert get_note(dataset, "no annotation") == "(1): images/bare.jpg."
    assert get_note(dataset, "no usable box") == "(1): images/boxless.jpg."
    assert "gone." in get_note(dataset, "photo is missing")
    assert get_note(dataset, "cannot be read").startswith("(2): images/cut.jpg (damaged")
    assert "images/empty.jpg (the file is empty)" in get_note(dataset, "cannot be read")


@parametrise_layouts
def test_unusual_names_are_read_and_system_files_are_ignored(tmp_path: Path, layout: str) -> None:
    names = ["=1+1.jpg", "A.JPG", "a b.v2.jpg", "feuillé.jpg", "leaf.jpg?w=300&h=200", "x.png"]
    for name in names:
        write_photo(tmp_path / "images" / name)
    for ignored_name in ("images/._A.JPG", "labels/._A.txt", "__MACOSX/A.xml", "images/Thumbs.db"):
        write_file(tmp_path / ignored_name, "\0")
    write_annotations(
        tmp_path, layout, {name: [RUST_BOX, ("healthy", 1, 1, 9, 9)] for name in names}
    )
    dataset = read_dataset(tmp_path)
    assert list_contents(dataset) == {"all": [(name, "rust", "healthy") for name in names]}
    assert dataset.notes == ()


@parametrise_layouts
def test_rename_merges_classes(tmp_path: Path, layout: str) -> None:
    write_photo(tmp_path / "images/a.jpg")
    write_annotations(tmp_path, layout, {"a.jpg": [RUST_BOX, ("healthy", 1, 1, 9, 9)]})
    dataset = read_dataset(tmp_path, rename=lambda _: "leaf")
    assert (dataset.labels, dataset.notes) == (("leaf",), ())


@parametrise_layouts
def test_error_for_no_usable_photo_names_the_cause(tmp_path: Path, layout: str) -> None:
    write_file(tmp_path / "images/a.jpg", "")
    write_annotations(tmp_path, layout, {"a.jpg": [RUST_BOX]})
    with pytest.raises(DatasetError, match="no usable photo.*the file is empty"):
        read_dataset(tmp_path)
