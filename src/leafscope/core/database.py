"""SQLite files with an application ID, a format version and ordered migrations."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from leafscope.core.errors import DatasetError

Migration = Callable[[sqlite3.Connection, Path], None]
"""Converts the open database, which is at that path, to the next format version."""


@dataclass(frozen=True)
class DatabaseSchema:
    """The tables and version history of one kind of SQLite file.

    Attributes:
        name: The name of this kind of file in error messages.
        application_id: The value of `PRAGMA application_id`.
        format_version: The current value of `PRAGMA user_version`.
        tables: The SQL statements that create an empty database in the current format.
        migrations: In order; the last one produces `format_version`.
    """

    name: str
    application_id: int
    format_version: int
    tables: Sequence[str]
    migrations: Sequence[Migration] = ()

    @contextmanager
    def open_database(self, path: Path) -> Iterator[sqlite3.Connection]:
        """Open `path`, atomically creating the tables or migrating an older format if needed."""
        with self.open_unmigrated(path) as database:
            with open_transaction(database):
                if (version := self.read_format(database, path)) is None:
                    for statement in self.tables:
                        database.execute(statement)
                    database.execute(f"PRAGMA application_id = {self.application_id}")
                elif version < self.format_version:
                    for migrate in self.migrations[version - self.format_version :]:
                        migrate(database, path)
                if version != self.format_version:
                    database.execute(f"PRAGMA user_version = {self.format_version}")
            yield database

    def read_format(self, database: sqlite3.Connection, path: Path) -> int | None:
        """Return the file's format version, or None if the database is empty.

        Raises:
            DatasetError: The application ID differs, or the format version is unsupported.
        """
        application_id: int = database.execute("PRAGMA application_id").fetchone()[0]
        version: int = database.execute("PRAGMA user_version").fetchone()[0]
        table_count: int = database.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if not (application_id or table_count):
            return None
        if application_id != self.application_id:
            raise DatasetError(f"{path} is another program's database, not a {self.name}")
        if not 0 <= self.format_version - version <= len(self.migrations):
            supported = f"this release reads format {self.format_version}"
            raise DatasetError(f"{path} has format {version}, but {supported}; upgrade Leafscope")
        return version

    @contextmanager
    def open_unmigrated(self, path: Path) -> Iterator[sqlite3.Connection]:
        """Open `path` without migrating it, and convert SQLite errors to `DatasetError`."""
        try:
            with closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as database:
                yield database
        except sqlite3.DatabaseError as error:
            raise DatasetError(f"cannot use the {self.name} {path}: {error}") from error


@contextmanager
def open_transaction(database: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    """Run the block in a write transaction, which is rolled back if the block raises."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        yield database
