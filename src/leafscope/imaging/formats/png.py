"""Decodes 16-bit PNG, whose colour samples Pillow truncates to the high byte."""

import struct
from collections.abc import Iterator

import numpy as np

from leafscope.core.types import Array

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_LENGTH = 26


def is_sixteen_bit(header: bytes) -> bool:
    """Return whether `header`, the first `HEADER_LENGTH` bytes of a file, is of a 16-bit PNG."""
    return header.startswith(_SIGNATURE) and header[24:25] == b"\x10"


def decode_png(content: bytes) -> tuple[Array, float | None]:
    """Return uint16 (height, width, channels), and the full scale that an sBIT chunk implies."""
    from imagecodecs import png_decode

    bit_count = max(dict(_iterate_chunks(content)).get(b"sBIT", b"")[:3], default=0)
    return np.atleast_3d(png_decode(content)), 2**bit_count - 1 if 8 <= bit_count < 16 else None


def _iterate_chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and data of each chunk before the pixels."""
    offset = len(_SIGNATURE)
    while (header := struct.unpack_from(">I4s", content, offset))[1] != b"IDAT":
        length, chunk_type = header
        yield chunk_type, content[offset + 8 : offset + 8 + length]
        offset += length + 12
