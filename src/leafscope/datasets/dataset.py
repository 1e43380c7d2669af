"""The `Dataset` type and the parsing of split names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from leafscope.core.errors import DatasetError
from leafscope.core.types import Sample
from leafscope.datasets.notes import ProblemCase

SPLITS = ("train", "valid", "test")
UNSPLIT = "all"
"""The only split of a data set that defines none of `SPLITS`."""

_SPLIT_NAME = re.compile(
    r"(?:(?P<train>train(?:ing)?)|(?P<valid>val(?:id(?:ation)?)?|dev)|(?P<test>test(?:ing)?))"
    r"(?:[ _-]?(?:\d{4}|set|data|images))?",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A labelled data set, as `read_dataset` returns it.

    Attributes:
        name: The name of the root directory.
        layout: The detected layout, such as `YOLO` or `class folders`.
        splits: The samples of each non-empty split: `train`, `valid` and `test`, or `all`.
        labels: The classes that have samples, sorted.
        notes: One sentence for each kind of input that was skipped or corrected.
        root: The absolute path of the root directory.
        problems: Every case that `notes` summarises, with paths relative to `root`.
    """

    name: str
    layout: str
    splits: Mapping[str, tuple[Sample, ...]]
    labels: tuple[str, ...]
    notes: tuple[str, ...]
    root: Path
    problems: Mapping[str, tuple[ProblemCase, ...]]

    def split(self, name: str) -> tuple[Sample, ...]:
        """Return the samples of one split.

        Args:
            name: A key of `splits`, or a variant such as `val` or `Testing`.

        Returns:
            The samples in path order.

        Raises:
            DatasetError: The data set has no such split.
        """
        key = parse_split_name(name) or name.lower()
        if key not in self.splits:
            raise DatasetError(f"{self.name} has no {name!r} split, only: {', '.join(self.splits)}")
        return self.splits[key]


def parse_split_name(name: str) -> str | None:
    """Return the member of `SPLITS` that a name such as `Validation` or `train2017` denotes."""
    match = _SPLIT_NAME.fullmatch(name.strip())
    return match.lastgroup if match else None


def find_first_split(names: Iterable[str]) -> str | None:
    """Return the split of the first of `names` that denotes one."""
    return next(filter(None, map(parse_split_name, names)), None)
