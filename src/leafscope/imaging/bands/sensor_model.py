"""Converts sensor counts to values proportional to radiance, using a camera's tags."""

from dataclasses import dataclass

import numpy as np

from leafscope.core.types import Array

RADIANCE_FULL_SCALE = 0.5
"""In W/m²/sr/nm: approximately the radiance of a white surface in full sunlight."""


@dataclass(frozen=True)
class SensorModel:
    """The exposure and the radiometric parameters of one band.

    Positions refer to the pixels as stored, before `orientation` is applied.

    Attributes:
        exposure_seconds: The exposure time.
        gain: The sensor gain; 1 at ISO 100.
        black_level: The count at zero radiance.
        radiometry: MicaSense's calibration coefficients a1, a2 and a3, or empty.
        centre: The vignetting centre (x, y) in pixels.
        vignetting: The coefficients of r, r² and so on, where r is the distance from `centre`.
        vignetting_multiplies: Whether counts are multiplied, not divided, by that polynomial.
        vignetting_2d: The coefficient, x exponent and y exponent of each term of a polynomial in
            x and y, which are fractions of the frame.
        orientation: The EXIF orientation.
        output_full_scale: Set if the output is comparable between bands and captures without a
            calibration reference.
    """

    exposure_seconds: float
    gain: float
    black_level: float = 0.0
    radiometry: tuple[float, ...] = ()
    centre: tuple[float, ...] = ()
    vignetting: tuple[float, ...] = ()
    vignetting_multiplies: bool = False
    vignetting_2d: tuple[tuple[float, float, float], ...] = ()
    orientation: int = 1
    output_full_scale: float | None = None

    def linearise_counts(self, counts: Array, full_scale: float) -> Array:
        """Return float32 (height, width): radiance with `radiometry`, or else arbitrary units."""
        signal = (counts.astype(np.float32) - self.black_level).clip(0)
        signal /= self.exposure_seconds * self.gain * (full_scale + 1)
        height, width = counts.shape
        rows = np.arange(height, dtype=np.float32)[:, None]
        columns = np.arange(width, dtype=np.float32)
        if len(self.centre) == 2 and self.vignetting:
            distance = np.hypot(columns - self.centre[0], rows - self.centre[1])
            polynomial = np.polyval(np.array([*self.vignetting[::-1], 1], np.float32), distance)
            signal = signal * polynomial if self.vignetting_multiplies else signal / polynomial
        elif self.vignetting_2d:
            # Use float64, because the terms are large and nearly cancel.
            x, y = columns.astype(float) / width, rows.astype(float) / height
            signal /= sum(k * x**x_power * y**y_power for k, x_power, y_power in self.vignetting_2d)
        if self.radiometry:
            a1, a2, a3 = self.radiometry
            signal *= a1 / (1 + a2 * rows / self.exposure_seconds - a3 * rows)
        return np.asarray(signal)
