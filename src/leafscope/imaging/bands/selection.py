"""Selects an image's bands by name or wavelength, for a model's input or for a preview."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import RGB, Array, Image
from leafscope.imaging.bands import band_names
from leafscope.imaging.bands.band_names import COLOUR_WAVELENGTHS, Wavelengths, format_bands
from leafscope.imaging.bands.bit_depth import tone_map_to_uint8

# Two cameras' bands are not interchangeable if their centres differ by more than this.
WAVELENGTH_TOLERANCE_NM = 20.0
_GREY_TOLERANCE = 2 / 255  # JPEG compression error between the channels of a greyscale image


def find_band(image: Image, name: str) -> int | None:
    """Return the index of the band called `name` (`nir`, `531nm`), or the nearest in wavelength."""
    if name in image.bands:
        return image.bands.index(name)
    canonical_name, wavelength = band_names.parse_band_label(name)
    if canonical_name in image.bands:
        return image.bands.index(canonical_name)
    if canonical_name in COLOUR_WAVELENGTHS:
        low, wavelength, high = COLOUR_WAVELENGTHS[canonical_name]
    elif canonical_name is None and wavelength:
        low, high = (wavelength + sign * WAVELENGTH_TOLERANCE_NM / 2 for sign in (-1, 1))
    else:
        return None
    # A band that is named as one colour cannot substitute for another.
    candidates = [
        None if canonical_name and band in COLOUR_WAVELENGTHS else centre
        for band, centre in zip(image.bands, image.wavelengths, strict=False)
    ]
    return band_names.find_nearest_wavelength(candidates, low, wavelength, high)


def find_bands(image: Image, names: Sequence[str]) -> list[int] | None:
    """Return a distinct band index for each of `names`, or None if any is missing."""
    indices = [index for name in names if (index := find_band(image, name)) is not None]
    return indices if len(set(indices)) == len(names) else None


def render_preview(image: Image) -> Array:
    """Return uint8 (height, width, 3): true colour if the bands allow it, or else false colour."""
    if image.bands == RGB and image.pixels.dtype == np.uint8:
        return image.pixels
    last = len(image.bands) - 1
    band_indices = find_bands(image, RGB) or find_bands(image, ("nir", "red", "green"))
    return tone_map_to_uint8(image.pixels[..., band_indices or [last, last // 2, 0]])


def match_bands(image: Image, bands: Sequence[str], wavelengths: Wavelengths = ()) -> Image:
    """Return `image` with exactly `bands` in this order, or raise `ImageError`."""
    if len(bands) == 1:
        image = collapse_grey_channels(image)
    order = _find_band_order(image, bands, wavelengths) if len(image.bands) == len(bands) else None
    if order is None:
        raise create_band_mismatch_error(image, bands, wavelengths)
    pixels = image.pixels if order == sorted(order) else image.pixels[..., order]
    return replace(image, pixels=pixels, bands=tuple(bands), wavelengths=tuple(wavelengths))


def create_band_mismatch_error(
    image: Image, bands: Sequence[str], wavelengths: Wavelengths
) -> ImageError:
    """Return the error for an `image` that lacks the expected `bands` and `wavelengths`."""
    found = format_bands(image.bands, image.wavelengths)
    return ImageError(f"expected {format_bands(bands, wavelengths)}, found {found}")


def collapse_grey_channels(image: Image) -> Image:
    """Reduce a greyscale image that was saved as RGB to one band; return any other unchanged."""
    tolerance = _GREY_TOLERANCE * image.full_scale
    if image.bands != RGB or np.ptp(image.pixels, axis=2).max() > tolerance:
        return image
    return replace(image, pixels=image.pixels[..., 1:2], bands=(band_names.GREY,), wavelengths=())


def _find_band_order(image: Image, bands: Sequence[str], centres: Wavelengths) -> list[int] | None:
    """Pair bands by name and the remainder by position; None if a pair is incompatible."""
    index_by_name = {name: index for index, name in enumerate(image.bands)}
    unmatched = [index for index, name in enumerate(image.bands) if name not in bands]
    order = []
    for name, expected_centre in zip(bands, centres or [None] * len(bands), strict=True):
        index = index_by_name[name] if name in index_by_name else unmatched.pop(0)
        if expected_centre and image.wavelengths and (centre := image.wavelengths[index]):
            is_compatible = abs(expected_centre - centre) <= WAVELENGTH_TOLERANCE_NM
        else:
            has_placeholder = any(map(band_names.is_unnamed, (name, image.bands[index])))
            is_compatible = name in index_by_name or has_placeholder
        if not is_compatible:
            return None
        order.append(index)
    return order
