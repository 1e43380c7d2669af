"""The layout table: one entry adds detection, reading and error messages for a new layout."""

import pytest

from leafscope.core.errors import DatasetError
from leafscope.datasets import read_dataset
from leafscope.datasets.directory import read_lines
from leafscope.datasets.entries import MODEL_LABELLED_FILE, AnnotationEntry, RawBox
from leafscope.datasets.layouts import LAYOUTS, Layout

from .builders import get_note, list_boxes, list_contents, write_file, write_photo


def read_toy_entries(directory, path):
    """Read `.toy` files, whose lines are `photo label x0 y0 x1 y1`."""
    paths = [path] if path else directory.list_files(".toy")
    entries = []
    for file in paths:
        for name, label, *xyxy in map(str.split, read_lines(file)):
            photo = directory.find_referenced_photo(name, file)
            boxes = (RawBox(label, tuple(map(float, xyxy))),)
            entries.append(AnnotationEntry(photo, directory.get_split(photo), boxes=boxes))
    return entries if paths else None


@pytest.fixture(name="toy_layout")
def register_toy_layout():
    layout = Layout("Toy", "a .toy file", read_toy_entries, (".toy",))
    LAYOUTS.insert(-1, layout)
    yield
    LAYOUTS.remove(layout)


@pytest.fixture(name="toy_path")
def write_toy_dataset(tmp_path):
    write_photo(tmp_path / "leaves/train/plot1/a.jpg")
    return write_file(tmp_path / "leaves/boxes.toy", "a.jpg rust 10 5 200 25\n")


def test_unregistered_layout_is_not_detected(toy_path):
    assert read_dataset(toy_path.parent).layout == "class folders"
    with pytest.raises(DatasetError, match="is not a directory or"):
        read_dataset(toy_path)


def test_registered_layout_is_detected_read_and_validated(toy_layout, toy_path):
    for path in (toy_path, toy_path.parent):
        dataset = read_dataset(path, rename=str.upper)
        assert (dataset.layout, list_contents(dataset)) == ("Toy", {"train": [("a.jpg", "RUST")]})
        assert list_boxes(dataset) == [("RUST", 10, 5, 80, 25)]
        assert get_note(dataset, "Clipped") == "(1): train/plot1/a.jpg."


def test_error_messages_list_the_registered_layout(toy_layout, tmp_path):
    with pytest.raises(DatasetError, match=r"known layout.* Toy \(a \.toy file\)"):
        read_dataset(tmp_path)
    with pytest.raises(DatasetError, match=r"\.tsv, \.toy file"):
        read_dataset(write_file(tmp_path / "notes.pdf", ""))


def test_model_labelled_marker_blocks_all_but_a_named_csv_file(toy_layout, toy_path):
    csv_path = write_file(toy_path.with_name("labels.csv"), "path,label\na.jpg,rust\n")
    write_file(toy_path.with_name(MODEL_LABELLED_FILE), "")
    for path in (toy_path, toy_path.parent):
        with pytest.raises(DatasetError, match="a model labelled the photos"):
            read_dataset(path)
    assert read_dataset(csv_path).layout == "CSV"


def test_samples_name_their_source(toy_path):
    (sample,) = read_dataset(toy_path.parent).split("train")
    assert (sample.source, sample.mask_path) == ("leaves", None)
