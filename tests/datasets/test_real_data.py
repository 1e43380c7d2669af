"""The published sizes of the real data sets."""

from pathlib import Path

import pytest

from leafscope.datasets import read_dataset


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "layout", "class_count", "photo_counts", "label_count"),
    [
        ("plantdoc", "YOLO", 29, [1965, 348, 239], 7068 + 1256 + 454),
        ("plantvillage", "class folders", 34, [1632, 240, 474], 2346),
        ("beans", "class folders", 3, [390, 60, 128], 578),
        ("coffee", "CSV", 5, [248, 200], 448),
    ],
)
def test_published_counts(
    data: Path, name: str, layout: str, class_count: int, photo_counts: list[int], label_count: int
) -> None:
    dataset = read_dataset(data / name)
    assert (dataset.layout, len(dataset.labels)) == (layout, class_count)
    assert [len(split) for split in dataset.splits.values()] == photo_counts
    assert sum(len(s.labels) for split in dataset.splits.values() for s in split) == label_count
