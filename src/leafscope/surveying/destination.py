"""Selection of the output directory, and the check that it belongs to the surveyed tree."""

import glob
import html
import os
import re
import sqlite3
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import count, islice
from math import remainder
from pathlib import Path
from typing import NamedTuple

from leafscope.core.errors import DatasetError, OutputError
from leafscope.core.files import hash_bytes, sanitise_filename
from leafscope.imaging.discovery import is_ignored_name
from leafscope.surveying.inspection import inspect_file
from leafscope.surveying.schema import PROVISIONAL_PREFIX, SCHEMA, STORE_FILE
from leafscope.surveying.tree import ListedFile, PhotoTree, parse_file_size, remove_credentials

REPORT_FILE = "report.html"
OUTPUT_NAMES = (
    REPORT_FILE,
    *("incidence.csv", "incidence.parquet", "photos.csv", "photos.parquet"),
    *("leaves.csv", "leaves.parquet", "points.geojson", "grid.geojson"),
)
"""Every file that a run writes anew. `STORE_FILE` is updated in place."""

STORED_SAMPLE_SIZE, LISTED_SAMPLE_SIZE = 200, 20
MAX_NAME_BYTES = 100
SAME_FIELD_DEGREES = 0.02  # about 2 km


class DirectoryContent(IntEnum):
    """What a directory holds, by increasing evidence that it is the survey of a tree."""

    OTHER_FILES = 0
    OTHER_SURVEY = 1
    EMPTY = 2
    RELOCATED_SURVEY = 3
    SAME_SURVEY = 4


class TreeLocation(NamedTuple):
    """The location of a tree. Of a URL, only a digest without its credentials is stored.

    `relative_root` starts at the output directory, and so survives a move of the whole project.
    """

    digest: str
    root: bytes | None = None
    relative_root: bytes | None = None

    @classmethod
    def from_tree(cls, tree: PhotoTree, directory: Path) -> "TreeLocation":
        """Return the location of `tree`, for a survey in `directory`."""
        if tree.is_remote:
            url = f"{tree.root}/{tree.file_name}" if tree.file_name else tree.root
            return cls(hash_bytes(os.fsencode(remove_credentials(url))))
        root = os.fsencode(Path(tree.root).resolve() / (tree.file_name or ""))
        relative_root = None
        with suppress(ValueError):  # on another Windows drive
            relative_root = os.path.relpath(root, os.fsencode(directory.resolve()))
        return cls(hash_bytes(root), root, relative_root)


class _StoredFile(NamedTuple):
    path: str
    signature: str
    digest: str
    date: str | None
    latitude: float | None
    longitude: float | None


def record_location(database: sqlite3.Connection, tree: PhotoTree, directory: Path) -> None:
    """Replace the stored location by that of `tree`."""
    location = TreeLocation.from_tree(tree, directory)
    database.execute("DELETE FROM location")
    database.execute("INSERT INTO location VALUES (?, ?, ?)", location)


def choose_default_directory(tree: PhotoTree) -> Path:
    """Return the directory of this tree's survey, or else the first free one.

    The order is NAME-survey, NAME-survey-PARENT, then NAME-survey-2 and so on.
    """
    stem = f"{_sanitise_name(tree.name) or 'field'}-survey"
    ascii_stem = f"{sanitise_filename(tree.name) or 'field'}-survey"  # where format 1 surveys are
    existing = [*dict.fromkeys([stem, ascii_stem]), *sorted(glob.glob(f"{stem}-*"))]
    contents = {name: _probe_directory(Path(name), tree) for name in existing}
    if contents[best := max(existing, key=contents.__getitem__)] > DirectoryContent.EMPTY:
        return Path(best)
    paths = map(Path, _list_default_names(stem, tree))
    return next(path for path in paths if _probe_directory(path, tree) == DirectoryContent.EMPTY)


def check_destination(directory: Path, tree: PhotoTree, overwrite: bool) -> DirectoryContent:
    """Classify `directory`; raise `OutputError` if a survey of `tree` there would lose data."""
    content = _classify_directory(directory, tree)
    if content < DirectoryContent.EMPTY and not overwrite:
        is_survey = content == DirectoryContent.OTHER_SURVEY
        cause = "a survey of other photos" if is_survey else "other files than a survey"
        remedy = "choose another --out, or pass --overwrite to replace the results"
        raise OutputError(f"{directory} holds {cause}; {remedy}")
    return content


def _classify_directory(directory: Path, tree: PhotoTree) -> DirectoryContent:
    """Classify `directory` without writing to it, so that another tree's store is not migrated."""
    if not (directory / STORE_FILE).is_file():
        is_empty = all(is_ignored_name(path.name) for path in directory.glob("*"))
        is_empty = is_empty and not directory.is_file()
        return DirectoryContent.EMPTY if is_empty else DirectoryContent.OTHER_FILES
    location, files = _read_store(directory / STORE_FILE)
    current = TreeLocation.from_tree(tree, directory)
    if location and location.digest == current.digest:
        return DirectoryContent.SAME_SURVEY
    if location is None:
        if not files:
            return DirectoryContent.EMPTY
        is_same = _is_same_without_location(files, tree, directory)
    elif location.relative_root and location.relative_root == current.relative_root:
        is_same = True
    else:
        old_root = Path(os.fsdecode(location.root)) if location.root else None
        is_same = _is_relocated(files, tree, old_root)
    return DirectoryContent.RELOCATED_SURVEY if is_same else DirectoryContent.OTHER_SURVEY


