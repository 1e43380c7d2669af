"""Finds the photos and videos in a directory tree."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from leafscope.core.ledger import LEDGER_FILE, read_origins
from leafscope.imaging.formats.captures import find_band_files, find_envi_files

ANNOTATED_SUFFIX = ".leafscope.jpg"
MASK_SUFFIX = ".mask.leafscope.png"
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".3gp", ".mts")

# A downloaded file may keep the query or fragment of its URL, as in `leaf.jpg?w=300`.
_PHOTO_NAME = re.compile(
    r"\.(jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|avif|hei[cf]|hif)([?&#][^/]*)?$", re.IGNORECASE
)
_SYSTEM_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_OUTPUT_SUFFIXES = (ANNOTATED_SUFFIX, ".leafscope.png", ".leafscope.tif")
# White and dark references, as Specim and Headwall software names them.
_REFERENCE_NAME = re.compile(
    r"(.*[_ -])?(white|dark|whitedark)[_ -]?ref(erence)?([^a-z].*)?\.(hdr|tiff?)", re.IGNORECASE
)


def is_ignored_name(name: str) -> bool:
    """Return whether a file or directory is hidden, a system file or an output of Leafscope."""
    return name.startswith(".") or name.endswith(_OUTPUT_SUFFIXES) or name in _SYSTEM_NAMES


def is_photo_name(name: str) -> bool:
    """Return whether `name` has the extension of a supported image format and is not ignored."""
    return not is_ignored_name(name) and _PHOTO_NAME.search(name) is not None


def is_leaf_photo_name(name: str) -> bool:
    """Return whether `name` is that of a photo other than a white or dark reference."""
    return is_photo_name(name) and not _REFERENCE_NAME.fullmatch(name)


def select_video_names(names: Collection[str]) -> list[str]:
    """Return the sorted video names, except clips that a phone saved with a same-named photo."""
    photo_stems = {os.path.splitext(name)[0] for name in names if is_photo_name(name)}
    videos = (n for n in names if n.lower().endswith(VIDEO_SUFFIXES) and not is_ignored_name(n))
    return sorted(name for name in videos if os.path.splitext(name)[0] not in photo_stems)


def find_photos(
    directory: Path, include_videos: bool = False, follow_internal_links: bool = False
) -> Iterator[Path]:
    """Yield the photos under `directory` recursively, in name order.

    A multi-file capture is yielded once. White and dark references are omitted, as is a stack that
    `leafscope bands` derived from a capture in `directory`. Directories that cannot be listed are
    yielded last, so that the decoder reports them like any unreadable photo.
    `follow_internal_links` is as in `walk_directories`.
    """
    root, errors = directory.resolve(), list[OSError]()
    for parent, names in walk_directories(directory, errors, follow_internal_links):
        origins = read_origins(parent) if LEDGER_FILE in names else {}
        derived = {n for n, path in origins.items() if path.is_relative_to(root) and path.exists()}
        yield from _select_captures(parent, sorted(set(names) - derived))
        yield from (parent / name for name in (select_video_names(names) if include_videos else ()))
    yield from (Path(error.filename) for error in errors)


def walk_directories(
    top: Path, errors: list[OSError], follow_internal_links: bool
) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory under `top` once, with its file names, following symbolic links.

    Args:
        top: The root of the walk.
        errors: Receives an error for each directory that cannot be listed.
        follow_internal_links: Also follow a link whose target the walk reaches anyway. The first
            path visited then names the directory; a data set's layout may depend on a link's name.
            Otherwise the directory keeps its real name, which a survey may use as the plot name.
    """
    root, visited = top.resolve(), set[Path]()

    def is_skipped(path: Path) -> bool:
        if is_ignored_name(path.name):
            return True
        if follow_internal_links or not (path.is_symlink() and path.resolve().is_relative_to(root)):
            return False
        return not any(map(is_ignored_name, path.resolve().relative_to(root).parts))

    for name, subdirectories, file_names in os.walk(top, onerror=errors.append, followlinks=True):
        parent = Path(name)
        if (resolved := parent.resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(d for d in subdirectories if not is_skipped(parent / d))
        yield parent, file_names


def _select_captures(directory: Path, names: list[str]) -> Iterator[Path]:
    """Yield one file for each capture among `names`."""
    seen_band_files: set[Path] = set()
    for name in names:
        path = directory / name
        if path in seen_band_files or is_ignored_name(name) or _REFERENCE_NAME.fullmatch(name):
            continue
        if is_photo_name(name):
            seen_band_files.update(find_band_files(path))
            yield path
        elif name.lower().endswith(".hdr") and (envi_files := find_envi_files(path)):
            # ENVI also writes a sidecar header for a TIFF, which is yielded under its own name.
            tiff_names = {path.stem + suffix for suffix in ("", ".tif", ".tiff")}
            if len(envi_files) == 2 or tiff_names.isdisjoint(names):
                yield path
