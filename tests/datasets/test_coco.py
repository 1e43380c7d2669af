"""The COCO layout."""

import json
from pathlib import Path

import pytest

from leafscope.core.errors import DatasetError
from leafscope.datasets import read_dataset

from .builders import (
    RUST_BOX,
    format_coco_json,
    get_note,
    list_boxes,
    list_contents,
    write_file,
    write_photo,
)


@pytest.mark.parametrize(
    ("photo_pattern", "annotation_pattern"),
    [
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images/{}", "annotations/{}.json"),
        ("{}", "{}/_annotations.coco.json"),
    ],
)
def test_class_ids_may_differ_between_splits(
    tmp_path: Path, photo_pattern: str, annotation_pattern: str
) -> None:
    for split, classes in (("train", ["rust", "spot"]), ("val", ["spot", "rust"])):
        write_photo(tmp_path / photo_pattern.format(split) / "a.jpg")
        write_file(
            tmp_path / annotation_pattern.format(split),
            format_coco_json({"a.jpg": [RUST_BOX]}, classes=classes),
        )
    write_file(tmp_path / "annotations/captions_train.json", '{"images": [], "annotations": []}')
    dataset = read_dataset(tmp_path)
    assert list_contents(dataset) == {"train": [("a.jpg", "rust")], "valid": [("a.jpg", "rust")]}
    assert dataset.split("val")[0].path == tmp_path / photo_pattern.format("val") / "a.jpg"
    assert get_note(dataset, "by name").startswith("(2)")
    assert get_note(dataset, "declared classes") == "(1): spot."
    assert list(read_dataset(tmp_path / annotation_pattern.format("val")).splits) == ["valid"]


def test_missing_photo_does_not_resolve_to_another_split(tmp_path: Path) -> None:
    write_photo(tmp_path / "train/a.jpg")
    write_photo(tmp_path / "val/b.jpg")
    write_file(
        tmp_path / "annotations/train.json",
        format_coco_json({"a.jpg": [RUST_BOX], "b.jpg": [RUST_BOX]}),
    )
    assert list_contents(read_dataset(tmp_path)) == {"train": [("a.jpg", "rust")]}


def test_invalid_annotations_are_skipped_and_noted(tmp_path: Path) -> None:
    write_photo(tmp_path / "a.jpg")
    document = json.loads(format_coco_json({"a.jpg": [RUST_BOX]}))
    changes = [{"image_id": "0"}, {"iscrowd": 1}, {"category_id": 7}, {"bbox": []}, {"image_id": 9}]
    document["annotations"] = [document["annotations"][0] | change for change in changes]
    dataset = read_dataset(write_file(tmp_path / "leaves.json", json.dumps(document)))
    assert list_boxes(dataset) == [RUST_BOX]
    for phrase in ("crowd", "unknown class", "not numbers"):
        assert get_note(dataset, phrase) == "(1): a.jpg."
    assert get_note(dataset, "photo is missing") == "(1): leaves.json (image id 9)."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"images": [', "not valid UTF-8 JSON"),
        ("[]", "expected one JSON object"),
        ('{"images": [{"id": 1}]}', "images.0.file_name"),
        (
            format_coco_json({"a": [], "b": []}).replace('"id": 1', '"id": 0'),
            "one id to different images",
        ),
    ],
)
def test_malformed_file_error_names_the_cause(tmp_path: Path, text: str, cause: str) -> None:
    write_file(tmp_path / "annotations.json", text)
    with pytest.raises(DatasetError, match=cause):
        read_dataset(tmp_path)
