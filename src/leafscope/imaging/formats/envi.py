"""Reads ENVI cubes: a text header and a raw data file, which is memory-mapped."""

import math
import re
from pathlib import Path

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import Array
from leafscope.imaging.bands.band_names import convert_to_nanometres
from leafscope.imaging.bands.scaling import BandScaling, create_scaling
from leafscope.imaging.bands.stack import BandStack, check_shape, create_image, get_dtype_full_scale

_DTYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
# The file's axes, outermost first, as indices into (lines, samples, bands).
_AXIS_ORDERS = {"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}
_FIELD = re.compile(r"^[ \t]*([^;=\n][^=\n]*)=[ \t]*(\{[^}]*\}|.*)", re.MULTILINE)
_MAX_HEADER_LENGTH = 1_000_000
_MAX_PADDING_BYTES = 4096


def read_envi(header_path: Path, data_path: Path) -> BandStack:
    """Parse the header and map the data file; raise `ImageError` if they are inconsistent."""
    with open(header_path, encoding="utf-8-sig", errors="replace") as file:
        matches = _FIELD.findall(file.read(_MAX_HEADER_LENGTH))
    fields = {" ".join(key.lower().split()): value.strip("{} \t\n") for key, value in matches}
    try:
        pixels = _map_pixels(fields, data_path)
        band_count = pixels.shape[2]
        labels = _parse_list(fields, "band names")
        centres = _parse_band_values(fields, "wavelength", band_count)
        wavelengths = convert_to_nanometres(centres, fields.get("wavelength units", ""))
        scale = float(fields.get("reflectance scale factor", 0))
        if not 0 <= scale < math.inf:
            raise ValueError(f"reflectance scale factor is {scale:g}, expected a positive number")
        scaling = _parse_scaling(fields, pixels, scale)
        no_data = float(fields["data ignore value"]) if "data ignore value" in fields else None
    except KeyError as error:
        raise ImageError(f"the ENVI header has no field {error}") from error
    except ValueError as error:
        raise ImageError(f"the ENVI header is damaged: {error}") from error
    image = create_image(pixels, labels if len(labels) == band_count else (), wavelengths, scale)
    return BandStack(image, no_data=no_data, scaling=scaling)


def _parse_band_values(fields: dict[str, str], key: str, band_count: int) -> list[float]:
    """Return one number for each band, or none if the header lacks `key`."""
    values = [float(text) for text in _parse_list(fields, key)]
    if len(values) not in (0, band_count):
        found = f"{len(values)} values in '{key}'"
        raise ImageError(f"the ENVI header has {band_count} bands but {found}")
    return values


def _parse_scaling(fields: dict[str, str], pixels: Array, scale: float) -> BandScaling | None:
    """Return the gains and offsets that give reflectance, or else those that give radiance."""
    count = pixels.shape[2]
    for prefix, full_scale in (("data reflectance", 1.0), ("data", scale)):
        gains = _parse_band_values(fields, f"{prefix} gain values", count) or [1.0] * count
        offsets = _parse_band_values(fields, f"{prefix} offset values", count) or [0.0] * count
        if math.isclose(full_scale * max(gains), 1, rel_tol=1e-3):
            full_scale = 1.0  # The gains and the scale factor describe the same conversion.
        scaling = create_scaling(gains, offsets, get_dtype_full_scale(pixels.dtype), full_scale)
        if scaling:
            return scaling
    return None


def _parse_list(fields: dict[str, str], key: str) -> list[str]:
    return [item.strip() for item in fields.get(key, "").split(",") if item.strip()]


def _map_pixels(fields: dict[str, str], path: Path) -> Array:
    """Memory-map the data file as (lines, samples, bands)."""
    shape = [int(fields[key]) for key in ("lines", "samples", "bands")]
    check_shape(*shape)
    code, interleave = int(fields["data type"]), fields["interleave"].lower()
    if code not in _DTYPES or interleave not in _AXIS_ORDERS:
        raise ImageError(f"ENVI data type {code} with interleave '{interleave}' is not supported")
    byte_order, offset = (int(fields.get(key, 0)) for key in ("byte order", "header offset"))
    if byte_order not in (0, 1):
        raise ValueError(f"byte order is {byte_order}, expected 0 or 1")
    if not 0 <= offset <= path.stat().st_size:
        raise ValueError(f"header offset is {offset}, expected 0 to {path.stat().st_size}")
    for key in ("file compression", "major frame offsets", "minor frame offsets"):
        if any(map(int, _parse_list(fields, key))):
            raise ImageError(f"ENVI {key} is not supported")
    dtype = np.dtype("<>"[byte_order] + _DTYPES[code])
    expected, actual = math.prod(shape) * dtype.itemsize, path.stat().st_size - offset
    if actual < expected or not _is_trailer(actual - expected, [expected // n for n in shape]):
        raise ImageError(f"the header describes {expected} bytes, but {path.name} has {actual}")
    axis_order = _AXIS_ORDERS[interleave]
    stored = np.memmap(path, dtype, "r", offset, tuple(shape[axis] for axis in axis_order))
    pixels = np.asarray(stored).transpose(np.argsort(axis_order))
    if "byte order" not in fields and dtype.kind != "f":
        swapped = pixels.view(dtype.newbyteorder())
        # Nearly all such files are little-endian. The wrong byte order turns an image into noise.
        return swapped if _measure_roughness(swapped) < _measure_roughness(pixels) / 2 else pixels
    return pixels


def _is_trailer(extra_length: int, slice_lengths: list[int]) -> bool:
    """Accept a short trailer, which some cameras append, but not whole lines, samples or bands."""
    if any(extra_length and extra_length % length == 0 for length in slice_lengths):
        return False
    return extra_length < max(min(slice_lengths), _MAX_PADDING_BYTES)


def _measure_roughness(pixels: Array) -> float:
    """Return the total variation along the middle line, relative to its standard deviation."""
    line = pixels[len(pixels) // 2].astype(np.float64)
    return float(np.abs(np.diff(line, axis=0)).sum() / max(line.std(), 1e-9))
