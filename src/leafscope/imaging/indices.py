"""Vegetation indices. They are comparable between captures only if the bands are reflectance."""

from collections.abc import Callable

import numpy as np

from leafscope.core.errors import ImageError, UsageError
from leafscope.core.types import Array, Image
from leafscope.imaging.bands.band_names import format_bands
from leafscope.imaging.bands.selection import find_bands

_MIN_DENOMINATOR = 1e-4  # fraction of full scale; keeps ratios finite where a band is 0


def _divide_bands(numerator: Array, denominator: Array) -> Array:
    return np.asarray(numerator / np.maximum(denominator, _MIN_DENOMINATOR))


def _compute_normalised_difference(first: Array, second: Array) -> Array:
    return _divide_bands(first - second, first + second)


# The bands that each index requires, and its formula on values from 0 to 1.
INDICES: dict[str, tuple[tuple[str, ...], Callable[..., Array]]] = {
    "nir_r": (("nir", "red"), _divide_bands),
    "ndvi": (("nir", "red"), _compute_normalised_difference),
    "gndvi": (("nir", "green"), _compute_normalised_difference),
    "ndre": (("nir", "red_edge"), _compute_normalised_difference),
    "savi": (("nir", "red"), lambda nir, red: 1.5 * (nir - red) / (nir + red + 0.5)),
    "ci_red_edge": (("nir", "red_edge"), lambda nir, edge: _divide_bands(nir - edge, edge)),
    "pri": (("531nm", "570nm"), _compute_normalised_difference),
    "ngrdi": (("green", "red"), _compute_normalised_difference),
    "exg": (("red", "green", "blue"), lambda r, g, b: _divide_bands(2 * g - r - b, r + g + b)),
}


def normalise_index_name(name: str) -> str:
    """Return the key of `INDICES` for `name`: `NIR/R` becomes `nir_r`."""
    key = name.lower().replace("/", "_")
    if key not in INDICES:
        raise UsageError(f"there is no index '{name}'; choose from {', '.join(INDICES)}")
    return key


def index(image: Image, name: str) -> Array:
    """Compute a vegetation index for every pixel.

    Args:
        image: The bands of one capture, as `Camera.read` returns them.
        name: `nir_r` (or `NIR/R`), `ndvi`, `gndvi`, `ndre`, `savi`, `ci_red_edge`, `pri`, `ngrdi`
            or `exg`, in any letter case.

    Returns:
        A float32 array of (height, width). Every value is finite, and is 0 where the bands are 0.

    Raises:
        UsageError: `name` is not a known index.
        ImageError: `image` lacks a band that the index requires.
    """
    required_bands, formula = INDICES[normalise_index_name(name)]
    band_indices = find_bands(image, required_bands)
    if band_indices is None:
        found = format_bands(image.bands, image.wavelengths)
        raise ImageError(f"{name} needs the bands {' and '.join(required_bands)}, found {found}")
    bands = (image.pixels[..., band].astype(np.float32).clip(0) for band in band_indices)
    return formula(*(band / image.full_scale for band in bands)).astype(np.float32, copy=False)


def list_available_indices(image: Image) -> tuple[str, ...]:
    """Return the names of the indices whose required bands `image` has."""
    return tuple(name for name, (bands, _) in INDICES.items() if find_bands(image, bands))
