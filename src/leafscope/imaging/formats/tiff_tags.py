"""Reads band metadata from a TIFF's GDAL, XMP, OME and ImageJ tags, and writes GDAL's."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from xml.etree.ElementTree import Element, ParseError, SubElement, tostring

import numpy as np
from defusedxml.ElementTree import fromstring
from tifffile import TiffFile, TiffPage

from leafscope.core.types import Image
from leafscope.imaging.bands.band_names import convert_to_nanometres
from leafscope.imaging.bands.scaling import BandScaling, create_scaling
from leafscope.imaging.formats.tiff_structure import GDAL_METADATA

BandDescriptions = tuple[Sequence[str], Sequence[str]]
"""Labels and wavelengths as text, either of which may be empty."""


def read_band_descriptions(
    file: TiffFile, pages: Sequence[TiffPage], band_count: int
) -> tuple[list[str], list[float | None]]:
    """Return a label and a wavelength in nanometres for each band; an empty list where absent."""
    candidates = list(_iterate_descriptions(file, pages, band_count))
    labels = next((texts for texts, _ in candidates if len(texts) == band_count and any(texts)), [])
    centres = next((nm for _, nm in candidates if len(nm) == band_count and any(nm)), [])
    items = _read_gdal_items(pages[0])
    unit = items.get(("wavelength_units", "0")) or items.get(("wavelength_units", ""), "")
    values = [next(iter(parse_numbers([centre])), 0) for centre in centres]
    return list(labels), convert_to_nanometres(values, unit)


def _iterate_descriptions(
    file: TiffFile, pages: Sequence[TiffPage], band_count: int
) -> Iterator[BandDescriptions]:
    """Yield the descriptions in each metadata convention, in order of precedence."""
    items = _read_gdal_items(pages[0])
    samples = [str(sample) for sample in range(band_count)]
    yield (
        [items.get(("description", sample), "") for sample in samples],
        [
            items.get(("wavelength", sample)) or items.get(("central_wavelength_um", sample), "")
            for sample in samples
        ],
    )
    all_packets = [read_xmp(page) for page in pages]
    for packets in (all_packets[:1], all_packets):
        yield (
            [name for packet in packets for name in packet.get("BandName", [])],
            [centre for packet in packets for centre in packet.get("CentralWavelength", [])],
        )
    channels = _parse_xml_tag(file.ome_metadata).findall(".//{*}Channel")
    yield (
        [channel.get("Name", "") for channel in channels],
        [channel.get("EmissionWavelength", "") for channel in channels],
    )
    labels = (file.imagej_metadata or {}).get("Labels", [])
    yield [labels] if isinstance(labels, str) else labels, []
    yield [str(page.tags.valueof("PageName", "")) for page in pages], []


def read_full_scale(file: TiffFile, page: TiffPage) -> float | None:
    """Return the full scale from GDAL metadata or the significant bits; None if neither applies."""
    if values := parse_numbers([_read_gdal_items(page).get(("full_scale", ""), "")]):
        return values[0] if values[0] > 0 else None
    ome_nodes = _parse_xml_tag(file.ome_metadata).findall(".//{*}Pixels")
    ome_bits = [node.get("SignificantBits", "") for node in ome_nodes]
    bit_counts = parse_numbers([*ome_bits, str(page.bitspersample)])
    is_unsigned = page.dtype is not None and page.dtype.kind == "u"
    has_bit_count = is_unsigned and bit_counts and 1 <= bit_counts[0] <= 16
    return 2 ** bit_counts[0] - 1 if has_bit_count else None


def get_full_scale_hint(page: TiffPage) -> float | None:
    """Return MaxSampleValue if it is the full scale of a bit depth, not the image's maximum."""
    value = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return value if 255 <= value < 65535 and (value + 1).bit_count() == 1 else None


def read_no_data(page: TiffPage) -> float | None:
    """Return GDAL's no-data value, or None."""
    return next(iter(parse_numbers([page.tags.valueof("GDAL_NODATA", "")])), None)


def read_scaling(page: TiffPage, band_count: int, full_scale: float) -> BandScaling | None:
    """Return GDAL's scale and offset for each band; `full_scale` is the stored value of white."""
    items = _read_gdal_items(page)
    gains, offsets = (
        [float(items.get((name, str(sample))) or default) for sample in range(band_count)]
        for name, default in (("scale", 1), ("offset", 0))
    )
    return create_scaling(gains, offsets, full_scale)


def format_gdal_metadata(image: Image) -> str:
    """Return the XML from which QGIS and `read_band_descriptions` read the band names."""
    root = Element("GDALMetadata")
    SubElement(root, "Item", name="full_scale").text = str(image.full_scale)
    for sample, band in enumerate(image.bands):
        item = SubElement(root, "Item", name="DESCRIPTION", sample=str(sample), role="description")
        item.text = band
    for sample, centre in enumerate(image.wavelengths):
        if centre:
            SubElement(root, "Item", name="wavelength", sample=str(sample)).text = str(centre)
    return tostring(root).decode()


def _read_gdal_items(page: TiffPage) -> dict[tuple[str, str], str]:
    """Return the text of each item, keyed by its lower-case name and its sample index."""
    items = _parse_xml_tag(page.tags.valueof(GDAL_METADATA))
    return {(i.get("name", "").lower(), i.get("sample", "")): i.text or "" for i in items}


def read_xmp(page: TiffPage) -> dict[str, list[str]]:
    """Return the values of each XMP property, which may be an attribute, an element or a list."""
    properties = {}
    for node in _parse_xml_tag(page.tags.valueof("XMP")).iter():
        for name, text in [*node.attrib.items(), (node.tag, ",".join(node.itertext()))]:
            values = (value.strip() for value in text.split(","))
            properties[name.rpartition("}")[2]] = [value for value in values if value]
    return properties


def _parse_xml_tag(value: object) -> Element:
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return _parse_xml(text.strip("\0 \r\n") if isinstance(text, str) else "")


@lru_cache(maxsize=16)
def _parse_xml(text: str) -> Element:
    """Parse once for all the functions that read one tag; they must not modify the result."""
    try:
        return fromstring(text)
    except ParseError:
        return Element("none")  # Malformed metadata does not affect the pixels.


def parse_numbers(texts: Sequence[str]) -> tuple[float, ...]:
    """Parse the non-empty `texts`; return no numbers if any is not numeric."""
    try:
        return tuple(float(text) for text in texts if text)
    except ValueError:
        return ()
