"""The YOLO layout."""

from pathlib import Path

import pytest

from leafscope.core.errors import DatasetError
from leafscope.datasets import read_dataset

from .builders import (
    RUST_BOX,
    format_yolo_rows,
    get_note,
    list_boxes,
    list_contents,
    write_file,
    write_photo,
)

NAMES_YAML = "names: [rust, healthy]\n"
EXPECTED_CONTENTS = {"train": [("a.jpg", "rust")], "valid": [("a.jpg", "rust")]}


def write_two_splits(root: Path, pattern: str = "{split}/{kind}") -> None:
    for split in ("train", "val"):
        write_photo(root / pattern.format(split=split, kind="images") / "a.jpg")
        write_file(
            root / pattern.format(split=split, kind="labels") / "a.txt",
            format_yolo_rows([RUST_BOX]),
        )


@pytest.mark.parametrize(
    ("pattern", "settings"),
    [
        ("{split}/{kind}", "train: train/images\nval: val/images"),
        ("{split}/{kind}", "train: ../train/images\nval: ../val/images\ntest:"),
        ("{split}/{kind}", "train: /content/x/train/images\nval: C:\\x\\val\\images"),
        ("{split}/{kind}", ""),
        ("{kind}/{split}", "path: ../elsewhere\ntrain: [images/train]\nval: images/val"),
        ("../data/{kind}/{split}", "path: ../data\ntrain: images/train\nval: images/val"),
        ("{split}", "train: train\nval: val"),
    ],
)
def test_directory_structures_are_read(tmp_path: Path, pattern: str, settings: str) -> None:
    config = write_file(tmp_path / "set/data.yaml", NAMES_YAML + settings)
    write_two_splits(config.parent, pattern)
    for path in (config, config.parent):
        dataset = read_dataset(path)
        assert (dataset.name, dataset.layout, list_contents(dataset)) == (
            "set",
            "YOLO",
            EXPECTED_CONTENTS,
        )
        assert dataset.notes == ("Left out declared classes that have no sample (1): healthy.",)


def test_list_files_assign_splits(tmp_path: Path) -> None:
    for name in "abc":
        write_photo(tmp_path / f"images/{name}.jpg")
        write_file(tmp_path / f"labels/{name}.txt", format_yolo_rows([RUST_BOX]))
    write_file(tmp_path / "train.txt", "./images/b.jpg\n./images/gone.jpg\n")
    write_file(tmp_path / "val.txt", "/home/someone/set/images/a.jpg\r\n")
    write_file(
        tmp_path / "data.yaml", NAMES_YAML + "train: train.txt\nval: val.txt\ntest: test/images"
    )
    dataset = read_dataset(tmp_path)
    assert list_contents(dataset) == {"train": [("b.jpg", "rust")], "valid": [("a.jpg", "rust")]}
    assert get_note(dataset, "photo is missing") == "(1): ./images/gone.jpg (train.txt)."
    assert get_note(dataset, "in no split") == "(1): images/c.jpg."
    assert get_note(dataset, "missing paths") == "(1): test/images."


def test_directory_used_for_two_splits_is_noted(tmp_path: Path) -> None:
    write_two_splits(tmp_path, "{kind}")
    dataset = read_dataset(
        write_file(tmp_path / "data.yaml", NAMES_YAML + "train: images\nval: images")
    )
    assert list_contents(dataset) == EXPECTED_CONTENTS
    assert get_note(dataset, "more than one split") == "(1): images/a.jpg."


@pytest.mark.parametrize("name", ["no", "010", "=1+1", "<b>"])
def test_class_names_are_parsed_as_strings(tmp_path: Path, name: str) -> None:
    write_two_splits(tmp_path)
    write_file(tmp_path / "data.yaml", f"names:\n  1: other\n  0: {name}\n")
    assert read_dataset(tmp_path).labels == (name,)


