"""Removes the GPS position from an image file, without decoding and re-encoding its pixels.

A position can be in EXIF, XMP, IPTC, maker notes, GeoTIFF tags, comments, previews and trailers.
So each format retains an allowlist: pixels, orientation, colour, date, exposure and band metadata.
"""

import io
import re
import shutil
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from xml.dom.minidom import Element
from xml.parsers.expat import ExpatError

from defusedxml.minidom import parseString

from leafscope.core.errors import ImageError
from leafscope.core.files import hash_bytes, hash_file
from leafscope.imaging.formats.captures import find_envi_files, list_capture_files
from leafscope.imaging.formats.pillow_reader import FORMATS, open_image

_LOCATION_NAME = re.compile(r"gps|latitude|longt?itude|location|^(lat|lon|lng)$", re.IGNORECASE)
_RETAINED_XMP_NAME = re.compile(
    r"band|wavelength|vignet|calibrat|irradiance|black|dark|gain|exposure|sensor|sensitivity"
    r"|radiometr|reflectance|albedo|panel|optical|perspective|principal|dewarp|matrix|transform"
    r"|normalized|^rig|^(orientation|make|model|imagesource|creatortool|digitalsourcetype)$",
    re.IGNORECASE,
)
_ENVI_LOCATION_FIELD = re.compile(
    rb"^[ \t]*(map info|geo points|rpc info|coordinate system string|projection info"
    rb"|[^=\n{}]*(gps|latitude|longitude)[^=\n]*)[ \t]*=[ \t]*(\{[^}]*\})?[^\n]*\n?",
    re.IGNORECASE | re.MULTILINE,
)

_DESCRIPTION_TAG, _XMP_TAG, _GDAL_TAG = 270, 700, 42112
_DIRECTORY_TAGS = {330, 34665, 40965}  # SubIFDs, Exif and Interoperability
_BYTE_COUNT_TAGS = {273: 279, 324: 325, 513: 514}  # by the tag of the pixel data's offsets
_RETAINED_TAGS = {
    *range(1, 701),  # TIFF 6.0 and XMP
    *range(32995, 32999),  # volume layout
    *(33421, 33422, 33434, 33437, *range(34864, 34868), 34855),  # colour filter and exposure
    *(36864, 36867, 36868, 36880, 36881, 36882, 37520, 37521, 37522),  # version and time
    *range(37377, 37387),  # exposure and lens
    *range(41483, 41997),
    *(34675, *range(40960, 40964), 42240),  # colour profile, colour space and gamma
    *(_GDAL_TAG, 42113, 50674, 50838, 50839, *range(50706, 50718)),  # GDAL, LERC, ImageJ and DNG
    *_DIRECTORY_TAGS,
}
# By TIFF field type; the struct codes of rationals and doubles give only their size.
_TYPE_CODES = dict(zip((*range(1, 14), 16, 17, 18), "BBHIQbBhiQfdIQqQ", strict=True))
_LAYOUT_DESCRIPTION = re.compile(rb'ImageJ=|shape=|\{.*"shape"|.*<(\w+:)?OME\b', re.DOTALL)

