"""`BandStack`: the bands of a capture as stored, before registration and calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import Array, Image
from leafscope.imaging.bands import bit_depth
from leafscope.imaging.bands.band_names import Wavelengths, assign_band_names, is_unnamed
from leafscope.imaging.bands.scaling import BandScaling
from leafscope.imaging.bands.sensor_model import SensorModel

Encoding = Literal["linear", "srgb"]

MAX_BANDS = 2000
MAX_VALUES = 500_000_000
# Semi-transparent pixels per opaque pixel. A true alpha channel has them only along outlines.
_MAX_SEMI_TRANSPARENT_RATIO = 0.15


@dataclass(frozen=True, eq=False)
class BandStack:
    """Stored pixel values, with the metadata that is needed to interpret them.

    Attributes:
        image: Its pixels may be memory-mapped, and may contain NaN or `no_data`.
        sensors: A model for each band, or empty.
        separate_lenses: Whether the bands come from separate files, and so need registration.
        names_assumed: Whether the band names come from a manufacturer's default order.
        no_data: The stored value that marks a missing pixel.
        is_photo: Whether the image is 8-bit sRGB.
        icc_profile: A colour profile that has not been applied.
        full_scale_hint: A full scale from a tag that writers set whether or not they scale the
            values to 16 bits.
        page_count: The number of TIFF pages that were read as bands.
        scaling: Gains and offsets that have not been applied.
        encoding: The transfer curve, or None if unknown.
        common_sensors: `sensors` without manufacturer-specific models, for `Camera.revision` 1.
    """

    image: Image
    sensors: tuple[SensorModel, ...] = ()
    separate_lenses: bool = False
    names_assumed: bool = False
    no_data: float | None = None
    is_photo: bool = False
    icc_profile: bytes | None = None
    full_scale_hint: float | None = None
    page_count: int = 1
    scaling: BandScaling | None = None
    encoding: Encoding | None = None
    common_sensors: tuple[SensorModel, ...] = ()

    @property
    def has_sensor_model(self) -> bool:
        """Whether the tags make every band comparable without a calibration reference."""
        return bool(self.sensors) and all(sensor.output_full_scale for sensor in self.sensors)

    @property
    def has_unnamed_pages(self) -> bool:
        """Whether the bands are unnamed TIFF pages, which could instead be separate images."""
        bands = self.image.bands
        return self.page_count > 1 and len(bands) > 1 and all(map(is_unnamed, bands))

    def infer_full_scale(self, pixels: Array) -> float:
        """Return the white level if `pixels`, a subset of these bands, are treated as a photo."""
        values = pixels if self.no_data is None else pixels[pixels != self.no_data]
        return bit_depth.infer_full_scale(values, self.image.full_scale, self.full_scale_hint)

    def replace_image(self, **changes: Any) -> "BandStack":
        """Return a copy in which the given fields of `image` are replaced."""
        return replace(self, image=replace(self.image, **changes))


def create_image(
    pixels: Array, labels: Sequence[str] = (), wavelengths: Wavelengths = (), full_scale: float = 0
) -> Image:
    """Create an image from (height, width, bands) `pixels`; `full_scale` 0 is the data type's."""
    height, width, band_count = pixels.shape
    bands, centres = assign_band_names(labels or [""] * band_count, wavelengths)
    dtype_full_scale = get_dtype_full_scale(pixels.dtype)
    return Image(pixels, (width, height), bands, full_scale or dtype_full_scale, centres)


def get_dtype_full_scale(dtype: np.dtype[np.generic]) -> float:
    """Return 1 for floats, and at most 65535 for integers, since no sensor exceeds 16 bits."""
    if dtype.kind not in "uif":
        raise ImageError(f"expected an integer or floating-point data type, found {dtype}")
    return 1.0 if dtype.kind == "f" else float(min(np.iinfo(dtype.str).max, 65535))


def check_shape(height: int, width: int, band_count: int) -> None:
    """Raise `ImageError` if the shape is empty, or exceeds `MAX_BANDS` or `MAX_VALUES`."""
    if min(height, width, band_count) <= 0:
        raise ImageError("the image has no pixels")
    if band_count > MAX_BANDS:
        raise ImageError(f"{band_count} bands is over the limit of {MAX_BANDS}")
    if (value_count := math.prod((height, width, band_count))) > MAX_VALUES:
        raise ImageError(
            f"{width} x {height} pixels in {band_count} bands is {value_count / 1e6:.0f} million "
            f"values, over the limit of {MAX_VALUES // 10**6} million"
        )


def is_alpha_channel(channel: Array, full_scale: float) -> bool:
    """Decide from the values, because programs tag any fourth channel as alpha, even infrared."""
    opaque_count = np.count_nonzero(channel == _get_opaque_value(channel, full_scale))
    partial_count = np.count_nonzero(channel) - opaque_count
    return bool(opaque_count and partial_count <= _MAX_SEMI_TRANSPARENT_RATIO * opaque_count)


def _get_opaque_value(alpha: Array, full_scale: float) -> float:
    """Return the value of an opaque pixel; with 12-bit colour, alpha may have 12 or 16 bits."""
    peak = alpha.max()
    return float(peak) if peak in bit_depth.SENSOR_FULL_SCALES else full_scale


def remove_alpha(pixels: Array, full_scale: float) -> Array:
    """Composite grey or RGB pixels over white, as for any photo, and other stacks over 0."""
    bands, alpha = pixels[..., :-1], pixels[..., -1:].astype(np.float32)
    alpha /= _get_opaque_value(alpha, full_scale)
    background = bit_depth.infer_full_scale(bands, full_scale) if bands.shape[2] in (1, 3) else 0
    return cast_like(bands * alpha + background * (1 - alpha), pixels)


def cast_like(values: Array, original: Array) -> Array:
    """Round `values` to the integer type of `original`, or cast to float32 if that is a float."""
    if original.dtype.kind == "f":
        return values.astype(np.float32, copy=False)
    return values.round().astype(original.dtype.newbyteorder("="), copy=False)


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Rotate and flip stored pixels upright, according to an EXIF `orientation` from 1 to 8."""
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return pixels
