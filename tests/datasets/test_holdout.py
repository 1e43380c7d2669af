"""Automatic validation splits."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest

from leafscope.core.errors import DatasetError
from leafscope.datasets import read_dataset, train_and_valid
from leafscope.datasets.twins import find_thumbnail_pairs, group_duplicates, twin_groups

from .builders import RUST_BOX, LabelledBox, write_annotations, write_photo


def write_photos(root: Path, counts: dict[str, int]) -> list[Path]:
    directories = Counter(counts).elements()
    return [
        write_photo(root / f"{name}/{i}.jpg", (128, 96), i) for i, name in enumerate(directories)
    ]


def write_resized_copy(original: Path, path: Path) -> Path:
    path.parent.mkdir(exist_ok=True)
    with PIL.Image.open(original) as image:
        image.resize((image.width * 2 // 3, image.height * 2 // 3)).save(path, quality=60)
    return path


def test_existing_splits_are_unchanged(tmp_path: Path) -> None:
    write_photos(tmp_path, {"train/rust": 2, "val/rust": 3})
    dataset = read_dataset(tmp_path)
    assert train_and_valid(dataset) == (dataset.splits["train"], dataset.splits["valid"])


@pytest.mark.integration
def test_a_fifth_of_each_class_is_held_out(tmp_path: Path) -> None:
    write_photos(tmp_path, {"train/a": 20, "train/b": 10, "train/c": 2, "train/d": 1, "test/a": 3})
    dataset = read_dataset(tmp_path)
    train, valid = train_and_valid(dataset)
    assert Counter(sample.label for sample in valid) == {"a": 4, "b": 2, "c": 1}
    assert train == tuple(sample for sample in dataset.split("train") if sample not in valid)
    assert train_and_valid(dataset)[1] == valid != train_and_valid(dataset, seed=1)[1]


@pytest.mark.integration
def test_a_rare_box_class_stays_in_training(tmp_path: Path) -> None:
    boxes: dict[str, list[LabelledBox]] = {
        path.name: [RUST_BOX] for path in write_photos(tmp_path, {"images": 5})
    }
    boxes["0.jpg"].append(("healthy", 1, 1, 9, 9))
    write_annotations(tmp_path, "YOLO", dict(boxes))
    dataset = read_dataset(tmp_path)
    for seed in range(10):
        assert [sample.labels for sample in train_and_valid(dataset, seed)[1]] == [("rust",)]


def test_test_photos_are_never_used(tmp_path: Path) -> None:
    write_photos(tmp_path, {"test/rust": 5})
    with pytest.raises(DatasetError, match="no 'train' split"):
        train_and_valid(read_dataset(tmp_path))


@pytest.mark.parametrize("seed", range(3))
def test_near_duplicates_stay_in_one_split(tmp_path: Path, seed: int) -> None:
    for path in write_photos(tmp_path, {"rust": 10}):
        write_resized_copy(path, tmp_path / f"spot/{path.stem}.webp")
    _, valid = train_and_valid(read_dataset(tmp_path), seed)
    assert list(Counter(sample.path.stem for sample in valid).values()) == [2, 2]


def test_similar_leaves_on_a_plain_background_are_not_near_duplicates(tmp_path: Path) -> None:
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{index}.jpg" for index in range(60)]
    for path in paths:
        image = PIL.Image.new("RGB", (192, 192), "white")
        draw = PIL.ImageDraw.Draw(image)
        draw.ellipse((30, 50, 160, 140), "green")
        for spot in rng.integers((60, 70), (130, 120), (3, 2)).tolist():
            draw.circle(spot, 5, "tan")
        image.save(path)
    paths.append(write_resized_copy(paths[0], tmp_path / "copy.jpg"))
    assert twin_groups(paths) == [[0, 60], *([index] for index in range(1, 60))]


def test_near_duplicates_are_found_among_thousands() -> None:
    rng = np.random.default_rng(0)
    originals = rng.integers(100, 140, (2000, 32, 32, 3), np.uint8)
    copies = originals[:100] + rng.integers(0, 8, (100, 32, 32, 3), np.uint8)
    groups = group_duplicates(2100, find_thumbnail_pairs([*originals, *copies]))
    assert [group for group in groups if len(group) > 1] == [[i, 2000 + i] for i in range(100)]


def test_file_in_two_splits_is_not_both_trained_on_and_scored(tmp_path: Path) -> None:
    for index in range(10):
        write_photo(tmp_path / f"rust/{index}.jpg", seed=index)
    dataset = read_dataset(tmp_path)
    samples = dataset.split("all")

    def split_samples(**splits):
        return train_and_valid(replace(dataset, splits={"train": samples, **splits}))

    assert split_samples(valid=samples[:2], test=samples[8:]) == (samples[2:8], samples[:2])
    assert split_samples(valid=samples) == train_and_valid(dataset)
    with pytest.raises(DatasetError, match="also in `test`"):
        split_samples(test=samples)
