"""The Pascal VOC layout."""

from pathlib import Path

from leafscope.datasets import read_dataset

from .builders import (
    RUST_BOX,
    format_voc_xml,
    get_note,
    list_boxes,
    list_contents,
    write_file,
    write_photo,
)


def test_image_sets_assign_splits(tmp_path: Path) -> None:
    for name in "abcd":
        write_photo(tmp_path / f"VOC2007/JPEGImages/{name}.jpg")
        write_file(tmp_path / f"VOC2007/Annotations/{name}.xml", format_voc_xml([RUST_BOX]))
    image_sets = {
        "trainval": "a\nb\n",
        "val": "b\n",
        "test": "c.jpg\ngone\n",
        "rust_train": "d -1\n",
    }
    for name, text in image_sets.items():
        write_file(tmp_path / f"VOC2007/ImageSets/Main/{name}.txt", text)
    dataset = read_dataset(tmp_path)
    assert list_contents(dataset) == {
        "train": [("a.jpg", "rust")],
        "valid": [("b.jpg", "rust")],
        "test": [("c.jpg", "rust")],
    }
    assert get_note(dataset, "no XML file") == "(1): gone."
    assert get_note(dataset, "in no split") == "(1): VOC2007/JPEGImages/d.jpg."


def test_annotations_beside_the_photos_are_read(tmp_path: Path) -> None:
    for split, label in (("TRAIN", "=1+1"), ("TEST", "<b>")):
        write_photo(tmp_path / split / "a.jpg")
        write_file(tmp_path / split / "a.xml", format_voc_xml([(label, 1, 1, 9, 9)]))
    expected = {"train": [("a.jpg", "=1+1")], "test": [("a.jpg", "<b>")]}
    assert list_contents(read_dataset(tmp_path)) == expected


def test_file_stem_takes_precedence_over_filename_tag(tmp_path: Path) -> None:
    for name in ("a.jpg", "b.jpg"):
        write_photo(tmp_path / name)
        write_file(tmp_path / f"for-{name}.xml", format_voc_xml([RUST_BOX], filename=name))
    write_file(tmp_path / "a.xml", format_voc_xml([]))
    dataset = read_dataset(tmp_path)
    assert list_contents(dataset) == {"all": [("a.jpg",), ("b.jpg", "rust")]}
    assert get_note(dataset, "photo is missing") == "(1): for-a.jpg.xml."


def test_coordinates_are_one_based_and_parts_are_ignored(tmp_path: Path) -> None:
    write_photo(tmp_path / "a.jpg")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>{}</xmax><ymax>40</ymax></bndbox>"
    leaf = f"<part><name>tip</name>{box.format(5)}</part><name> rust </name>{box.format(80)}"
    write_file(
        tmp_path / "a.xml", f'<annotation xmlns="urn:x"><object>{leaf}</object></annotation>'
    )
    assert list_boxes(read_dataset(tmp_path)) == [("rust", 0, 0, 80, 40)]


def test_malformed_files_and_entities_are_noted(tmp_path: Path) -> None:
    entity = '<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>'
    for name, text in {"a": format_voc_xml([RUST_BOX]), "b": "<annotation>", "c": entity}.items():
        write_photo(tmp_path / f"{name}.jpg")
        write_file(tmp_path / f"{name}.xml", text)
    dataset = read_dataset(tmp_path)
    assert list_boxes(dataset) == [RUST_BOX]
    assert get_note(dataset, "cannot be read").startswith("(2): b.xml (no element found")
