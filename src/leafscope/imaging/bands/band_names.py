"""Parses band labels and wavelengths, and assigns unique, lower-case, canonical band names."""

import math
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

Wavelengths = Sequence[float | None]
"""The centre wavelength of each band in nanometres, None where unknown; empty if none is known."""

GREY = "grey"
# The minimum, typical and maximum centre wavelength in nanometres. Names are assigned in this
# order, so a band at 740 nm is `nir` unless another band is nearer to 820 nm.
COLOUR_WAVELENGTHS = {
    "nir": (736.0, 820.0, 1100.0),
    "red_edge": (700.0, 720.0, 750.0),
    "red": (610.0, 670.0, 699.0),
    "green": (510.0, 550.0, 590.0),
    "blue": (410.0, 470.0, 500.0),
}
MAX_COLOUR_NAMED_BANDS = 12  # A hyperspectral cube has more, and names its bands by wavelength.

_ALIASES = {
    **dict.fromkeys(("b", "blu"), "blue"),
    **dict.fromkeys(("g", "gre", "grn"), "green"),
    "r": "red",
    **dict.fromkeys(("re", "reg", "rededge"), "red_edge"),
    **dict.fromkeys(("ir", "infrared", "near_ir", "near_infrared", "nearinfrared"), "nir"),
}
_NANOMETRES_PER_UNIT = {
    **dict.fromkeys(("angstrom", "å"), 0.1),
    **dict.fromkeys(("millimeter", "mm"), 1e6),
    **dict.fromkeys(("centimeter", "cm"), 1e7),
    **dict.fromkeys(("meter", "m"), 1e9),
}
# Dividing these by a wavenumber or a frequency gives nanometres.
_RECIPROCAL_UNITS = {"wavenumber": 1e7, "cm-1": 1e7, "ghz": 299_792_458.0, "mhz": 299_792_458e3}
_PLACEHOLDER_NAME = re.compile(r"(gr[ae]y|undefined|(band|channel|ch|layer|page|c)?[\d_]*)")
_WAVELENGTH = re.compile(r"(\d+(?:\.\d+)?)\s*(?:nm|nanomet\w+)|^\s*(\d{3,4}(?:\.\d+)?)\s*$")


def is_unnamed(name: str) -> bool:
    """Return whether `name` is a placeholder, such as `band_3` or `grey`."""
    return _PLACEHOLDER_NAME.fullmatch(name) is not None


def parse_band_label(label: str) -> tuple[str | None, float | None]:
    """Return the name and wavelength in a label such as `Red edge`, `550 nm` or `NIR (840nm)`."""
    label = label.lower()
    match = _WAVELENGTH.search(label)
    name = re.sub(r"[\W_]+", "_", _WAVELENGTH.sub("", label)).strip("_")
    wavelength = float(match[1] or match[2]) if match else None
    return None if is_unnamed(name) else _ALIASES.get(name, name), wavelength


def has_band_metadata(labels: Sequence[str], wavelengths: Wavelengths) -> bool:
    """Return whether there are wavelengths, or any label is more than a placeholder."""
    return bool(wavelengths) or any(parse_band_label(label) != (None, None) for label in labels)


def assign_band_names(
    labels: Sequence[str], wavelengths: Wavelengths = ()
) -> tuple[tuple[str, ...], tuple[float | None, ...]]:
    """Return an `Image`'s `bands` and `wavelengths`, from one possibly empty label per band."""
    names = [parse_band_label(label)[0] for label in labels]
    centres = [
        centre if centre and 0 < centre < math.inf else parse_band_label(label)[1]
        for label, centre in zip(labels, wavelengths or [None] * len(labels), strict=True)
    ]
    # A label that several bands share, such as the file name, identifies none of them.
    names = [None if names.count(name) > 1 else name for name in names]
    if len(names) <= MAX_COLOUR_NAMED_BANDS:
        for colour, limits in COLOUR_WAVELENGTHS.items():
            unnamed = [None if name else nm for name, nm in zip(names, centres, strict=True)]
            index = find_nearest_wavelength(unnamed, *limits)
            if colour not in names and index is not None:
                names[index] = colour
    elif all(centres):
        names = [None] * len(names)
    decimals = 0 if len({round(nm) for nm in centres if nm}) == sum(map(bool, centres)) else 2
    candidates = [
        name or (f"{round(centre, decimals):g}nm" if centre else f"band_{number}")
        for number, (name, centre) in enumerate(zip(names, centres, strict=True), 1)
    ]
    counts = Counter(candidates)
    unique = [name if counts[name] == 1 else f"band_{n}" for n, name in enumerate(candidates, 1)]
    return (GREY,) if unique == ["band_1"] else tuple(unique), tuple(centres) * any(centres)


def find_nearest_wavelength(
    centres: Wavelengths, low: float, target: float, high: float
) -> int | None:
    """Return the index of the wavelength from `low` to `high` that is nearest to `target`."""
    in_range = [(abs(nm - target), i) for i, nm in enumerate(centres) if nm and low <= nm <= high]
    return min(in_range)[1] if in_range else None


def convert_to_nanometres(values: Sequence[float], unit: str) -> list[float | None]:
    """Convert band centres from one of ENVI's units; return none if they are only band indices."""
    unit = unit.strip().lower().replace("metre", "meter").removesuffix("s")
    is_consecutive = len(values) > 1 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    if unit == "index" or (is_consecutive and unit in ("", "unknown")):
        return []

    def convert_value(value: float) -> float:
        if unit in _RECIPROCAL_UNITS:
            return round(_RECIPROCAL_UNITS[unit] / value, 3)
        # Files confuse nanometres with micrometres, but no band is under 30 nm or over 30 µm.
        return round(value * _NANOMETRES_PER_UNIT.get(unit, 1000 if value < 30 else 1), 6)

    return [convert_value(value) if 0 < value < math.inf else None for value in values]


def format_band(name: str, wavelength: float | None) -> str:
    """Format one band for a message or a caption: `nir 840 nm`."""
    return f"{name} {wavelength:g} nm" if wavelength and not name.endswith("nm") else name


def format_bands(bands: Sequence[str], wavelengths: Wavelengths = ()) -> str:
    """Format bands for a message: `2 bands (red 668 nm, nir 840 nm)`."""
    parts = list(map(format_band, bands, wavelengths or [None] * len(bands)))
    is_cube = len(parts) > MAX_COLOUR_NAMED_BANDS
    text = f"{parts[0]} to {parts[-1]}" if is_cube else ", ".join(parts)
    return f"{len(parts)} band{'s' * (len(parts) != 1)} ({text})"
