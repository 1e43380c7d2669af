"""Reads the capture time and GPS position of a photo from EXIF."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from PIL.ExifTags import GPS, IFD, Base

from leafscope.core.errors import ImageError
from leafscope.imaging.formats.pillow_reader import open_image
from leafscope.imaging.types import ImageSource


class CaptureOrigin(NamedTuple):
    """The local capture date, such as 2024-05-31, and the position in WGS 84 degrees."""

    date: str | None = None
    latitude: float | None = None
    longitude: float | None = None


class CaptureMetadata(NamedTuple):
    """The time and position at which a file was recorded.

    Attributes:
        time: ISO 8601 without a zone, to the second or only to the day.
        latitude: WGS 84 degrees north.
        longitude: WGS 84 degrees east.
        utc_offset: Minutes by which local time was ahead of UTC.
        is_utc: Whether `time` is in UTC, because the file does not record the local time.
    """

    time: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    utc_offset: int | None = None
    is_utc: bool = False


def read_capture_metadata(source: ImageSource) -> CaptureMetadata:
    """Read the EXIF metadata of `source`; absent or invalid fields are None."""
    with suppress(ImageError), open_image(source) as pil_image:
        exif = pil_image.getexif()
        tags = exif.get_ifd(IFD.Exif)
        # The DateTime tag is not used: it records when an editor last saved the file.
        time = tags.get(Base.DateTimeOriginal) or tags.get(Base.DateTimeDigitized)
        offset = tags.get(Base.OffsetTimeOriginal) or tags.get(Base.OffsetTime)
        position = _parse_position(exif.get_ifd(IFD.GPSInfo))
        return CaptureMetadata(parse_time(str(time)), *position, parse_utc_offset(str(offset)))
    return CaptureMetadata()


def parse_time(text: str) -> str | None:
    """Parse the date and time at the start of `text`, in the format of `CaptureMetadata.time`."""
    day = parse_date(text)
    clock = re.match(r"\s*\d{4}\D?\d\d\D?\d\d\D?(\d\d)\D?(\d\d)\D?(\d\d)", text)
    with suppress(ValueError):
        if day and clock:
            return datetime.fromisoformat(f"{day}T{':'.join(clock.groups())}").isoformat()
    return day


def parse_utc_offset(text: str) -> int | None:
    """Return the minutes of a trailing offset such as `+0530` or `-07:00`."""
    match = re.search(r"([+-])(0\d|1[0-4]):?([0-5]\d)[\s\0]*$", text)
    return int(match[1] + "1") * (60 * int(match[2]) + int(match[3])) if match else None


def shift_time(time: str, minutes: float) -> str:
    """Add `minutes` to an ISO 8601 `time`."""
    return (datetime.fromisoformat(time) + timedelta(minutes=minutes)).isoformat("T", "seconds")


def parse_date(text: str) -> str | None:
    """Parse the date at the start of `text` to ISO 8601; None if it is absent or implausible."""
    match = re.match(r"\s*(\d{4})\D?(\d\d?)\D?(\d\d?)", text)
    with suppress(ValueError):
        day = date(*map(int, match.groups())) if match else date.min
        return day.isoformat() if 1990 < day.year < 9999 else None  # The clock was not set.
    return None


def is_valid_position(latitude: float, longitude: float) -> bool:
    """Check the ranges, and reject 0, 0, which a GPS receiver writes before it has a fix."""
    return abs(latitude) <= 90 and abs(longitude) <= 180 and bool(latitude or longitude)


def _parse_position(tags: Mapping[int, Any]) -> tuple[float | None, float | None]:
    def parse_degrees(tag: int, reference_tag: int, signs: Mapping[str, int]) -> float:
        parts = tags[tag] if isinstance(tags[tag], tuple) else [tags[tag]]
        total: float = sum(float(part) / 60**index for index, part in enumerate(parts))
        return round(signs[str(tags[reference_tag]).strip("\0 ").upper()[:1]] * total, 7)

    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        latitude = parse_degrees(GPS.GPSLatitude, GPS.GPSLatitudeRef, {"N": 1, "S": -1})
        longitude = parse_degrees(GPS.GPSLongitude, GPS.GPSLongitudeRef, {"E": 1, "W": -1})
        if is_valid_position(latitude, longitude) and tags.get(GPS.GPSStatus) != "V":
            return latitude, longitude
    return None, None