def _probe_directory(path: Path, tree: PhotoTree) -> DirectoryContent:
    """Classify `path`. An unreadable store is an error, since it may be this tree's."""
    try:
        return _classify_directory(path, tree)
    except DatasetError as error:
        raise OutputError(f"{error}; move it away, or choose another --out") from error


def _read_store(path: Path) -> tuple[TreeLocation | None, list[_StoredFile]]:
    """Return the recorded location, and a deterministic sample of the last run's files."""
    with SCHEMA.open_unmigrated(path) as database:
        if (version := SCHEMA.read_format(database, path)) is None:
            return None, []
        if version == 1:
            location = None
            query = f"""SELECT DISTINCT path, stamp, '{PROVISIONAL_PREFIX}', date, latitude,
                longitude FROM results ORDER BY stamp LIMIT ?"""
        else:
            location = database.execute("SELECT * FROM location").fetchone()
            query = """SELECT path, stamp, digest, date, latitude, longitude FROM files
                ORDER BY is_present DESC, digest LIMIT ?"""
        rows = database.execute(query, [STORED_SAMPLE_SIZE]).fetchall()
    files = [_StoredFile(os.fsdecode(row[0]), *row[1:]) for row in rows]
    return TreeLocation(*location) if location else None, files


def _is_relocated(files: list[_StoredFile], tree: PhotoTree, old_root: Path | None) -> bool:
    """Return whether `tree` is a move or a full copy of `old_root`, and not a partial copy."""
    unmatched = [file for file in files if not _contains_file(tree, file)]
    remaining = [file for file in unmatched if old_root and os.path.exists(old_root / file.path)]
    if any(_contains_file(PhotoTree(str(old_root)), file) for file in remaining):
        return False
    return len(files) - len(unmatched) > len(remaining)


def _contains_file(tree: PhotoTree, file: _StoredFile) -> bool:
    signature = tree.read_signature(file.path) if tree.file_name in (None, file.path) else ""
    if not signature or parse_file_size(signature) != parse_file_size(file.signature):
        return False
    inspection = inspect_file(tree, ListedFile(file.path, signature))
    if not file.digest.startswith(PROVISIONAL_PREFIX):
        return inspection.digest == file.digest
    time, latitude, *_ = inspection.metadata
    has_same_origin = (time and time[:10], latitude) == (file.date, file.latitude)
    return signature == file.signature or has_same_origin or inspection.duration is not None


def _is_same_without_location(files: list[_StoredFile], tree: PhotoTree, directory: Path) -> bool:
    """Match a format 1 survey, which has no location but the tree's name in its report's title."""
    name = _read_report_title(directory / REPORT_FILE) or tree.name
    root = Path(tree.root).resolve()
    is_beside_output = name == tree.name and root.parent == directory.resolve().parent
    old_root = None
    if not (tree.is_remote or is_beside_output):
        candidates = [directory.resolve().parent / name, root.parent / name]
        with suppress(OSError, ValueError):
            candidates += root.parent.parent.glob(f"*/{glob.escape(name)}")
        old_root = next((p for p in candidates if p != root and _has_all_files(p, files)), None)
    if _is_relocated(files, tree, old_root):
        return True
    if old_root or name != tree.name or tree.file_name:
        return False
    # Every stored photo may have been archived, so look for a later visit to the same field.
    listed = [inspect_file(tree, f).metadata for f in islice(tree.list_files(), LISTED_SAMPLE_SIZE)]
    distances = [
        max(abs(new.latitude - old.latitude), abs(remainder(new.longitude - old.longitude, 360)))
        for new in listed
        if new.latitude is not None and new.longitude is not None
        for old in files
        if old.latitude is not None and old.longitude is not None
    ]
    if distances and min(distances) > SAME_FIELD_DEGREES:
        return False
    old_dates = [file.date for file in files if file.date]
    new_dates = [new.time[:10] for new in listed if new.time]
    is_later = bool(old_dates and new_dates) and min(new_dates) > max(old_dates)
    return is_beside_output or is_later


def _has_all_files(directory: Path, files: list[_StoredFile]) -> bool:
    pairs = ((PhotoTree(str(directory)).read_signature(f.path), f.signature) for f in files)
    return all(parse_file_size(actual) == parse_file_size(stored) for actual, stored in pairs)


def _read_report_title(path: Path) -> str | None:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        match = re.search("<title>(.*): Leafscope survey</title>", file.read(4096))
        return html.unescape(match[1]) if match else None
    return None


def _list_default_names(stem: str, tree: PhotoTree) -> Iterator[str]:
    yield stem
    if not tree.is_remote and (parent := Path(tree.root, tree.file_name or "").parent.name):
        yield f"{stem}-{_sanitise_name(parent) or 'field'}"
    yield from (f"{stem}-{index}" for index in count(2))


def _sanitise_name(name: str) -> str:
    """Keep the letters, marks and digits of any script; `sanitise_filename` keeps only ASCII."""
    characters = (
        character if unicodedata.category(character)[0] in "LMN" or character in "_-" else " "
        for character in unicodedata.normalize("NFC", name)
    )
    text = "_".join("".join(characters).split()).strip("_-")[:60]
    return text.encode()[:MAX_NAME_BYTES].decode(errors="ignore")