def test_class_indices_may_differ_between_splits(tmp_path: Path) -> None:
    write_two_splits(tmp_path)
    write_file(tmp_path / "train/labels/classes.txt", "rust\nhealthy\n")
    write_file(tmp_path / "val/labels/classes.txt", "\ufeffhealthy\r\nrust\r\n")
    dataset = read_dataset(tmp_path)
    assert list_contents(dataset) == {"train": [("a.jpg", "rust")], "valid": [("a.jpg", "healthy")]}
    assert get_note(dataset, "by name") == "(2): train/labels/classes.txt, val/labels/classes.txt."


@pytest.mark.parametrize(
    ("row", "settings"),
    [
        ("0 0.125 0.125 0.375 0.3 0.2 0.625", ""),
        ("# leaf\n\n 0.0\t0.25 0.375  0.25 0.5 0.97\r\n", ""),
        ("0 0.25 0.375 0.25 0.5 0.9 0.9", "kpt_shape: [1, 2]"),
    ],
)
def test_polygon_confidence_and_keypoint_rows_are_parsed(
    tmp_path: Path, row: str, settings: str
) -> None:
    write_photo(tmp_path / "a.jpg")
    write_file(tmp_path / "a.txt", row)
    assert list_boxes(read_dataset(write_file(tmp_path / "data.yaml", NAMES_YAML + settings))) == [
        RUST_BOX
    ]


def test_invalid_rows_are_counted(tmp_path: Path) -> None:
    write_photo(tmp_path / "a.jpg")
    write_file(
        tmp_path / "a.txt",
        format_yolo_rows([RUST_BOX]) + "2 .5 .5 .2 .2\n-1 .5 .5 .2 .2\n0 0,5 1 1 1\n0 1",
    )
    dataset = read_dataset(write_file(tmp_path / "data.yaml", NAMES_YAML))
    assert list_boxes(dataset) == [RUST_BOX]
    assert get_note(dataset, "unknown class") == get_note(dataset, "not numbers") == "(2): a.jpg."


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.yaml", "names: [rust", "not valid UTF-8 YAML"),
        ("data.yaml", "nc: 2", "needs `names`"),
        ("readme.txt", "", "no data.yaml or classes.txt"),
    ],
)
def test_missing_class_names_are_rejected(tmp_path: Path, name: str, text: str, cause: str) -> None:
    write_two_splits(tmp_path)
    write_file(tmp_path / name, text)
    with pytest.raises(DatasetError, match=cause):
        read_dataset(tmp_path)


def write_indexed_photos(root: Path, indices: list[int]) -> None:
    for index in indices:
        write_photo(root / f"{index}.jpg")
        write_file(root / f"{index}.txt", f"{index} .5 .5 .4 .4\n")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("classes.txt", "rust\n\nminer\nphoma\n", {0: "rust", 2: "miner"}),
        ("obj.names", "rust\r\n \r\nminer\r\nphoma\r\n\r\n", {2: "miner", 3: "phoma"}),
        ("classes.names", "\nrust\nminer\n", {1: "rust", 2: "miner"}),
        ("classes.txt", "rust\x0cleaf\nminer\n\n\n", {1: "miner"}),
        ("data.yaml", "nc: 3\nnames:\n- rust\n-\n\n- miner\n", {0: "rust", 2: "miner"}),
    ],
)
def test_blank_line_does_not_shift_class_names(tmp_path: Path, name, text, expected) -> None:
    write_indexed_photos(tmp_path, list(expected))
    write_file(tmp_path / name, text)
    assert list_contents(read_dataset(tmp_path)) == {
        "all": [(f"{index}.jpg", label) for index, label in expected.items()]
    }


@pytest.mark.parametrize(
    ("name", "text", "indices", "message"),
    [
        ("classes.txt", "rust\n\nminer\n", [0, 1], "classes.txt line 2 is blank"),
        ("classes.txt", "\nrust\nminer\n", [1], "classes.txt line 1 is blank"),
        ("data.yaml", "nc: 3\nnames: [rust miner, phoma]", [1], "`nc: 3` but 2 `names`"),
    ],
)
def test_ambiguous_class_list_is_rejected(tmp_path: Path, name, text, indices, message) -> None:
    write_indexed_photos(tmp_path, indices)
    write_file(tmp_path / name, text)
    with pytest.raises(DatasetError, match=message):
        read_dataset(tmp_path)
