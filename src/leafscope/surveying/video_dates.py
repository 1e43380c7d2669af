"""The local date of a video that records only UTC, from the evidence in the rest of the survey."""

import sqlite3
from datetime import UTC, datetime

from leafscope.imaging.formats.video import count_minutes
from leafscope.imaging.metadata.exif import shift_time
from leafscope.surveying.store import get_directory

MINUTES_PER_DEGREE = 4
NEIGHBOUR_COUNT = 50  # on each side in time
NEIGHBOUR_MINUTES = 3 * 24 * 60
MAX_SOLAR_DIFFERENCE = 210  # minutes between a zone's time and solar time; western China has 180
COMMON_UTC_OFFSETS = (-10 * 60, 13 * 60)  # minutes, from Hawaii to New Zealand


def resolve_video_dates(database: sqlite3.Connection) -> None:
    """Set `files.date` for each present video whose `capture_time` is in UTC."""
    videos = database.execute(
        """SELECT f.id, f.original_path, f.date, i.capture_time,
                ifnull(f.table_longitude, i.longitude)
            FROM inspections i JOIN files f USING (path, stamp, digest)
            WHERE is_utc AND is_present"""
    ).fetchall()
    if not videos:
        return
    database.execute(
        """CREATE TEMP TABLE local_times AS SELECT capture_time, utc_offset FROM inspections
            WHERE NOT is_utc AND capture_time IS NOT NULL"""
    )
    database.execute("CREATE INDEX temp.local_times_by_time ON local_times (capture_time)")
    query = """SELECT original_path, ifnull(table_longitude, longitude) AS x FROM files
        WHERE x IS NOT NULL ORDER BY is_present, path"""
    longitudes = {get_directory(path): longitude for path, longitude in database.execute(query)}
    for file_id, path, stored_date, utc_time, longitude in videos:
        if longitude is None:
            longitude = longitudes.get(get_directory(path), next(iter(longitudes.values()), None))
        neighbours = _find_neighbours(database, utc_time)
        if (offset := _estimate_utc_offset(neighbours, longitude)) is not None:
            local_date = shift_time(utc_time, offset)[:10]
        else:
            local_date = stored_date or _infer_local_date(utc_time, neighbours)
        database.execute("UPDATE files SET date = ? WHERE id = ?", (local_date, file_id))


def _find_neighbours(database: sqlite3.Connection, utc_time: str) -> list[tuple[str, int | None]]:
    """Return the local time and UTC offset of the files nearest in time, the nearest first."""
    rows = [
        row
        for condition in ("< ? ORDER BY capture_time DESC", ">= ? ORDER BY capture_time")
        for row in database.execute(
            f"SELECT * FROM local_times WHERE capture_time {condition} LIMIT ?",
            (utc_time, NEIGHBOUR_COUNT),
        )
    ]
    distances = {time: abs(count_minutes(utc_time, time)) for time, _ in rows}
    nearby = (row for row in rows if distances[row[0]] <= NEIGHBOUR_MINUTES)
    return sorted(nearby, key=lambda row: distances[row[0]])


def _estimate_utc_offset(
    neighbours: list[tuple[str, int | None]], longitude: float | None
) -> float | None:
    """Return minutes: a neighbour's offset that fits `longitude`, or else that of solar time."""
    solar_offset = None if longitude is None else longitude * MINUTES_PER_DEGREE
    for _, offset in neighbours:
        if offset is not None:
            # Modulo a day, because zones next to the date line take the other side's date.
            difference = 0 if solar_offset is None else (offset - solar_offset) % (24 * 60)
            if min(difference, 24 * 60 - difference) <= MAX_SOLAR_DIFFERENCE:
                return offset
    return solar_offset


def _infer_local_date(utc_time: str, neighbours: list[tuple[str, int | None]]) -> str:
    """Use this computer's time zone, unless only another date has photos of the same visit."""
    instant = datetime.fromisoformat(utc_time).replace(tzinfo=UTC)
    system_date = instant.astimezone().date().isoformat()
    if any(time.startswith(system_date) for time, _ in neighbours):
        return system_date
    low, high = COMMON_UTC_OFFSETS
    dates = (time[:10] for time, _ in neighbours if low <= count_minutes(utc_time, time) <= high)
    return next(dates, system_date)
