"""Stored diagnoses, keyed by file content and by the cache key of the model and crop."""

import json
import os
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from leafscope.core.database import open_transaction
from leafscope.imaging.metadata.exif import CaptureOrigin
from leafscope.surveying.tree import SurveyItem, decode_path
from leafscope.trials.units import ExperimentalUnit


class ItemResult(NamedTuple):
    """A new result. `diagnosis` is the JSON that `leafscope diagnose` prints."""

    item: SurveyItem
    diagnosis: str
    failed: bool
    thumbnail: bytes | None


class Placement(NamedTuple):
    """Where a photo belongs in the survey. `origin` overrides the photo's metadata."""

    plot: str
    plant: str = ""
    origin: CaptureOrigin = CaptureOrigin()
    unit: ExperimentalUnit | None = None


class StoredResult(NamedTuple):
    """An item with the JSON of its diagnosis.

    Attributes:
        is_present: The file is still at `item.path`.
        is_current: The result is from this run's model and crop.
        duplicate_of: The name of the exact copy that is counted instead of this item.
    """

    item: SurveyItem
    diagnosis: str
    placement: Placement
    is_present: bool
    is_current: bool
    duplicate_of: str | None


class OutdatedResults(NamedTuple):
    """The number of queued items whose latest result has `cache_key`, and that model's name."""

    cache_key: str
    model_name: str
    item_count: int


def get_directory(path: str | bytes) -> str:
    """Return the plot of a file that no table assigns to one."""
    return decode_path(path).rpartition("/")[0] or "."


class SurveyStore:
    """The results for one cache key, which the tables store in the column `recipe`."""

    def __init__(self, database: sqlite3.Connection, cache_key: str) -> None:
        self._database, self._cache_key = database, cache_key
        database.create_function("get_directory", 1, get_directory, deterministic=True)

    def queue_items(self) -> int:
        """Queue one copy of each item that has no result, and return their count.

        A failed item is queued again, since the cause may have been an I/O error.
        """
        self._database.execute(
            """CREATE TEMP TABLE queue AS
                SELECT path, second, digest FROM parts p JOIN (
                    SELECT min(path) AS path, digest FROM files WHERE is_present GROUP BY digest
                ) USING (digest)
                WHERE NOT EXISTS (SELECT 1 FROM results r WHERE r.digest = p.digest
                    AND r.second = p.second AND recipe = :key AND NOT failed)
                ORDER BY path, second""",
            {"key": self._cache_key},
        )
        return int(self._database.execute("SELECT count(*) FROM queue").fetchone()[0])

    def count_outdated_results(self) -> list[OutdatedResults]:
        """Group the items of `queue_items` that have a result by its cache key, largest first."""
        # The key covers the model's name, so any diagnosis of a group gives that name.
        query = """
            SELECT recipe, diagnosis, count(*) FROM queue q JOIN results r ON r.rowid = (
                SELECT max(rowid) FROM results
                WHERE digest = q.digest AND second = q.second AND NOT failed)
            GROUP BY recipe ORDER BY count(*) DESC, recipe"""
        return [
            OutdatedResults(cache_key, json.loads(diagnosis)["model"], item_count)
            for cache_key, diagnosis, item_count in self._database.execute(query)
        ]

    def list_queued_items(self) -> Iterator[SurveyItem]:
        """Yield the items of `queue_items`, in order of path."""
        for path, second, digest in read_in_pages(self._database, "queue"):
            yield SurveyItem(os.fsdecode(path), second, digest)

    def add_results(self, results: list[ItemResult]) -> None:
        """Store `results` in one transaction."""
        rows = [(item.digest, item.second, self._cache_key, *rest) for item, *rest, _ in results]
        thumbnails = [(row.item.digest, row.thumbnail) for row in results if row.thumbnail]
        with open_transaction(self._database):
            insert = "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)"
            self._database.executemany(insert, rows)
            self._database.executemany("INSERT OR IGNORE INTO thumbnails VALUES (?, ?)", thumbnails)

    def list_units(self) -> list[ExperimentalUnit]:
        """Return the experimental units that tables have assigned to the survey's photos."""
        query = "SELECT DISTINCT table_unit FROM files WHERE table_unit IS NOT NULL"
        return [ExperimentalUnit(*json.loads(text)) for (text,) in self._database.execute(query)]

    def record_cache_key(self) -> None:
        """Record which results the present files keep if they are archived later."""
        update = "UPDATE files SET recipe = :key WHERE is_present AND recipe IS NOT :key"
        self._database.execute(update, {"key": self._cache_key})

    def read_results(self) -> Iterator[StoredResult]:
        """Yield every item of the survey, with those of one plant and date adjacent.

        An undated photo gets its plant's latest date, or it would count as a second plant.
        Of exact copies, the one that counts has a table row, is no link, and was listed first.
        """
        query = """
            WITH located AS (
                SELECT id, path, digest, is_present, recipe, table_unit,
                    ifnull(nullif(table_plot, ''), get_directory(original_path)) AS plot,
                    ifnull(table_plant, '') AS plant, ifnull(table_date, date) AS own_day,
                    ifnull(table_latitude, latitude) AS y, ifnull(table_longitude, longitude) AS x,
                    first_value(path) OVER (PARTITION BY digest
                        ORDER BY table_plot IS NULL, is_link, id) AS counted_path
                FROM files),
            dated AS (
                SELECT *, ifnull(own_day, CASE WHEN plant != '' THEN
                        max(own_day) OVER (PARTITION BY plot, plant) END) AS day
                FROM located),
            diagnosed AS (
                SELECT f.*, p.second, coalesce(
                    (SELECT rowid FROM results r WHERE r.digest = f.digest AND r.second = p.second
                        AND r.recipe = :key AND (f.is_present OR NOT failed)),
                    (SELECT rowid FROM results r WHERE r.digest = f.digest AND r.second = p.second
                        AND r.recipe = f.recipe AND NOT failed),
                    (SELECT max(rowid) FROM results r WHERE r.digest = f.digest
                        AND r.second = p.second AND NOT failed)) AS result
                FROM dated f JOIN parts p USING (digest))
            SELECT path, a.second, a.digest, diagnosis, is_present, r.recipe = :key,
                CASE WHEN NOT failed THEN nullif(counted_path, path) END, plot, plant, day, y, x,
                table_unit
            FROM diagnosed a JOIN results r ON r.rowid = result
            ORDER BY plot, day, plant, path, a.second, a.digest"""
        for row in self._database.execute(query, {"key": self._cache_key}):
            path, second, digest, diagnosis, is_present, is_current, counted_path = row[:7]
            item = SurveyItem(os.fsdecode(path), second, digest)
            unit = ExperimentalUnit(*json.loads(row[12])) if row[12] else None
            placement = Placement(row[7], row[8], CaptureOrigin(*row[9:12]), unit)
            duplicate_of = counted_path and item._replace(path=os.fsdecode(counted_path)).name
            yield StoredResult(
                item, diagnosis, placement, bool(is_present), bool(is_current), duplicate_of
            )


def read_in_pages(database: sqlite3.Connection, table: str) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `table` with no open cursor, so that the caller can commit meanwhile."""
    query, last_id = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1000", 0
    while rows := database.execute(query, [last_id]).fetchall():
        last_id = rows[-1][0]
        yield from (row[1:] for row in rows)
