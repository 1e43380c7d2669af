"""Inspection of a file without a model: content digest, metadata, and page or frame count."""

import hashlib
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import PIL.Image

from leafscope.core.errors import ImageError
from leafscope.core.files import hash_bytes
from leafscope.imaging.discovery import VIDEO_SUFFIXES
from leafscope.imaging.formats import pages, pillow_reader, png, tiff_structure, video
from leafscope.imaging.formats.captures import hash_capture
from leafscope.imaging.formats.reader import list_page_names
from leafscope.imaging.metadata.exif import CaptureMetadata, read_capture_metadata
from leafscope.surveying.tree import STILL, ListedFile, PhotoTree, SurveyItem


class FileInspection(NamedTuple):
    """The properties of one version of a file.

    Attributes:
        digest: Equal for exact copies. Of a file that `failed`, it is unique to path and signature.
        duration: Of a video, in seconds; None for a photo.
        page_count: 0 unless the file holds several pages.
        is_plain: It is a video, or a single image of 8 bits.
    """

    file: ListedFile
    digest: str
    metadata: CaptureMetadata = CaptureMetadata()
    duration: float | None = None
    page_count: int = 0
    is_plain: bool = True
    failed: bool = False


def inspect_file(tree: PhotoTree, file: ListedFile) -> FileInspection:
    """Inspect `file`. An unreadable one is marked `failed`, and its diagnosis gives the cause."""
    is_video = file.path.lower().endswith(VIDEO_SUFFIXES)
    with suppress(ImageError, OSError):
        return _inspect_video(tree, file) if is_video else _inspect_photo(tree, file)
    digest = hash_bytes(os.fsencode(f"failed {file.path} {file.signature}"))
    return FileInspection(file, digest, duration=0.0 if is_video else None, failed=True)


def list_seconds(duration: float | None, page_count: int, interval: float) -> list[float]:
    """Return `SurveyItem.second` of a frame every `interval` seconds, or of each page."""
    if duration is not None:
        return [round(step * interval, 3) for step in range(int(duration / interval + 1e-6) + 1)]
    return [STILL - number for number in range(1, page_count + 1)] or [STILL]


def _inspect_video(tree: PhotoTree, file: ListedFile) -> FileInspection:
    with tree.open_file(file.path) as stream:
        duration = video.read_duration(stream)
        stream.seek(0)
        metadata = video.read_video_metadata(stream, file.path.rpartition("/")[2])
        stream.seek(0)
        return FileInspection(file, _hash_stream(stream), metadata, duration)


def _inspect_photo(tree: PhotoTree, file: ListedFile) -> FileInspection:
    source = tree.read_item(SurveyItem(file.path, STILL, ""))
    if isinstance(source, Path):
        if not source.is_file():  # Hashing a pipe would block.
            raise ImageError("not a regular file")
        digest, page_count = hash_capture(source), len(list_page_names(source))
    else:
        assert isinstance(source, bytes)
        digest, page_count = _hash_stream(io.BytesIO(source)), 0
    metadata, is_plain = read_capture_metadata(source), _is_plain_photo(source)
    return FileInspection(file, digest, metadata, None, page_count, is_plain)


def _hash_stream(stream: IO[bytes]) -> str:
    """Return the digest that `hash_capture` gives a local file with the same content."""
    digest = hashlib.sha256()
    for block in iter(lambda: stream.read(1 << 20), b""):
        digest.update(block)
    return hash_bytes(digest.digest())


def _is_plain_photo(source: Path | bytes) -> bool:
    with source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as stream:
        header = stream.read(png.HEADER_LENGTH)
        stream.seek(0)
        with suppress(ImageError), pillow_reader.translate_read_errors():
            if tiff_structure.is_tiff(stream):
                return tiff_structure.is_plain_rgb(stream)
            with PIL.Image.open(stream, formats=pillow_reader.FORMATS) as image:
                return not png.is_sixteen_bit(header) and len(pages.list_frames(image)) == 1
    return False
