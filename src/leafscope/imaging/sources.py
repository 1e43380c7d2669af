"""Expands a caller's paths, directories and in-memory images into one source for each capture."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeGuard

from leafscope.core.errors import ImageError, UsageError
from leafscope.imaging.discovery import find_photos
from leafscope.imaging.formats.captures import list_capture_files
from leafscope.imaging.formats.pages import check_page_count
from leafscope.imaging.formats.reader import count_pages, list_page_names
from leafscope.imaging.types import SOURCE_TYPES, FilePath, ImageSource


class ExpandedSources(list[ImageSource]):
    """A list of sources that are already split into pages.

    Counting pages opens every file. A caller that needs the list before it passes the list on
    wraps the output of `Camera.expand` in this class, so that the pages are not counted again.
    """


def expand_sources(
    photos: ImageSource | Iterable[ImageSource], prefer_bands: bool = False
) -> Iterator[ImageSource]:
    """Yield the output of `expand_files`, replacing a multi-page file by `FILE#page=N` names."""
    for photo in expand_files(photos):
        if is_path(photo) and (names := list_page_names(photo, prefer_bands)):
            yield from names if isinstance(photo, str) else map(Path, names)
        else:
            yield photo


def check_single_page(photo: ImageSource, result_source: str) -> None:
    """Raise `ImageError` if `result_source`, the name in a result, is one page of `photo`."""
    if is_path(photo) and result_source != (name := get_source_name(photo)):
        try:
            check_page_count(count_pages(photo))
        except ImageError as error:
            remedy = "or pass the path in a list for a result per page"
            raise ImageError(f"{name}: {error}, {remedy}") from error


def expand_files(photos: ImageSource | Iterable[ImageSource]) -> Iterator[ImageSource]:
    """Yield each source, replacing a directory by the photos in it.

    If several paths belong to one capture, as after shell globbing, only the first is yielded.
    """
    first_path_by_file: dict[Path, Path] = {}
    for photo in [photos] if isinstance(photos, SOURCE_TYPES) else photos:
        if not isinstance(photo, SOURCE_TYPES):
            found = type(photo).__name__
            raise UsageError(f"expected a path, bytes, an array or a PIL image, not {found}")
        if is_directory(photo):
            # An empty directory is yielded itself, so that it is reported like any invalid input.
            yield from list(find_photos(Path(photo))) or [Path(photo)]
        elif is_path(photo):
            path = Path(os.path.abspath(photo))
            if path not in first_path_by_file and len(files := list_capture_files(path)) > 1:
                first_path_by_file.update(dict.fromkeys(files, path))
            if first_path_by_file.get(path, path) == path:
                yield photo
        else:
            yield photo


def is_path(photo: ImageSource) -> TypeGuard[FilePath]:
    """Return whether `photo` is a path rather than in-memory data."""
    return isinstance(photo, str | os.PathLike)


def is_directory(photo: ImageSource) -> TypeGuard[FilePath]:
    """Return whether `photo` is the path of an existing directory."""
    return is_path(photo) and os.path.isdir(photo)


def get_source_name(photo: ImageSource) -> str:
    """Return the name of `photo` in results: its path, or a placeholder such as `<bytes>`."""
    if is_path(photo):
        return os.fspath(photo)
    return str(getattr(photo, "filename", "") or f"<{type(photo).__name__}>")