_EXIF_PREFIX = b"Exif\0\0"
_JPEG_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_RETAINED_PNG_CHUNK = re.compile(
    rb"[A-Z]...|tRNS|gAMA|cHRM|sRGB|iCCP|sBIT|cICP|mDCV|cLLI|pHYs|bKGD|acTL|fcTL|fdAT"
)
_RETAINED_WEBP_CHUNKS = {b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF", b"ICCP"}


def strip_location(content: bytes) -> bytes:
    """Return an image file's bytes without its position. A second call changes nothing.

    Raises `ImageError` if `content` is in no supported format, or its structure is damaged.
    """
    strippers: dict[bytes, Callable[[bytes], bytes]] = {
        rb"\xff\xd8": _strip_jpeg,
        rb"\x89PNG": _strip_png,
        rb"RIFF....WEBP": _strip_webp,
        rb"II[*+]\0|MM\0[*+]": lambda tiff: _TiffStripper(tiff, is_exif=False).strip_tags(),
        rb"....ftyp": _strip_heif,
        rb"GIF8": _strip_gif,
        rb"BM": _strip_bmp,
        rb".{0,12}ENVI": lambda header: _ENVI_LOCATION_FIELD.sub(b"", header),
    }
    for signature, strip in strippers.items():
        if re.match(signature, content, re.DOTALL):
            try:
                return strip(content)
            except (struct.error, LookupError, ValueError, RecursionError) as error:
                raise ImageError(f"damaged: cannot remove its GPS position ({error})") from error
    raise ImageError(f"damaged, or not a photo in {', '.join(FORMATS)} format")


def copy_without_location(source: Path, destination: Path) -> None:
    """Copy one file of a capture. An ENVI data file has no metadata, and is copied unchanged."""
    if source in find_envi_files(source)[1:]:
        shutil.copyfile(source, destination)
        return
    try:
        destination.write_bytes(strip_location(source.read_bytes()))
    except ImageError as error:
        raise ImageError(f"{source}: {error}") from error


def hash_without_location(path: Path) -> str:
    """Return a hash that is equal for a capture and its stripped copy."""
    if files := find_envi_files(path):
        return hash_bytes(strip_location(files[0].read_bytes()) + hash_file(files[-1]).encode())
    return hash_bytes(b"".join(strip_location(f.read_bytes()) for f in list_capture_files(path)))


def _filter_xml(packet: bytes, prune: Callable[[Element], None]) -> bytes:
    """Return the pruned root element, or empty bytes if the XML is malformed."""
    try:
        root = parseString(packet.decode(errors="replace").strip("\0 \r\n")).documentElement
    except (ExpatError, ValueError):
        return b""
    assert root is not None
    prune(root)
    return root.toxml().encode()


def _prune_xmp(element: Element) -> None:
    def is_retained(qualified_name: str) -> bool:
        prefix, _, name = qualified_name.rpartition(":")
        if prefix in ("rdf", "xml", "xmlns") or name in ("xmlns", "RDF", "Description"):
            return True
        return bool(_RETAINED_XMP_NAME.search(name) and not _LOCATION_NAME.search(name))

    for name in list(element.attributes.keys()):
        if not is_retained(name):
            element.removeAttribute(name)
    for child in list(element.childNodes):
        if isinstance(child, Element) and is_retained(child.tagName):
            _prune_xmp(child)
        elif child.nodeType not in (child.TEXT_NODE, child.CDATA_SECTION_NODE):
            element.removeChild(child)


def _prune_gdal(root: Element) -> None:
    for item in list(root.childNodes):
        if isinstance(item, Element) and (
            _LOCATION_NAME.search(name := item.getAttribute("name"))
            or name.endswith("MakerNote")
            or item.getAttribute("domain").lower() in ("xml:xmp", "rpc")
        ):
            root.removeChild(item)


def _strip_xmp(packet: bytes) -> bytes:
    return _filter_xml(packet, _prune_xmp)


def _strip_exif(block: bytes) -> bytes:
    """Strip an EXIF block; return empty bytes if it cannot be parsed."""
    tiff = block.removeprefix(_EXIF_PREFIX)
    with suppress(struct.error, LookupError, RecursionError):
        return block[: len(block) - len(tiff)] + _TiffStripper(tiff, is_exif=True).strip_tags()
    return b""


class _TiffStripper:
    """Copies retained tags and pixel data to their original offsets; all other bytes are zero."""

    def __init__(self, content: bytes, is_exif: bool) -> None:
        self._content, self._is_exif = content, is_exif
        self._output = bytearray()
        self._visited: set[int] = set()
        self._replacements: list[tuple[int, bytes]] = []
        self._order = {b"II": "<", b"MM": ">"}[content[:2]]
        count_code, offset_code = ("Q", "Q") if b"+" in content[2:4] else ("H", "I")
        self._count = struct.Struct(self._order + count_code)
        self._offset = struct.Struct(self._order + offset_code)
        self._entry = struct.Struct(f"{self._order}HH{offset_code}{self._offset.size}s")

    def strip_tags(self) -> bytes:
        self._copy_bytes(0, 2 * self._offset.size)
        self._copy_directories(self._offset.unpack_from(self._content, self._offset.size)[0])
        for entry_offset, value in self._replacements:  # appended, since their sizes change
            value_offset = len(self._output) + len(self._output) % 2
            fields = self._offset.pack(len(value)) + self._offset.pack(value_offset)
            self._write_bytes(entry_offset + 4, fields)
            self._write_bytes(value_offset, value)
        return bytes(self._output)

    def _copy_directories(self, offset: int) -> None:
        last_offset = len(self._content) - self._count.size
        while 0 < offset <= last_offset and offset not in self._visited:
            self._visited.add(offset)
            offset = self._copy_directory(offset)

    def _copy_directory(self, offset: int) -> int:
        """Return the offset of the next directory. In EXIF that is a preview, and is dropped."""
        (entry_count,) = self._count.unpack_from(self._content, offset)
        start = offset + self._count.size
        entry_count = min(entry_count, (len(self._content) - start) // self._entry.size)
        end = start + entry_count * self._entry.size
        entries: list[bytes] = []
        integers: dict[int, tuple[int, ...]] = {}
        for tag, field_type, count, inline in self._entry.iter_unpack(self._content[start:end]):
            if tag not in _RETAINED_TAGS or field_type not in _TYPE_CODES:
                continue
            type_code = _TYPE_CODES[field_type]
            size = count * struct.calcsize(self._order + type_code)
            is_inline, (value_offset,) = size <= len(inline), self._offset.unpack(inline)
            value_end = value_offset + size
            value = inline[:size] if is_inline else self._content[value_offset:value_end]
            if len(value) < size or not (filtered := self._filter_value(tag, value)):
                continue
            if tag in (_XMP_TAG, _GDAL_TAG):
                self._replacements.append((start + len(entries) * self._entry.size, filtered))
            elif not is_inline:
                self._write_bytes(value_offset, value)
            if field_type in (3, 4, 13, 16, 18):
                integers[tag] = struct.unpack(f"{self._order}{count}{type_code}", value)
            entries.append(self._entry.pack(tag, field_type, count, inline))
        link = b"" if self._is_exif else self._content[end : end + self._offset.size]
        link = link.ljust(self._offset.size, b"\0")
        self._write_bytes(offset, self._count.pack(len(entries)) + b"".join(entries) + link)
        self._copy_referenced_data(integers)
        return int(self._offset.unpack(link)[0])

    def _filter_value(self, tag: int, value: bytes) -> bytes:
        """Return the value to retain, or empty bytes to drop the tag."""
        if self._is_exif and tag in (_XMP_TAG, _GDAL_TAG, 330, *_BYTE_COUNT_TAGS):
            return b""
        if tag == _XMP_TAG:
            return _strip_xmp(value)
        if tag == _GDAL_TAG:
            return (items := _filter_xml(value, _prune_gdal)) and items + b"\0"
        return value if tag != _DESCRIPTION_TAG or _LAYOUT_DESCRIPTION.match(value) else b""

    def _copy_referenced_data(self, integers: dict[int, tuple[int, ...]]) -> None:
        for offsets_tag, counts_tag in _BYTE_COUNT_TAGS.items():
            offsets = integers.get(offsets_tag, ())
            # Without byte counts, or in old-style JPEG, the data may extend to the end of the file.
            if offsets and (counts_tag not in integers or integers.get(259) == (6,)):
                self._copy_bytes(min(offsets), len(self._content))
            for offset, count in zip(offsets, integers.get(counts_tag, ()), strict=False):
                self._copy_bytes(offset, count)
        for tag in _DIRECTORY_TAGS:
            for offset in integers.get(tag, ()):
                self._copy_directories(offset)

    def _copy_bytes(self, offset: int, size: int) -> None:
        self._write_bytes(offset, self._content[offset : offset + size])

    def _write_bytes(self, offset: int, data: bytes) -> None:
        if data:
            self._output.extend(bytes(max(offset - len(self._output), 0)))
            self._output[offset : offset + len(data)] = data


def _strip_jpeg(content: bytes) -> bytes:
    parts, position, is_in_scan = [content[:2]], 2, False
    while match := _JPEG_MARKER.search(content, position):
        if is_in_scan:
            parts.append(content[position : match.start()])
        if (marker := match[0][1]) == 0xD9:
            return b"".join([*parts, match[0]])
        position = match.end() + struct.unpack_from(">H", content, match.end())[0]
        if payload := _filter_jpeg_segment(marker, content[match.end() + 2 : position]):
            parts += [match[0], struct.pack(">H", len(payload) + 2), payload]
        is_in_scan = marker == 0xDA
    return b"".join([*parts, content[position:]])


def _filter_jpeg_segment(marker: int, payload: bytes) -> bytes:
    if marker == 0xE0 and payload.startswith(b"JFIF\0"):
        return payload[:12] + bytes(2)  # a thumbnail of 0 by 0 pixels
    if marker == 0xE1 and payload.startswith(_EXIF_PREFIX):
        return _strip_exif(payload)
    if marker == 0xE1 and payload.startswith(_JPEG_XMP_PREFIX):
        packet = _strip_xmp(payload.removeprefix(_JPEG_XMP_PREFIX))
        return packet and _JPEG_XMP_PREFIX + packet
    is_colour = (marker, payload[:5]) in ((0xE2, b"ICC_P"), (0xEE, b"Adobe"))
    return payload if marker < 0xE0 or is_colour else b""


def _strip_png(content: bytes) -> bytes:
    def pack_chunk(name: bytes, data: bytes) -> bytes:
        return struct.pack(f">I4s{len(data)}sI", len(data), name, data, zlib.crc32(name + data))

    with open_image(content) as image:
        image.load()  # Metadata may follow the pixels, and may be compressed.
        exif, xmp = image.info.get("exif", b""), image.info.get("xmp", b"")
        if not exif and (profile := image.info.get("Raw profile type exif")):  # ImageMagick's
            exif = bytes.fromhex("".join(profile.split("\n")[3:]))
    chunks, position = [], 8
    while position + 8 <= len(content):
        size, name = struct.unpack_from(">I4s", content, position)
        if _RETAINED_PNG_CHUNK.fullmatch(name):
            chunks.append(content[position : position + size + 12])
        position = len(content) if name == b"IEND" else position + size + 12
    if exif := _strip_exif(exif).removeprefix(_EXIF_PREFIX):
        chunks.insert(1, pack_chunk(b"eXIf", exif))
    if xmp := _strip_xmp(xmp):
        chunks.insert(1, pack_chunk(b"iTXt", b"XML:com.adobe.xmp" + bytes(5) + xmp))
    return b"".join([content[:8], *chunks])


def _strip_webp(content: bytes) -> bytes:
    filters = {b"EXIF": (_strip_exif, 0x08), b"XMP ": (_strip_xmp, 0x04)}  # with their VP8X flags
    body, position = bytearray(b"WEBP"), 12
    end = min(len(content), 8 + struct.unpack_from("<I", content, 4)[0])
    while position + 8 <= end:
        name, size = struct.unpack_from("<4sI", content, position)
        data, position = content[position + 8 : position + 8 + size], position + 8 + size + size % 2
        if name in filters:
            strip, flag = filters[name]
            if not (data := strip(data)) and body[4:8] == b"VP8X":
                body[12] &= ~flag
        if data and (name in filters or name in _RETAINED_WEBP_CHUNKS):
            body += struct.pack("<4sI", name, len(data)) + data + bytes(len(data) % 2)
    return struct.pack("<4sI", b"RIFF", len(body)) + body


def _strip_gif(content: bytes) -> bytes:
    def get_palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    position = 13 + get_palette_size(content[10])
    parts = [content[:position]]
    while position < len(content) and content[position] != ord(";"):
        start, introducer = position, content[position]
        if introducer not in b",!":
            position += 1  # Decoders skip stray bytes too.
            continue
        position += 2 if introducer == ord("!") else 11 + get_palette_size(content[start + 9])
        while position < len(content) and content[position]:
            position += content[position] + 1
        position += 1
        if re.match(rb",|!\xf9|!\xff\x0b(NETSCAPE|ICCRGBG1)", block := content[start:position]):
            parts.append(block)
    return b"".join([*parts, b";"])


def _strip_bmp(content: bytes) -> bytes:
    """Drop any trailer; BMP has no other metadata. Some writers understate the file size."""
    file_size, pixel_offset, header_size = struct.unpack_from("<I4xII", content, 2)
    header_format = "<HH2xH" if header_size == 12 else "<ii2xH"
    width, height, bits = struct.unpack_from(header_format, content, 18)
    return content[: max(file_size, pixel_offset + (width * bits + 31) // 32 * 4 * abs(height))]


def _strip_heif(content: bytes) -> bytes:
    """Overwrite metadata in place, because HEIC and AVIF address their items by file offset."""
    boxes = list(_iterate_boxes(content, 0, len(content)))
    retained_ends = [end for name, _, end in boxes if name in (b"meta", b"mdat", b"moov")]
    output = bytearray(content[: max(retained_ends)])
    # Only the item table says which bytes of `mdat` are used, unless the file has tracks.
    has_tracks = any(name == b"moov" for name, _, _ in boxes)
    items: list[tuple[bytes, list[slice]]] = []

    def visit_boxes(start: int, end: int) -> None:
        for name, box_start, box_end in _iterate_boxes(content, start, end):
            if name == b"meta":
                items.extend(_iterate_heif_items(content, box_start + 4, box_end))
            elif name in (b"moov", b"trak"):
                visit_boxes(box_start, box_end)
            elif name in (b"udta", b"uuid", b"free", b"skip") or (
                start == 0 and name != b"ftyp" and not has_tracks
            ):
                output[box_start:box_end] = bytes(box_end - box_start)

    visit_boxes(0, len(output))
    for item_type, extents in items:
        data = _filter_heif_item(item_type, b"".join(content[extent] for extent in extents))
        for extent in extents:
            size = len(content[extent])
            output[extent], data = data[:size], data[size:]
    return bytes(output)


def _filter_heif_item(item_type: bytes, data: bytes) -> bytes:
    """Strip one item, and pad the result to the length of `data`."""
    filtered, padding = data, b"\0"
    if item_type == b"Exif":
        start = 4 + int.from_bytes(data[:4])
        filtered = data[:start] + _strip_exif(data[start:])
    elif item_type == b"jpeg" and data.startswith(b"\xff\xd8"):
        filtered = _strip_jpeg(data)
    elif item_type in (b"mime", b"uri "):
        filtered, padding = _strip_xmp(data), b" "
    return (filtered if len(filtered) <= len(data) else b"").ljust(len(data), padding)


def _iterate_boxes(content: bytes, position: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yield each ISO base media box's type, and the start and end offsets of its payload."""
    while position + 8 <= end:
        size, name = struct.unpack_from(">I4s", content, position)
        header_size = 16 if size == 1 else 8
        if size == 1:
            size = int.from_bytes(content[position + 8 : position + 16])
        if 0 < size < header_size:
            return
        box_end = min(position + size, end) if size else end
        yield name, position + header_size, box_end
        position = box_end


def _iterate_heif_items(
    content: bytes, start: int, end: int
) -> Iterator[tuple[bytes, list[slice]]]:
    """Yield the type and the extents of each item in a `meta` box (ISO/IEC 14496-12, 8.11)."""
    boxes = {name: (first, last) for name, first, last in _iterate_boxes(content, start, end)}
    if b"iinf" not in boxes or b"iloc" not in boxes:
        return
    info_start, info_end = boxes[b"iinf"]
    item_types, entries_start = {}, info_start + (8 if content[info_start] else 6)
    for _, entry, _ in _iterate_boxes(content, entries_start, info_end):
        entry_format = ">4xI2x4s" if content[entry] == 3 else ">4xH2x4s"
        item_id, item_type = struct.unpack_from(entry_format, content, entry)
        item_types[item_id] = item_type
    table = io.BytesIO(content[slice(*boxes[b"iloc"])])

    def read_integer(size: int) -> int:
        if len(data := table.read(size)) < size:
            raise ValueError("the item location table is truncated")
        return int.from_bytes(data)

    version = read_integer(4) >> 24
    offset_size, length_size = divmod(read_integer(1), 16)
    base_size, index_size = divmod(read_integer(1), 16)
    id_size = 4 if version == 2 else 2
    for _ in range(read_integer(id_size)):
        item_id, construction_method = read_integer(id_size), read_integer(2 if version else 0) & 15
        read_integer(2)  # the data reference index
        base = read_integer(base_size) + (boxes[b"idat"][0] if construction_method == 1 else 0)
        extents = []
        for _ in range(read_integer(2)):
            read_integer(index_size if version else 0)
            offset, length = base + read_integer(offset_size), read_integer(length_size)
            extents.append(slice(offset, offset + length if length else len(content)))
        if construction_method < 2:  # Method 2 refers to the bytes of other items.
            yield item_types.get(item_id, b""), extents
