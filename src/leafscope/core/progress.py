"""Progress callbacks, which keep long-running jobs independent of the user interface."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class ProgressCallback(Protocol):
    """Wraps an iterable to report how much of it has been consumed."""

    def __call__(self, items: Iterable[Item], total: int, title: str) -> Iterable[Item]:
        """Yield `items` unchanged; `total` is their count and `title` names the stage."""


def ignore_progress(items: Iterable[Item], total: int, title: str) -> Iterable[Item]:
    """Return `items` without reporting progress; the default `ProgressCallback`."""
    return items


def print_skipped_photo(photo: str, cause: str) -> None:
    """Print that `photo` was skipped, and why."""
    print(f"Skipped {photo}: {cause}")
