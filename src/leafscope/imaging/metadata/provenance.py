"""Marks synthetic images in both file name and metadata, so that losing one leaves the other."""

from pathlib import Path

import PIL.Image

from leafscope.core.types import Array
from leafscope.imaging.formats.pages import parse_page_name

SYNTHETIC_PREFIX = "leafscope-synthetic-"
_CREATOR = b"leafscope synth"
_METADATA_BYTES = 4096  # `save_synthetic` writes the metadata at the start of the file.
_XMP_TEMPLATE = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF '
    'xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description rdf:about="" '
    'xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
    'xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" xmp:CreatorTool="{}" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/{}"/>'
    "</rdf:RDF></x:xmpmeta>"
)


def save_synthetic(pixels: Array, directory: Path, index: int, is_composite: bool = False) -> Path:
    """Save a JPEG whose XMP has the IPTC digital source type, and return its path."""
    source_type = "compositeSynthetic" if is_composite else "trainedAlgorithmicMedia"
    path = directory / f"{SYNTHETIC_PREFIX}{index:06}.jpg"
    directory.mkdir(parents=True, exist_ok=True)
    xmp = _XMP_TEMPLATE.format(_CREATOR.decode(), source_type).encode()
    PIL.Image.fromarray(pixels).save(path, quality=95, subsampling=0, xmp=xmp)
    return path


def is_synthetic(path: Path) -> bool:
    """Return whether the name or the metadata of `path` marks it as synthetic."""
    if SYNTHETIC_PREFIX in path.name.lower():
        return True
    with parse_page_name(path)[0].open("rb") as file:
        return _CREATOR in file.read(_METADATA_BYTES)
