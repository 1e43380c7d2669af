"""Reads a band's `SensorModel` from standard and manufacturer-specific TIFF tags."""

from dataclasses import replace
from typing import Any

import numpy as np
from tifffile import TiffPage

from leafscope.core.errors import ImageError
from leafscope.imaging.bands.sensor_model import RADIANCE_FULL_SCALE, SensorModel
from leafscope.imaging.formats.tiff_tags import parse_numbers, read_xmp

# Early RedEdge firmware writes 1/6329 s for an exposure of 274 microseconds.
_MISREPORTED_SECONDS, _ACTUAL_SECONDS = 1 / 6329, 0.000274
_DJI_KEYS = {"BlackLevel", "BlackCurrent", "SensorGain", "VignettingData", "VignettingPolynomial"}
_DJI_NOMINAL_SECONDS = 0.001

_NumericXmp = dict[str, tuple[float, ...]]


def read_sensor_models(page: TiffPage) -> tuple[SensorModel | None, SensorModel | None]:
    """Return the complete model, and the model from the common tags alone; None where absent."""
    properties = {name: parse_numbers(texts) for name, texts in read_xmp(page).items()}
    xmp = {name: numbers for name, numbers in properties.items() if numbers}
    common = _read_common_model(page, xmp)
    sensor = _read_dji_model(page, xmp, common) if _is_dji_band(page, xmp) else common
    if sensor is None:
        return None, None
    is_misreported = abs(sensor.exposure_seconds - _MISREPORTED_SECONDS) < 1e-6
    if sensor.radiometry and is_misreported and page.tags.valueof("Model") != "Altum":
        sensor = replace(sensor, exposure_seconds=_ACTUAL_SECONDS)
    seconds = sensor.exposure_seconds
    if len(xmp.get("SensorModel", ())) == 3:
        # Parrot Sequoia: signal = f² (count - B) / (A * seconds * ISO + C), at a fixed aperture f.
        a, b, c = xmp["SensorModel"]
        sensor = replace(sensor, black_level=b, gain=a * _read_iso_speed(page) + c / seconds)
    if not 0 < sensor.gain * seconds < np.inf:
        raise ImageError(f"its tags give an invalid gain of {sensor.gain:g} for {seconds:g} s")
    orientation = int(page.tags.valueof("Orientation", 1))
    return replace(sensor, vignetting_2d=_read_2d_terms(xmp), orientation=orientation), common


def _read_common_model(page: TiffPage, xmp: _NumericXmp) -> SensorModel | None:
    """Read EXIF and Pix4D's XMP camera schema; return None without an exposure time."""
    seconds = _parse_rationals(page.tags.valueof("ExifTag", {}).get("ExposureTime", ()))
    if not seconds or seconds[0] <= 0:
        return None
    radiometry = xmp.get("RadiometricCalibration", ())
    has_radiometry = len(radiometry) == 3
    return SensorModel(
        seconds[0],
        _read_iso_speed(page) / 100,
        _read_black_level(page),
        radiometry if has_radiometry else (),
        xmp.get("VignettingCenter", ()),
        xmp.get("VignettingPolynomial", ()),
        output_full_scale=RADIANCE_FULL_SCALE if has_radiometry else None,
    )


def _is_dji_band(page: TiffPage, xmp: _NumericXmp) -> bool:
    """Accept only raw counts: floats with DJI's tags have had the model applied by other tools."""
    manufacturer = str(page.tags.valueof("Make")).upper()
    is_dji = manufacturer.startswith("DJI") or "drone-dji" in str(page.tags.valueof("XMP"))
    is_counts = page.samplesperpixel == 1 and page.dtype is not None and page.dtype.kind == "u"
    return is_dji and is_counts and not _DJI_KEYS.isdisjoint(xmp)


def _read_dji_model(page: TiffPage, xmp: _NumericXmp, common: SensorModel | None) -> SensorModel:
    """Follow DJI's image processing guides, except for the division by measured irradiance."""

    def get_value(name: str, default: float) -> float:
        return xmp.get(name, (default,))[0]

    microseconds = get_value("ExposureTime", 0)
    exif_seconds = common.exposure_seconds if common else _DJI_NOMINAL_SECONDS
    centre = xmp.get("VignettingCenter", ())
    x, y = centre if len(centre) == 2 else (page.imagewidth / 2, page.imagelength / 2)
    polynomial = xmp.get("VignettingData") or xmp.get("VignettingPolynomial", ())
    gain = get_value("SensorGain", _read_iso_speed(page) / 100)
    return SensorModel(
        microseconds / 1e6 if microseconds >= 1 else exif_seconds,
        gain / (get_value("SensorGainAdjustment", 1) or 1),
        get_value("BlackLevel", _read_black_level(page) or get_value("BlackCurrent", 0)),
        centre=(get_value("CalibratedOpticalCenterX", x), get_value("CalibratedOpticalCenterY", y)),
        vignetting=() if get_value("VignettingFlag", 0) else polynomial,
        vignetting_multiplies=True,
        output_full_scale=1 / _DJI_NOMINAL_SECONDS,
    )


def _read_2d_terms(xmp: _NumericXmp) -> tuple[tuple[float, float, float], ...]:
    coefficients = xmp.get("VignettingPolynomial2D", ())
    exponents = xmp.get("VignettingPolynomial2DName", ())
    if len(exponents) != 2 * len(coefficients):
        raise ImageError(
            f"VignettingPolynomial2D has {len(coefficients)} coefficients, "
            f"but VignettingPolynomial2DName has {len(exponents)} exponents"
        )
    return tuple(zip(coefficients, exponents[::2], exponents[1::2], strict=True))


def _read_iso_speed(page: TiffPage) -> float:
    exif = page.tags.valueof("ExifTag", {})
    return float(np.ravel(exif.get("ISOSpeed") or exif.get("ISOSpeedRatings") or 100)[0])


def _read_black_level(page: TiffPage) -> float:
    if (tag := page.tags.get("BlackLevel")) is None:
        return 0.0
    levels = _parse_rationals(tag.value) if tag.dtype == 5 else np.ravel(tag.value).tolist()
    return float(np.mean(levels or [0.0]))


def _parse_rationals(tag_value: Any) -> list[float]:
    """Convert tifffile's flat sequence of alternating numerators and denominators."""
    values = np.ravel(tag_value).tolist()
    pairs = zip(values[::2], values[1::2], strict=False)
    return [numerator / denominator for numerator, denominator in pairs if denominator]
