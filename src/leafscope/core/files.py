"""Atomic writes, hashes and safe output names."""

import hashlib
import os
import re
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from leafscope.core.temporary import create_temporary_directory, remove_abandoned_directories


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block ends without an error."""
    if path.exists() and not path.is_file():
        yield path  # A pipe or a device must be written to, not replaced.
        return
    path = path.resolve()
    _clean_directory_once(path.parent)
    with create_temporary_directory(path.parent, clean_parent=False) as directory:
        yield directory / path.name
        os.replace(directory / path.name, path)


# A cache directory gets thousands of writes, and listing it for each would be quadratic.
_clean_directory_once = lru_cache(maxsize=1024)(remove_abandoned_directories)


@contextmanager
def write_directory_atomically(path: Path, check: Callable[[Path], None]) -> Iterator[Path]:
    """Yield an empty directory that replaces `path` after the block, unless `check` raises."""
    path = path.resolve()
    with create_temporary_directory(path.parent) as directory:
        (staging := directory / "new").mkdir()
        yield staging
        check(path)
        # Outside the temporary directory, so that a kill between the renames cannot delete it.
        backup_path = path.with_name(f".leafscope-replaced-{uuid.uuid4().hex[:8]}")
        if path.exists():
            path.rename(backup_path)
        staging.rename(path)
        if backup_path.exists():
            backup_path.rename(directory / "old")


def write_text(path: Path, text: str) -> None:
    """Write `text` atomically as UTF-8, escaping characters that cannot be encoded."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def hash_bytes(content: bytes) -> str:
    """Return the hexadecimal SHA-256 digest of `content`."""
    return hashlib.sha256(content).hexdigest()


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def build_output_name(source: Path, suffix: str) -> str:
    """Return a portable file name that is deterministic and unique to the path of `source`."""
    stem = sanitise_filename(source.stem) or "photo"
    return f"{stem}-{hash_bytes(os.fsencode(source.absolute()))[:10]}{suffix}"


def sanitise_filename(name: str) -> str:
    """Reduce `name` to at most 60 ASCII letters, digits, `_` and `-`; the result may be empty."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Za-z0-9_-]+", "_", ascii_name).strip("_-")[:60]
