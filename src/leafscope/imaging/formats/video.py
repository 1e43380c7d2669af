"""Reads video frames and metadata, using PyAV."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib.util import find_spec
from typing import IO, TYPE_CHECKING

import PIL.Image

from leafscope.core.errors import ImageError
from leafscope.imaging.metadata import exif
from leafscope.imaging.metadata.exif import CaptureMetadata, parse_time, parse_utc_offset

if TYPE_CHECKING:
    from av.container import InputContainer

MAX_DURATION_SECONDS = 24 * 3600
# Playlist formats are excluded, because they make FFmpeg open other files and URLs.
_CONTAINER_OPTIONS = {"format_whitelist": "mov,avi,matroska,mpegts"}
# Apple's key, then QuickTime's `©day`. Unlike `creation_time`, they hold the local time.
_LOCAL_TIME_TAGS = ("com.apple.quicktime.creationdate", "date")
_LOCATION_TAGS = ("com.apple.quicktime.location.iso6709", "location")
MIN_UTC_OFFSET, MAX_UTC_OFFSET = -12 * 60, 14 * 60  # minutes


def read_duration(file: IO[bytes]) -> float:
    """Return the time in seconds from the first frame to the start of the last."""
    with _open_container(file) as container:
        stream = container.streams.video[0]
        assert stream.time_base
        if not stream.duration:  # Browsers and interrupted recorders do not write it.
            times = [packet.pts for packet in container.demux(stream) if packet.pts is not None]
            return float((max(times, default=0) - min(times, default=0)) * stream.time_base)
        if (seconds := float(stream.duration * stream.time_base)) > MAX_DURATION_SECONDS:
            raise ImageError(f"the video is over the limit of {MAX_DURATION_SECONDS // 3600} hours")
        return max(0.0, seconds - 1 / float(stream.average_rate or 25))


def read_frame(file: IO[bytes], second: float) -> PIL.Image.Image:
    """Return the first frame at or after `second`, rotated upright."""
    with _open_container(file) as container:
        stream = container.streams.video[0]
        assert stream.time_base
        target_timestamp = (stream.start_time or 0) + int(second / stream.time_base)
        container.seek(target_timestamp, stream=stream)
        frame = None
        for frame in container.decode(stream):
            if (frame.pts or 0) >= target_timestamp:
                break
        if frame is None:
            raise ImageError(f"damaged or truncated: no frame at {second:g} s")
        pil_image = PIL.Image.fromarray(frame.to_ndarray(format="rgb24"))
        return pil_image.rotate(frame.rotation, expand=True)


def read_video_metadata(file: IO[bytes], file_name: str) -> CaptureMetadata:
    """Return the local time of the recording if the tags or `file_name` give it, or else UTC."""
    with _open_container(file) as container:
        all_tags = container.streams.video[0].metadata | container.metadata
    tags = {key.lower(): value for key, value in all_tags.items()}
    position = _parse_location(next(filter(None, map(tags.get, _LOCATION_TAGS)), ""))
    texts = [tags.get(key, "") for key in (*_LOCAL_TIME_TAGS, "creation_time")]
    times = [(time, text) for text in texts if (time := parse_time(text))]
    for time, text in times:
        # FFmpeg appends Z to UTC, and passes on the local clock of an AVI camera without it.
        if not text.endswith("Z"):
            return CaptureMetadata(time, *position, parse_utc_offset(text[len("2024-05-31") :]))
    if not times:
        return CaptureMetadata(None, *position)
    time = times[0][0]
    # Samsung's key is com.samsung.android.utc_offset.
    offset = parse_utc_offset(next((tags[key] for key in tags if key.endswith("utc_offset")), ""))
    if offset is not None:
        return CaptureMetadata(exif.shift_time(time, offset), *position, offset)
    local_time = _parse_file_name(file_name, time) or _parse_gopro_timecode(tags, time)
    return CaptureMetadata(local_time or time, *position, is_utc=local_time is None)


def count_minutes(start_time: str, end_time: str) -> float:
    """Return the minutes from `start_time` to `end_time`, both in ISO 8601."""
    interval = datetime.fromisoformat(end_time) - datetime.fromisoformat(start_time)
    return interval.total_seconds() / 60


def _parse_location(text: str) -> tuple[float | None, float | None]:
    """Parse ISO 6709 in decimal degrees, such as `+48.8584+002.2945/`."""
    match = re.match(r"([+-]\d+\.?\d*)([+-]\d+\.?\d*)", text)
    if match and exif.is_valid_position(float(match[1]), float(match[2])):
        return float(match[1]), float(match[2])
    return None, None


def _parse_file_name(file_name: str, utc_time: str) -> str | None:
    """Return the local time in an Android or DJI file name; Google's `PXL_` names are in UTC."""
    match = re.search(r"20\d\d\D?\d\d\D?\d\d\D?\d\d\D?\d\d\D?\d\d", file_name)
    time = parse_time(match[0]) if match and not file_name.startswith("PXL_") else None
    is_plausible = time and MIN_UTC_OFFSET <= count_minutes(utc_time, time) <= MAX_UTC_OFFSET
    return time if is_plausible else None


def _parse_gopro_timecode(tags: dict[str, str], header_time: str) -> str | None:
    """Return a GoPro's local time from its timecode; its header may be in local time or UTC."""
    if "gopro" not in tags.get("handler_name", "").lower():
        return None
    clock_time = parse_time(f"{header_time[:10]}T{tags.get('timecode', header_time[11:])}")
    minutes = count_minutes(header_time, clock_time or header_time)
    return exif.shift_time(header_time, (minutes + 11 * 60) % (24 * 60) - 11 * 60)


@contextmanager
def _open_container(file: IO[bytes]) -> Iterator["InputContainer"]:
    if not find_spec("av"):
        raise ImageError('videos need the video extra: run pip install ".[video]" in the checkout')
    import av

    try:
        with av.open(file, "r", container_options=_CONTAINER_OPTIONS) as container:
            if not container.streams.video:
                raise ImageError("the file has no video stream")
            yield container
    except av.FFmpegError as error:
        raise ImageError(f"damaged, or not a video: {error.strerror}") from error
