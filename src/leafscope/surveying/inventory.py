"""The files of a survey: this run's listing, reconciled with those of all earlier runs."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from leafscope.core.database import open_transaction
from leafscope.core.errors import ImageError
from leafscope.imaging.decoder import decode_image
from leafscope.surveying.archives import is_archive_move
from leafscope.surveying.inspection import FileInspection, list_seconds
from leafscope.surveying.schema import PROVISIONAL_PREFIX
from leafscope.surveying.store import Placement, read_in_pages
from leafscope.surveying.thumbnails import MIN_DECODED_PIXELS, compute_thumbnail, is_same_image
from leafscope.surveying.tree import STILL, ListedFile, PhotoTree, SurveyItem, parse_file_size

_TABLE_COLUMNS = "table_plot, table_plant, table_unit, table_date, table_latitude, table_longitude"


class SurveyFile(NamedTuple):
    """A row of `files`. It `is_archived` if it has left `original_path`; `date` is effective."""

    id: int
    path: str
    original_path: str
    is_archived: bool
    date: str | None


class FileInventory:
    """The `files` table. Call the methods in order, from `clear_files` on in one transaction."""

    def __init__(self, database: sqlite3.Connection, tree: PhotoTree) -> None:
        self._database = database
        has_path = lru_cache(1024)(tree.has_path)
        database.create_function("parse_file_size", 1, parse_file_size)
        database.create_function("get_base_name", 1, lambda path: path.rpartition(b"/")[2])

        def is_archived(old_path: bytes, new_path: bytes, is_link: bool) -> bool:
            return is_archive_move(os.fsdecode(old_path), os.fsdecode(new_path), is_link, has_path)

        def matches_thumbnail(path: bytes, thumbnail: bytes) -> bool:
            try:
                source = tree.read_item(SurveyItem(os.fsdecode(path), STILL, ""))
                pixels = decode_image(source, MIN_DECODED_PIXELS).pixels
            except ImageError:
                return False
            return is_same_image(thumbnail, compute_thumbnail(pixels))

        database.create_function("is_archive_move", 3, is_archived)
        database.create_function("matches_thumbnail", 2, matches_thumbnail)

    def add_listing(self, files: Iterable[ListedFile]) -> int:
        """Record this run's `files`, and return how many of them need an inspection."""
        self._execute_all("CREATE TEMP TABLE listing (path BLOB, stamp TEXT, is_link INTEGER)")
        rows = ((os.fsencode(file.path), file.signature, file.is_link) for file in files)
        with self._database:
            self._execute_all("BEGIN")
            self._database.executemany("INSERT INTO listing VALUES (?, ?, ?)", rows)
        self._execute_all(
            """CREATE TEMP TABLE uninspected AS SELECT l.* FROM listing l
                LEFT JOIN inspections USING (path, stamp) WHERE ifnull(failed, 1)"""
        )
        return int(self._database.execute("SELECT count(*) FROM uninspected").fetchone()[0])

    def list_uninspected(self) -> Iterator[ListedFile]:
        """Yield the listed files that have no successful inspection."""
        for path, signature, is_link in read_in_pages(self._database, "uninspected"):
            yield ListedFile(os.fsdecode(path), signature, is_link)

    def add_inspections(self, inspections: list[FileInspection]) -> None:
        """Cache `inspections` in one transaction."""
        rows = [
            (os.fsencode(file.path), file.signature, digest, *metadata, *values)
            for file, digest, metadata, *values in inspections
        ]
        with open_transaction(self._database):
            insert = f"INSERT OR REPLACE INTO inspections VALUES ({', '.join('?' * 12)})"
            self._database.executemany(insert, rows)

    def clear_files(self) -> None:
        """Remove the files of all earlier runs."""
        self._execute_all("DELETE FROM files")

    def merge_listing(self, frame_interval: float) -> None:
        """Add the new files, mark the missing ones, and track those that moved."""
        self._execute_all(
            """CREATE TEMP TABLE listed AS
                SELECT l.rowid AS id, l.is_link, i.*
                FROM listing l JOIN inspections i USING (path, stamp)""",
            "CREATE INDEX temp.listed_by_path ON listed (path, digest)",
        )
        self._resolve_provisional_digests()
        self._execute_all(
            """CREATE TEMP TABLE missing AS SELECT * FROM files f
                WHERE NOT EXISTS (
                    SELECT 1 FROM listed WHERE path = f.path AND digest = f.digest)""",
            "UPDATE files SET is_present = 0 WHERE is_present AND id IN (SELECT id FROM missing)",
            # Of new copies the first counts, so "a.jpg" is inserted before "a - Copy.jpg".
            """INSERT INTO files (path, original_path, stamp, digest, is_present, is_link,
                    capture_time, date, latitude, longitude)
                SELECT path, path, stamp, digest, 1, is_link, capture_time,
                    CASE WHEN NOT is_utc THEN substr(capture_time, 1, 10) END,
                    CASE WHEN duration IS NULL THEN latitude END,
                    CASE WHEN duration IS NULL THEN longitude END
                FROM listed WHERE true
                ORDER BY is_archive_move(x'', path, 0), length(get_base_name(path)), id
                ON CONFLICT (path, digest) DO UPDATE SET stamp = excluded.stamp, is_present = 1,
                    is_link = excluded.is_link, capture_time = excluded.capture_time,
                    date = ifnull(excluded.date, date), latitude = excluded.latitude,
                    longitude = excluded.longitude""",
            f"""UPDATE files SET (original_path, {_TABLE_COLUMNS}) = (
                    m.original_path, m.{_TABLE_COLUMNS.replace(" ", " m.")})
                FROM (SELECT min(id), * FROM missing GROUP BY digest) m
                WHERE m.digest = files.digest AND files.is_present
                    AND files.path = files.original_path
                    AND is_archive_move(m.original_path, files.path, files.is_link)""",
            """DELETE FROM files WHERE NOT is_present AND (digest IN (SELECT digest FROM listed)
                OR digest NOT IN (SELECT digest FROM results WHERE NOT failed))""",
            f"""UPDATE files SET ({_TABLE_COLUMNS}) = (NULL, NULL, NULL, NULL, NULL, NULL)
                WHERE is_present AND path = original_path AND table_plot IS NOT NULL""",
            "DELETE FROM parts WHERE digest IN (SELECT digest FROM listed)",
        )
        files = self._database.execute(
            "SELECT digest, duration, page_count FROM listed GROUP BY digest"
        )
        parts = (
            (digest, second)
            for digest, duration, page_count in files
            for second in list_seconds(duration, page_count, frame_interval)
        )
        self._database.executemany("INSERT INTO parts VALUES (?, ?)", parts)

    def list_files(self) -> list[SurveyFile]:
        """Return every file of the survey, present or not."""
        query = """SELECT id, path, original_path, NOT is_present OR path != original_path,
            ifnull(table_date, date) FROM files"""
        return [
            SurveyFile(file_id, os.fsdecode(path), os.fsdecode(original_path), *values)
            for file_id, path, original_path, *values in self._database.execute(query)
        ]

    def set_placements(self, placements: Iterable[tuple[int, Placement]]) -> None:
        """Store the placements from a table, each with its `SurveyFile.id`."""
        rows = (
            (plot, plant, unit and json.dumps(unit), *origin, file_id)
            for file_id, (plot, plant, origin, unit) in placements
        )
        update = f"""UPDATE files SET ({_TABLE_COLUMNS}) = (?, ?, ?, ifnull(?, table_date),
            ifnull(?, table_latitude), ifnull(?, table_longitude)) WHERE id = ?"""
        self._database.executemany(update, rows)

    def remove_edited_versions(self) -> None:
        """Remove a missing file if its path now holds an edit of it, and not a new capture.

        It is not an edit if a table gives the two different dates. Otherwise the capture times
        decide or, unless both files have one, the thumbnails. Without either, both files count.
        """
        self._execute_all(
            """CREATE TEMP TABLE edits AS
                SELECT m.id AS old_id, new.id AS new_id, m.original_path FROM missing m
                JOIN files old ON old.id = m.id AND NOT old.is_present
                JOIN files new ON new.path = m.path AND new.is_present
                JOIN listed l ON l.path = new.path AND NOT l.failed
                WHERE ifnull(m.table_date = new.table_date, 1) AND ifnull(
                    instr(new.capture_time, m.capture_time) = 1,
                    (SELECT matches_thumbnail(new.path, pixels) FROM thumbnails
                        WHERE thumbnails.digest = m.digest))""",
            f"""UPDATE files SET (original_path, {_TABLE_COLUMNS}) = (
                    SELECT original_path, {_TABLE_COLUMNS} FROM files old WHERE old.id = old_id)
                FROM edits WHERE new_id = files.id AND edits.original_path != files.path""",
            "DELETE FROM files WHERE id IN (SELECT old_id FROM edits)",
        )

    def remove_unused_rows(self, prune: bool) -> None:
        """Remove the rows that no file refers to and, with `prune`, the missing files."""
        if prune:
            self._execute_all("DELETE FROM files WHERE NOT is_present")
        self._execute_all(
            "DELETE FROM results WHERE digest NOT IN (SELECT digest FROM files)",
            "DELETE FROM parts WHERE digest NOT IN (SELECT digest FROM files)",
            "DELETE FROM thumbnails WHERE digest NOT IN (SELECT digest FROM files)",
            """DELETE FROM inspections WHERE NOT EXISTS (SELECT 1 FROM listed l
                WHERE l.path = inspections.path AND l.stamp = inspections.stamp)""",
        )

    def _resolve_provisional_digests(self) -> None:
        """Match the files that format 1 recorded to listed ones, by size and metadata."""
        provisional = f"FROM files WHERE digest GLOB '{PROVISIONAL_PREFIX}*'"
        if not self._database.execute(f"SELECT 1 {provisional}").fetchone():
            return
        keys = """path, stamp, parse_file_size(stamp) AS size, get_base_name(path) AS base_name,
            longitude, iif(is_video, '', quote(substr(capture_time, 1, 10)) || quote(latitude))
            AS origin"""
        self._execute_all(
            f"""CREATE TEMP TABLE old_keys AS SELECT id, digest AS old_digest, {keys} FROM (
                SELECT *, digest IN (SELECT digest FROM parts WHERE second >= 0) AS is_video
                {provisional})""",
            f"""CREATE TEMP TABLE new_keys AS SELECT digest, is_plain, {keys} FROM (
                SELECT *, duration IS NOT NULL AS is_video FROM listed WHERE NOT failed)""",
            "CREATE TEMP TABLE matches (id INTEGER PRIMARY KEY, old_digest, digest, is_reusable)",
        )
        # By decreasing evidence. Only a signature rules out an edit, which changes the result.
        for columns, is_unchanged in (
            ("path, stamp", True),
            ("stamp, base_name, origin", True),
            ("stamp, origin", False),
            ("path, size, origin", False),
            ("base_name, size, origin", False),
            ("longitude, size, origin", False),
        ):
            # Format 1 holds results for the first page alone, and for misread bit depths.
            self._execute_all(
                "DROP TABLE IF EXISTS temp.unique_keys",
                f"""CREATE TEMP TABLE unique_keys AS SELECT {columns}, digest, is_plain
                    FROM new_keys GROUP BY {columns} HAVING count(DISTINCT digest) = 1""",
                f"CREATE INDEX temp.unique_keys_index ON unique_keys ({columns})",
                f"""INSERT OR IGNORE INTO matches
                    SELECT id, old_digest, digest, {is_unchanged} AND is_plain
                    FROM old_keys JOIN unique_keys USING ({columns})""",
            )
        self._execute_all(
            """INSERT OR IGNORE INTO results SELECT m.digest, second, recipe, diagnosis, failed
                FROM (SELECT DISTINCT old_digest, digest FROM matches WHERE is_reusable) m
                JOIN results r ON r.digest = old_digest""",
            # With no date, a video's UTC date is converted to a local one.
            """UPDATE OR REPLACE files SET digest = m.digest, date = NULL
                FROM matches m WHERE m.id = files.id""",
            """UPDATE OR REPLACE files SET digest = m.digest
                FROM (SELECT * FROM matches GROUP BY old_digest) m
                WHERE m.old_digest = files.digest""",
        )

    def _execute_all(self, *statements: str) -> None:
        for statement in statements:
            self._database.execute(statement)
