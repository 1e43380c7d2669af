"""The tables of survey.sqlite, and the migrations from earlier formats."""

import json
import os
import sqlite3
from contextlib import suppress
from pathlib import Path

import pyarrow
from pyarrow import parquet

from leafscope.core.database import DatabaseSchema
from leafscope.core.files import hash_bytes
from leafscope.surveying.tree import STILL, SurveyItem, parse_file_size

STORE_FILE = "survey.sqlite"
# Format 1 has no content digests. Such a file has a provisional one until it is listed again.
PROVISIONAL_PREFIX = "provisional:"

# The column `stamp` holds a file signature, and `recipe` a cache key.
_FORMAT_2_TABLES = [
    # Where the photos were at the last run; see `destination.TreeLocation`.
    "CREATE TABLE location (digest TEXT NOT NULL, root BLOB, relative_root BLOB)",
    # A cache of `FileInspection`.
    """CREATE TABLE inspections (
        path BLOB, stamp TEXT, digest TEXT NOT NULL, capture_time TEXT, latitude REAL,
        longitude REAL, utc_offset INTEGER, is_utc INTEGER, duration REAL, page_count INTEGER,
        is_plain INTEGER, failed INTEGER, PRIMARY KEY (path, stamp))""",
    # Every file that counts, present or not. `original_path` precedes a move into an archive.
    # `date` and the position are the file's own; `table_plot` is NULL without a table row.
    """CREATE TABLE files (
        id INTEGER PRIMARY KEY, path BLOB NOT NULL, original_path BLOB NOT NULL, stamp TEXT,
        digest TEXT NOT NULL, is_present INTEGER NOT NULL, is_link INTEGER NOT NULL DEFAULT 0,
        recipe TEXT, capture_time TEXT, date TEXT, latitude REAL, longitude REAL,
        table_plot TEXT, table_plant TEXT, table_date TEXT, table_latitude REAL,
        table_longitude REAL, UNIQUE (path, digest))""",
    "CREATE INDEX files_by_digest ON files (digest)",
    # The frames or pages of a file that count.
    "CREATE TABLE parts (digest TEXT, second REAL, PRIMARY KEY (digest, second)) WITHOUT ROWID",
    """CREATE TABLE results (
        digest TEXT, second REAL, recipe TEXT, diagnosis TEXT NOT NULL, failed INTEGER NOT NULL,
        PRIMARY KEY (digest, second, recipe))""",
]
_THUMBNAILS_TABLE = "CREATE TABLE thumbnails (digest TEXT PRIMARY KEY, pixels BLOB NOT NULL)"
# The fields of an `ExperimentalUnit` as a JSON array, or NULL for a photo without a treatment.
_UNIT_COLUMN = "ALTER TABLE files ADD COLUMN table_unit TEXT"


def _migrate_format_1(database: sqlite3.Connection, path: Path) -> None:
    """Format 1 has one table of results by path and signature; placements are in photos.parquet."""
    database.create_function("compute_digest", -1, _compute_provisional_digest)
    database.create_function("format_source", 2, _format_source)
    database.execute("ALTER TABLE results RENAME TO old_results")
    for statement in _FORMAT_2_TABLES:
        database.execute(statement)
    _read_reported_rows(database, path.with_name("photos.parquet"))
    for statement in (
        # With max(), SQLite takes the other columns from the same row: the latest result.
        """CREATE TEMP TABLE versions AS
            SELECT max(rowid) AS id, path, stamp, recipe, date, latitude, longitude,
                compute_digest(path, stamp, second, diagnosis, date, latitude, longitude) AS digest
            FROM old_results WHERE NOT failed GROUP BY path, stamp""",
        "CREATE INDEX temp.versions_by_path ON versions (path, stamp)",
        """INSERT OR REPLACE INTO results SELECT digest, second, r.recipe, diagnosis, failed
            FROM old_results r JOIN versions USING (path, stamp) WHERE NOT failed
            ORDER BY r.rowid""",
        # A later version of a path is an edit, unless it has another date.
        """INSERT OR REPLACE INTO files (id, path, original_path, stamp, digest, is_present, recipe,
                capture_time, date, latitude, longitude)
            SELECT id, path, path, stamp, digest, 0, recipe, date, date, latitude, longitude
            FROM versions v WHERE NOT EXISTS (SELECT 1 FROM versions later
                WHERE later.path = v.path AND later.id > v.id AND ifnull(later.date = v.date, 1))
            ORDER BY id""",
        """CREATE TEMP TABLE reported_parts AS
            SELECT f.id, f.digest, r.second, p.* FROM files f
            JOIN results r USING (digest)
            JOIN reported p ON p.source = format_source(f.path, r.second)
            WHERE f.id = (SELECT max(id) FROM files other WHERE other.path = f.path)""",
        """UPDATE files SET is_present = 1, table_plot = p.plot, table_plant = p.plant,
                table_date = nullif(p.date, files.date), table_latitude = p.latitude,
                table_longitude = p.longitude
            FROM reported_parts p WHERE p.id = files.id""",
        # Only the frames of the last report count, not those of every earlier --every.
        "INSERT OR IGNORE INTO parts SELECT digest, second FROM reported_parts",
        """INSERT OR IGNORE INTO parts SELECT digest, second FROM results JOIN files USING (digest)
            WHERE digest NOT IN (SELECT digest FROM reported_parts)""",
        *(f"DROP TABLE {name}" for name in ("old_results", "versions", "reported_parts")),
        "DROP TABLE reported",
    ):
        database.execute(statement)


def _migrate_format_2(database: sqlite3.Connection, path: Path) -> None:
    """Format 2 has no thumbnails, so its undated photos are kept even if an edit replaces them."""
    database.execute(_THUMBNAILS_TABLE)


def _migrate_format_3(database: sqlite3.Connection, path: Path) -> None:
    """Format 3 has no treatments; the next run with a table adds them."""
    database.execute(_UNIT_COLUMN)


def _read_reported_rows(database: sqlite3.Connection, path: Path) -> None:
    """Fill the temporary table `reported`, which stays empty if no run was ever completed."""
    columns = ["source", "plot", "plant", "date", "latitude", "longitude"]
    database.execute(f"CREATE TEMP TABLE reported ({', '.join(columns)}, PRIMARY KEY (source))")
    insert = f"INSERT OR REPLACE INTO reported VALUES (:{', :'.join(columns)})"
    with suppress(OSError, pyarrow.ArrowInvalid), parquet.ParquetFile(path) as file:
        if set(columns) <= set(file.schema_arrow.names):
            for batch in file.iter_batches(2000, columns=columns):
                database.executemany(insert, batch.to_pylist())


def _format_source(path: bytes, second: float) -> str:
    return SurveyItem(os.fsdecode(path), second, "").name


def _compute_provisional_digest(
    path: bytes, signature: str, second: float, diagnosis: str, *origin: object
) -> str:
    """Hash what exact copies share: size, date, position, and every leaf's box and scores."""
    leaves = json.loads(diagnosis)["leaves"] if second == STILL else None
    evidence = (parse_file_size(signature), leaves) if leaves else signature
    identity = (evidence, origin, None if leaves or second != STILL else path)
    return PROVISIONAL_PREFIX + hash_bytes(repr(identity).encode())


_TABLES = [*_FORMAT_2_TABLES, _THUMBNAILS_TABLE, _UNIT_COLUMN]
_MIGRATIONS = [_migrate_format_1, _migrate_format_2, _migrate_format_3]
SCHEMA = DatabaseSchema("survey store", 0x4C537376, 4, _TABLES, _MIGRATIONS)
