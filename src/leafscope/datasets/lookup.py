"""Resolves the photo paths and normalises the names in a trial or survey table."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from leafscope.core.errors import DatasetError
from leafscope.datasets.directory import normalise_name, split_path


class PhotoPathIndex:
    """Finds a photo by the last components of its path, with or without the extension."""

    def __init__(self, photos: Iterable[str]) -> None:
        self._by_path = {os.path.abspath(photo): photo for photo in reversed(list(photos))}
        self._by_path_suffix: defaultdict[str, list[str]] = defaultdict(list)
        self._indexed_depths: set[int] = set()

    def find_photo(self, reference: str, base_directory: Path, location: str) -> str | None:
        """Return the photo that `reference` denotes, or None if there is none.

        Args:
            reference: The path as the table spells it.
            base_directory: The directory that a relative `reference` starts from.
            location: The table row, for the error message.

        Raises:
            DatasetError: `reference` matches several photos.
        """
        absolute_path = os.path.abspath(base_directory / reference.replace("\\", "/"))
        if exact_match := self._by_path.get(absolute_path):
            return exact_match
        parts = [part for part in split_path(reference) if part != ".."]
        # In an absolute path from another computer, only the last directory is likely to match.
        parts = parts[-2:] if PureWindowsPath(reference).anchor else parts
        if parts and len(parts) not in self._indexed_depths:
            self._indexed_depths.add(len(parts))
            for path, photo in self._by_path.items():
                path_suffix = normalise_name("/".join(path.split(os.sep)[-len(parts) :]))
                for key in {path_suffix, os.path.splitext(path_suffix)[0]}:
                    self._by_path_suffix[key].append(photo)
        matches = self._by_path_suffix.get(normalise_name("/".join(parts)), [])
        if len(matches) > 1:
            message = f"'{reference}' could be {matches[-1]} or {matches[-2]}"
            raise DatasetError(f"{location}: {message}; include its parent directory")
        return matches[0] if matches else None


class SpellingNormaliser:
    """Merges names that differ only in case, width, spacing or a final full stop: `A` and `a.`."""

    def __init__(self) -> None:
        self._first_spellings: dict[tuple[str, str], str] = {}

    def __call__(self, role: str, text: str) -> str:
        """Return the first spelling of `text` that was seen for `role`."""
        name = normalise_name(" ".join(unicodedata.normalize("NFKC", text).split()))
        # A lone full stop stays distinct from an empty cell.
        return self._first_spellings.setdefault((role, name.rstrip(". ") or name), text)
