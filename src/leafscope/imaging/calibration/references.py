"""Calibration references, which are validated once and then matched to each capture."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import Array, Image
from leafscope.imaging.bands.band_names import format_bands, parse_band_label
from leafscope.imaging.bands.selection import match_bands
from leafscope.imaging.bands.stack import BandStack
from leafscope.imaging.calibration import correction, fitting
from leafscope.imaging.calibration.correction import CalibrationLine
from leafscope.imaging.types import PixelBox

PanelReflectance = Sequence[float] | Mapping[str, float]


class CalibrationReference(ABC):
    """A capture of known reflectance, from which other captures are calibrated."""

    def __init__(self, reference: BandStack) -> None:
        """Record the bands, units, encoding and full scale of `reference`."""
        # The only pixel holds the band indices, so `match_bands` turns it into a permutation.
        indices = np.arange(len(reference.image.bands)).reshape(1, 1, -1)
        self._index_image = replace(reference.image, pixels=indices)
        self._units = _describe_units(reference)
        self.encoding = reference.encoding
        self.full_scale = reference.image.full_scale

    def get_line(self, capture: BandStack) -> CalibrationLine:
        """Return the calibration line in the band order of `capture`."""
        order = self._find_band_order(capture)
        line = self._get_reference_line(capture.image)
        if np.array_equal(order, np.sort(order)):
            return line
        return CalibrationLine(line.dark[..., order], line.gain[..., order])

    def _find_band_order(self, capture: BandStack) -> Array:
        try:
            matched = match_bands(self._index_image, capture.image.bands, capture.image.wavelengths)
        except ImageError as error:
            raise ImageError(f"the reference has other bands: {error}") from error
        if (units := _describe_units(capture)) != self._units:
            raise ImageError(f"the capture contains {units}, but the reference {self._units}")
        return matched.pixels.ravel()

    @abstractmethod
    def _get_reference_line(self, image: Image) -> CalibrationLine:
        """Return the line for `image`, in the band order of the reference."""


class PanelReference(CalibrationReference):
    """A capture of a reflectance panel, which gives one gain for each band."""

    def __init__(
        self, panel: BandStack, align: bool, box: PixelBox | None, reflectance: PanelReflectance
    ) -> None:
        """Fit the gains to the pixels in `box`, or to the detected panel if `box` is None."""
        super().__init__(panel)
        band_reflectances = _broadcast_reflectance(reflectance, panel.image.bands)
        self._line = fitting.calibrate_from_panel(panel, align, box, band_reflectances)

    def _get_reference_line(self, image: Image) -> CalibrationLine:
        return self._line


class FlatFieldReference(CalibrationReference):
    """A white frame and an optional dark frame, which give a gain and an offset for each pixel."""

    def __init__(self, white: BandStack, dark: BandStack | None, reflectance: float) -> None:
        """Validate and linearise the frames; `reflectance` is that of the white surface."""
        super().__init__(white)
        is_saturated = correction.find_saturated(white.image.pixels, white.image.full_scale)
        if is_saturated.mean() > fitting.MAX_SATURATED_FRACTION:
            raise ImageError(f"it is overexposed: {is_saturated.mean():.0%} of values saturate")
        self._white, self._reflectance = _linearise_frame(white), reflectance
        self._dark = np.zeros_like(self._white[:1])
        if dark:
            self._check_width(dark.image, "the dark reference")
            self._dark = _linearise_frame(dark)[..., np.argsort(self._find_band_order(dark))]
        if np.mean(self._white.mean(axis=0) <= self._dark.mean(axis=0)) > 0.25:
            raise ImageError("the white reference is not brighter than the dark reference")

    def _get_reference_line(self, image: Image) -> CalibrationLine:
        self._check_width(image, "the capture")
        height = image.full_size[1]
        return fitting.calibrate_from_flat_field(self._white, self._dark, height, self._reflectance)

    def _check_width(self, image: Image, name: str) -> None:
        width, white_width = image.full_size[0], self._white.shape[1]
        if width != white_width:
            raise ImageError(
                f"{name} is {width} pixels wide, but the white reference is {white_width}"
            )


def _linearise_frame(frame: BandStack) -> Array:
    image = correction.linearise_stack(frame, for_calibration=True)
    return correction.fill_no_data(image.pixels, frame.no_data)


def _describe_units(stack: BandStack) -> str:
    """Describe the stored values; a capture can be divided only by a reference of equal units."""
    if stack.scaling:
        return "values with a gain and an offset"
    if stack.sensors:
        return "radiance" if stack.sensors[0].radiometry else "counts with a recorded exposure"
    if stack.encoding == "srgb":
        return "sRGB colour"
    # Averaged references are saved as floats, on the scale of the original counts.
    return "8-bit values" if stack.image.pixels.itemsize == 1 else "values of more than 8 bits"


def _broadcast_reflectance(reflectance: PanelReflectance, bands: tuple[str, ...]) -> Array:
    if isinstance(reflectance, Mapping):
        by_name = {parse_band_label(name)[0] or name: value for name, value in reflectance.items()}
        reflectance = [by_name[band] for band in bands] if by_name.keys() >= {*bands} else []
    if len(reflectance) not in (1, len(bands)):
        expected = f"one value, or one for each of {format_bands(bands)}"
        raise ImageError(f"--panel-reflectance must give {expected}")
    return np.broadcast_to(reflectance, len(bands))
