"""The label store: one SQLite file, to which each annotation is committed at once."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import TypeAdapter

from leafscope.core.database import DatabaseSchema, open_transaction
from leafscope.core.types import Box
from leafscope.inference.model_directory import FrozenModel

# `answers` is a log of annotations, so that a later one or an import can be undone. `files` caches
# content hashes by file signature, and `looks` caches embeddings by photo and cache key.
_TABLES = (
    """CREATE TABLE answers (
        id INTEGER PRIMARY KEY, step INTEGER NOT NULL, photo TEXT NOT NULL, path TEXT NOT NULL,
        leaves TEXT NOT NULL, given TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)""",
    "CREATE INDEX steps ON answers (step)",
    "CREATE TABLE files (stamp TEXT PRIMARY KEY, photo TEXT NOT NULL)",
    "CREATE TABLE looks (photo TEXT, recipe TEXT, look BLOB NOT NULL, PRIMARY KEY (photo, recipe))",
)
SCHEMA = DatabaseSchema("label store", 0x4C536C62, 1, _TABLES)


class LeafAnnotation(FrozenModel):
    """One leaf's conditions, the main one first. Without a `box`, it is the photo's main leaf."""

    labels: tuple[str, ...]
    box: Box | None = None


PhotoAnnotation = tuple[LeafAnnotation, ...]
"""A photo's leaves; empty if the photo was skipped."""

_ADAPTER = TypeAdapter(PhotoAnnotation)


class LabelStore:
    """Annotations and caches. A photo's key is its content hash, so labels survive a move."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._open_transaction():
            pass  # rejects a file of another kind at once

    def read_annotations(self) -> dict[str, PhotoAnnotation]:
        """Return the latest annotation of each photo, by key."""
        with self._open_transaction() as database:
            rows = database.execute("SELECT photo, leaves FROM answers ORDER BY id")
            return {key: _ADAPTER.validate_json(leaves) for key, leaves in dict(rows).items()}

    def add_annotations(self, entries: Iterable[tuple[str, str, PhotoAnnotation]]) -> None:
        """Append `(key, path, annotation)` entries atomically, as one step of the undo history."""
        insert = "INSERT INTO answers (step, photo, path, leaves) VALUES (?, ?, ?, ?)"
        with self._open_transaction() as database:
            (step,) = database.execute("SELECT ifnull(max(step), 0) + 1 FROM answers").fetchone()
            rows = ((step, key, path, _ADAPTER.dump_json(a).decode()) for key, path, a in entries)
            database.executemany(insert, rows)

    def undo_step(self) -> list[str]:
        """Delete the last step, and return the keys of its photos."""
        last_step = "FROM answers WHERE step = (SELECT max(step) FROM answers)"
        with self._open_transaction() as database:
            keys = [key for (key,) in database.execute(f"SELECT photo {last_step}")]
            database.execute(f"DELETE {last_step}")
        return keys

    def replace_hash(self, old_hash: str, new_hash: str) -> None:
        """Move the annotations and embeddings of a photo whose bytes change and pixels do not."""
        hashes = new_hash, old_hash
        with self._open_transaction() as database:
            database.execute("UPDATE answers SET photo = ? WHERE photo = ?", hashes)
            database.execute("UPDATE OR REPLACE looks SET photo = ? WHERE photo = ?", hashes)

    def read_hashes(self) -> dict[str, str]:
        """Return the cached content hashes, by file signature."""
        with self._open_transaction() as database:
            return dict(database.execute("SELECT stamp, photo FROM files"))

    def save_hashes(self, hashes: Iterable[tuple[str, str]]) -> None:
        """Cache `(file signature, content hash)` pairs."""
        with self._open_transaction() as database:
            database.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", hashes)

    def read_embeddings(self, cache_key: str) -> Iterator[tuple[str, bytes]]:
        """Yield the photo key and content of each embedding that is cached under `cache_key`."""
        with self._open_transaction() as database:
            yield from database.execute("SELECT photo, look FROM looks WHERE recipe=?", [cache_key])

    def save_embeddings(self, cache_key: str, embeddings: Iterable[tuple[str, bytes]]) -> None:
        """Cache `(photo key, content)` pairs under `cache_key`."""
        rows = [(key, cache_key, content) for key, content in embeddings]
        with self._open_transaction() as database:
            database.executemany("INSERT OR REPLACE INTO looks VALUES (?, ?, ?)", rows)

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a connection per transaction, so that any thread or process may use the store."""
        with SCHEMA.open_database(self.path) as database, open_transaction(database):
            yield database
