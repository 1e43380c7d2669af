"""Structural checks on a TIFF that use only its tags, and so avoid importing tifffile."""

import math
import os
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
from PIL import TiffImagePlugin as tags

from leafscope.core.errors import ImageError

GDAL_METADATA = 42112
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_CANON_RAW_MARKER = b"CR\x02"
DNG_VERSION = 50706
RAW_FILE_ERROR = (
    "a camera raw file, of which only the preview can be decoded; export it as JPEG or TIFF"
)


def is_tiff(file: BinaryIO) -> bool:
    """Return whether `file` starts with a TIFF or BigTIFF signature."""
    file.seek(0)
    return file.read(4) in _SIGNATURES


def is_plain_rgb(file: BinaryIO) -> bool:
    """Return whether a TIFF is a single page of 8-bit RGB, which Pillow alone can read."""
    file.seek(0)
    header = file.read(16)
    if header[8:].startswith(_CANON_RAW_MARKER):
        raise ImageError(RAW_FILE_ERROR)
    if b"+" in header[:4] or len(header) < 8:
        return False
    page = tags.ImageFileDirectory_v2(header[:8])
    if page.next >= file.seek(0, os.SEEK_END):
        raise ImageError("damaged or truncated: its tags are missing")
    file.seek(page.next)
    page.load(file)
    try:
        is_plain = (
            page.get(tags.PHOTOMETRIC_INTERPRETATION) == 2
            and page.get(tags.BITSPERSAMPLE) == (8, 8, 8)
            and not page.next
            and {GDAL_METADATA, DNG_VERSION, tags.SUBIFD}.isdisjoint(page)
            and "BandName" not in str(page.get(tags.XMP))
        )
        if is_plain:
            check_data_length(page.get)
    except (struct.error, TypeError, ArithmeticError):
        return False
    return is_plain


def check_data_length(get_tag: Callable[[int, Any], Any]) -> None:
    """Reject a page with more or less data than its size declares; decoders pad or crop it.

    `get_tag(code, default)` returns a tag's value.
    """
    width, height = get_tag(tags.IMAGEWIDTH, 0), get_tag(tags.IMAGELENGTH, 0)
    sample_count = get_tag(tags.SAMPLESPERPIXEL, 1)
    plane_count = sample_count if get_tag(tags.PLANAR_CONFIGURATION, 1) == 2 else 1
    chunk_width = get_tag(tags.TILEWIDTH, width)
    chunk_height = get_tag(tags.TILELENGTH, min(get_tag(tags.ROWSPERSTRIP, 0) or height, height))
    byte_counts = np.ravel(get_tag(tags.TILEBYTECOUNTS, get_tag(tags.STRIPBYTECOUNTS, ())))
    if not (chunk_width and chunk_height and byte_counts.any()):
        return
    expected_count = plane_count * math.ceil(width / chunk_width) * math.ceil(height / chunk_height)
    prefix = f"damaged or truncated: {width} x {height} pixels need"
    if len(byte_counts) != expected_count:
        raise ImageError(f"{prefix} {expected_count} strips or tiles, found {len(byte_counts)}")
    is_subsampled = get_tag(tags.PHOTOMETRIC_INTERPRETATION, 1) == 6
    # GDAL marks an empty block of a sparse file with a byte count of 0.
    if get_tag(tags.COMPRESSION, 1) != 1 or is_subsampled or not byte_counts.all():
        return
    pixel_bits = np.mean(get_tag(tags.BITSPERSAMPLE, 1)) * sample_count / plane_count
    min_length = plane_count * height * math.ceil(width * pixel_bits / 8)
    # Writers may pad the last strip to a whole one, and each strip by less than a row.
    row_length = math.ceil(chunk_width * pixel_bits / 8)
    if not min_length <= byte_counts.sum() < expected_count * (chunk_height + 1) * row_length:
        raise ImageError(f"{prefix} {min_length} bytes, found {byte_counts.sum()}")
