"""Groups the files of one capture: one file for each band, or an ENVI header and its data."""

import hashlib
import os
import re
from pathlib import Path

from leafscope.core.errors import ImageError
from leafscope.core.files import hash_bytes
from leafscope.imaging.formats.pages import parse_page_name
from leafscope.imaging.formats.pillow_reader import open_image

_ENVI_SUFFIXES = ("", ".raw", ".img", ".dat", ".bil", ".bip", ".bsq", ".bin", ".cube", ".envi")
# The stem suffixes of each band, in wavelength order. Parrot Sequoia uses GRE, RED, REG and NIR.
_BAND_SUFFIXES = {
    "blue": ("blue", "blu"),
    "green": ("green", "gre"),
    "red": ("red",),
    "red_edge": ("red_edge", "red-edge", "rededge", "RedEdge", "reg", "re"),
    "nir": ("nir",),
}
_MICASENSE_BANDS = ("blue", "green", "red", "nir", "red_edge", *[""] * 6)
_NUMBERED_BAND_FILE = re.compile(r"(IMG_\d{4,}_)([1-9]|1[01])(\.tiff?)", re.IGNORECASE)
_NAMED_BAND_FILE = re.compile(
    rf"(.+?[_-])({'|'.join(map('|'.join, _BAND_SUFFIXES.values()))})(\.tiff?|\.png)", re.IGNORECASE
)


def list_capture_files(path: Path) -> list[Path]:
    """Return every file that is read with `path`; the first one identifies the capture."""
    path, _ = parse_page_name(path)
    return list(find_envi_files(path) or find_band_files(path) or [path])


def hash_capture(path: Path) -> str:
    """Hash the page number and all files of a capture; different cubes often share a header."""
    digests = str(parse_page_name(path)[1] or "").encode()
    for file_path in list_capture_files(path):
        with file_path.open("rb") as file:
            digests += hashlib.file_digest(file, "sha256").digest()
    return hash_bytes(digests)


def find_band_files(path: Path) -> dict[Path, str]:
    """Map each single-band file of `path`'s capture to the band that its name implies.

    The result is empty unless there are several such files, and `path` is one of them.
    """
    suffixes_by_band: list[tuple[str, list[str]]]
    if match := _NUMBERED_BAND_FILE.fullmatch(path.name):
        suffixes_by_band = [(band, [str(n)]) for n, band in enumerate(_MICASENSE_BANDS, 1)]
    elif match := _NAMED_BAND_FILE.fullmatch(path.name):
        # Keep the spelling of `path` itself, in case the file system is case-insensitive.
        suffixes_by_band = [
            (band, [match[2]] if match[2].lower() in suffixes else _list_case_variants(suffixes))
            for band, suffixes in _BAND_SUFFIXES.items()
        ]
    else:
        return {}
    band_by_file = {}
    for band, band_suffixes in suffixes_by_band:
        candidates = (path.with_name(match[1] + suffix + match[3]) for suffix in band_suffixes)
        if file := next(filter(os.path.isfile, candidates), None):
            band_by_file[file] = band
    if len(band_by_file) > 1:
        band_by_file = {file: band for file, band in band_by_file.items() if _is_single_band(file)}
    return band_by_file if len(band_by_file) > 1 and path in band_by_file else {}


def has_band_number(path: Path) -> bool:
    """Return whether `path` is named like a MicaSense band file: `IMG_0001_3.tif`."""
    return _NUMBERED_BAND_FILE.fullmatch(path.name) is not None


def parse_band_suffix(path: Path) -> str:
    """Return the band in a file name such as `leaf_nir.tif`, or an empty string."""
    match = _NAMED_BAND_FILE.fullmatch(path.name)
    return match[2] if match else ""


def find_envi_files(path: Path) -> tuple[Path, ...]:
    """Return the ENVI header and, if it exists, the data file, given either; otherwise nothing."""
    if path.suffix.lower() == ".hdr":
        if not _is_envi_header(path):
            return ()
        candidates = (path.with_name(path.stem + s) for s in _list_case_variants(_ENVI_SUFFIXES))
        return path, *[file for file in candidates if os.path.isfile(file)][:1]
    if path.suffix.lower() not in _ENVI_SUFFIXES or not os.path.isfile(path):
        return ()
    names = (stem + suffix for stem in (path.name, path.stem) for suffix in (".hdr", ".HDR"))
    header = next(filter(_is_envi_header, map(path.with_name, names)), None)
    return (header, path) if header else ()


def _list_case_variants(words: tuple[str, ...]) -> list[str]:
    return [form for word in words for form in dict.fromkeys((word, word.upper(), word.title()))]


def _is_envi_header(path: Path) -> bool:
    """Check the signature, because Radiance images and medical scans also use `.hdr`."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return b"ENVI" in file.read(16)
    except OSError:
        return True  # The reader will report the error.


def _is_single_band(path: Path) -> bool:
    """Return True for a damaged file too, so that its capture fails instead of losing a band."""
    if path.suffix.lower() != ".png":
        from leafscope.imaging.formats.tiff import count_bands

        return count_bands(path) <= 1
    try:
        with open_image(path) as pil_image:
            return pil_image.mode.startswith(("L", "I"))
    except ImageError:
        return True
