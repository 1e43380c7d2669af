"""The output ledger: which command wrote each file of a directory, and from which inputs."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from leafscope.core.database import DatabaseSchema, open_transaction

LEDGER_FILE = ".leafscope-outputs"
_DIGEST_SIZE = 8  # bytes
_SCHEMA = DatabaseSchema(
    "output ledger",
    0x4C536F6C,
    1,
    [
        """CREATE TABLE outputs (
            name BLOB, sha256 TEXT, command TEXT NOT NULL, inputs BLOB NOT NULL, origin BLOB,
            PRIMARY KEY (name, sha256))"""
    ],
)

InputDigest = tuple[bytes, bytes]
"""Hashes of an input's absolute path and of its path from the output directory.

Either identifies it, so the outputs can move alone or together with the inputs. Only hashes are
stored, because output directories get shared.
"""


class LedgerEntry(NamedTuple):
    """The content hash of an output file, and the command and inputs that produced it."""

    sha256: str
    command: str
    inputs: list[InputDigest]


def digest_input(identifier: str | Path, directory: Path) -> InputDigest:
    """Hash a path, or a string such as a shipped model's name. `directory` must be resolved."""
    if isinstance(identifier, str):
        return _hash_text(identifier), _hash_text(identifier)
    absolute = os.path.realpath(identifier)
    return _hash_text(absolute), _hash_text(_make_relative(absolute, directory))


class InputSet:
    """The inputs of a run, to compare with those of an earlier one."""

    def __init__(self, digests: Iterable[InputDigest]) -> None:
        self._hashes = {part for digest in digests for part in digest}

    def contains_path(self, path: Path) -> bool:
        """Return whether the resolved `path` is one of the inputs."""
        return _hash_text(os.path.realpath(path)) in self._hashes

    def count_missing(self, digests: Iterable[InputDigest]) -> int:
        """Return how many of `digests` match none of the inputs."""
        return sum(self._hashes.isdisjoint(digest) for digest in digests)


class OutputLedger:
    """The ledger of one directory. The first `add_entry` creates its file.

    `resources` closes the database connection.
    """

    def __init__(self, directory: Path, resources: ExitStack) -> None:
        self._path, self._resources = directory / LEDGER_FILE, resources

    def find_entries(self, name: str) -> list[LedgerEntry]:
        """Return the entries for a file name: two if a process died while replacing the file."""
        if not self._path.exists():
            return []
        query = "SELECT sha256, command, inputs FROM outputs WHERE name = ?"
        with closing(self._database.execute(query, [os.fsencode(name)])) as rows:
            return [LedgerEntry(row[0], row[1], _unpack_digests(row[2])) for row in rows]

    def add_entry(self, name: str, entry: LedgerEntry, origin: Path | None = None) -> None:
        """Record a file before it is moved into the directory, beside any earlier entry.

        `origin` is the image that the file is a processed copy of; see `read_origins`.
        """
        directory = self._path.parent.resolve()
        origin_path = origin and os.fsencode(_make_relative(os.path.realpath(origin), directory))
        inputs = b"".join(part for digest in entry.inputs for part in digest)
        row = os.fsencode(name), entry.sha256, entry.command, inputs, origin_path
        self._database.execute("INSERT OR REPLACE INTO outputs VALUES (?, ?, ?, ?, ?)", row)

    @contextmanager
    def supersede_entries(self, name: str, sha256: str) -> Iterator[None]:
        """Exclude other writers during the block, then drop the other entries for `name`."""
        with open_transaction(self._database):
            yield
            statement = "DELETE FROM outputs WHERE name = ? AND sha256 != ?"
            self._database.execute(statement, [os.fsencode(name), sha256])

    @cached_property
    def _database(self) -> sqlite3.Connection:
        with suppress(OSError):
            self._path.touch(exist_ok=False)
            # Everyone who may write to a shared directory needs its ledger.
            self._path.chmod(self._path.parent.stat().st_mode & 0o666)
        database = self._resources.enter_context(_SCHEMA.open_database(self._path))
        # An entry lost to a power cut only blocks an overwrite, so it needs no disk flush.
        database.execute("PRAGMA synchronous = OFF")
        return database


def read_origins(directory: Path) -> dict[str, Path]:
    """Return the resolved path of the original of each processed copy in `directory`, by name."""
    uri = f"{(directory / LEDGER_FILE).absolute().as_uri()}?mode=ro"
    query = "SELECT name, origin FROM outputs WHERE origin IS NOT NULL"
    # Images stay readable when the ledger beside them is not.
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, uri=True)) as database:
        return {
            os.fsdecode(name): (directory / os.fsdecode(origin)).resolve()
            for name, origin in database.execute(query)
        }
    return {}


def _make_relative(absolute: str, directory: Path) -> str:
    try:
        return os.path.join(os.curdir, os.path.relpath(absolute, directory))
    except ValueError:  # on another Windows drive
        return absolute


def _hash_text(text: str) -> bytes:
    return hashlib.blake2b(os.fsencode(text), digest_size=_DIGEST_SIZE).digest()


def _unpack_digests(blob: bytes) -> list[InputDigest]:
    parts = [blob[start : start + _DIGEST_SIZE] for start in range(0, len(blob), _DIGEST_SIZE)]
    return list(zip(parts[::2], parts[1::2], strict=True))
