"""Fits the line from linear values to reflectance, using targets, a panel or a flat field."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import Array, Image
from leafscope.imaging.bands.stack import BandStack
from leafscope.imaging.calibration import correction, targets
from leafscope.imaging.calibration.correction import CalibrationLine
from leafscope.imaging.types import PixelBox

MAX_SATURATED_FRACTION = 0.05  # of the values of a target or a reference
_MAX_PANEL_DISPERSION = 0.15  # interquartile range divided by median


def calibrate_from_targets(
    image: Image, counts: Image, reflectances: Sequence[float], boxes: Sequence[PixelBox]
) -> tuple[CalibrationLine, float]:
    """Return the empirical line through the targets, and their residual in reflectance.

    `image` is linear. `counts` is the same frame as stored, in which saturation is detected.
    Without `boxes`, the targets are detected.
    """
    boxes = boxes or targets.find_targets(image, reflectances)
    values = np.stack([np.median(_sample_box(image, counts, box), axis=0) for box in boxes])
    expected = np.array(reflectances)
    if (residual := targets.compute_residual(values, expected)) > targets.MAX_RESIDUAL:
        raise ImageError(
            f"the targets deviate from their reflectances by {residual:.2f}: check the boxes and "
            "their order, and that the illumination is uniform"
        )
    return _create_line(*targets.fit_empirical_line(values, expected)), residual


def calibrate_from_panel(
    panel: BandStack, should_align: bool, box: PixelBox | None, reflectance: Array
) -> CalibrationLine:
    """Return the line through zero and the panel, whose `reflectance` is (bands,)."""
    linear = correction.linearise_stack(panel, for_calibration=True)
    align_bands: Callable[[Array], Array] = np.asarray
    if should_align:
        # A panel that fills the frame has no edges to match, and needs no registration.
        with suppress(ImageError):
            align_bands = correction.create_aligner(linear, panel.no_data)
    image, counts = (replace(i, pixels=align_bands(i.pixels)) for i in (linear, panel.image))
    box = box or targets.find_panel(image)
    low, median, high = np.quantile(_sample_box(image, counts, box), [0.25, 0.5, 0.75], axis=0)
    if np.mean((high - low >= _MAX_PANEL_DISPERSION * median) | (median <= 0)) > 0.15:
        raise ImageError(f"the box {_format_box(box)} is not a uniform panel in every band")
    return _create_line(np.zeros(len(median)), _divide_or_zero(reflectance, median))


def calibrate_from_flat_field(
    white: Array, dark: Array, height: int, reflectance: float
) -> CalibrationLine:
    """Return a line for each pixel of a capture of `height` rows, which equalises illumination."""
    # A line-scan camera has one row of detectors, and its references have only a few lines.
    white, dark = (
        frame if len(frame) == height else frame.mean(axis=0, keepdims=True)
        for frame in (white, dark)
    )
    return CalibrationLine(dark, _divide_or_zero(np.float32(reflectance), white - dark))


def _sample_box(image: Image, counts: Image, box: PixelBox) -> Array:
    """Return the values in `box` as (pixels, bands), after checking bounds and saturation."""
    x0, y0, x1, y1 = box
    height, width, band_count = image.pixels.shape
    if x1 > width or y1 > height:
        raise ImageError(f"the box {_format_box(box)} is outside the {width} x {height} image")
    is_saturated = correction.find_saturated(counts.pixels[y0:y1, x0:x1], counts.full_scale)
    if (fractions := is_saturated.mean(axis=(0, 1))).max() > MAX_SATURATED_FRACTION:
        band = image.bands[fractions.argmax()]
        raise ImageError(f"the box {_format_box(box)} is overexposed in {band}")
    return correction.fill_no_data(image.pixels[y0:y1, x0:x1], None).reshape(-1, band_count)


def _divide_or_zero(dividend: Array | np.float32, divisor: Array) -> Array:
    """Return 0, which means no data, where `divisor` is not positive, as for a dead detector."""
    return np.asarray(np.divide(dividend, divisor, out=np.zeros_like(divisor), where=divisor > 0))


def _create_line(dark: Array, gain: Array) -> CalibrationLine:
    return CalibrationLine(*(term.astype(np.float32).reshape(1, 1, -1) for term in (dark, gain)))


def _format_box(box: PixelBox) -> str:
    return ",".join(map(str, box))
