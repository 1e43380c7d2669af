"""The per-band gain and offset with which a GeoTIFF or an ENVI cube stores physical values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import Array

# With a gain of 0.001, 16 bits reach 65.5. A physical range beyond this is not reflectance.
_MAX_REFLECTANCE_RANGE = 100


@dataclass(frozen=True, eq=False)
class BandScaling:
    """The conversion: physical value = stored value * `gains` + `offsets`, each (bands,).

    `full_scale` is the physical value of white.
    """

    gains: Array
    offsets: Array
    full_scale: float

    def convert_full_scale(self, stored_full_scale: float) -> float:
        """Return the largest physical value of any band at `stored_full_scale`."""
        return round(float(np.max(stored_full_scale * self.gains + self.offsets)), 9)

    def scale_pixels(self, pixels: Array, no_data: float | None) -> Array:
        """Return float32 physical values for (height, width, bands), 0 where there is no data."""
        with np.errstate(over="ignore", invalid="ignore"):
            values = pixels.astype(np.float32)
            is_missing = values == np.float32(np.nan if no_data is None else no_data)
            values *= self.gains.astype(np.float32)
            values += self.offsets.astype(np.float32)
        values[is_missing | ~np.isfinite(values)] = 0
        return values


def create_scaling(
    gains: Sequence[float], offsets: Sequence[float], stored_scale: float, full_scale: float = 0
) -> BandScaling | None:
    """Validate `gains` and `offsets`; return None if they would change no value.

    `stored_scale` is the stored value of white. `full_scale` is the physical value of white, or 0
    if the file does not specify it.
    """
    gain_array, offset_array = np.array(gains, float), np.array(offsets, float)
    if not (np.isfinite([gains, offsets]).all() and gain_array.any()):
        raise ImageError("its gains and offsets must be finite, and its gains not all 0")
    if (gain_array == 1).all() and not offset_array.any():
        return None
    physical_range = BandScaling(gain_array, offset_array, 1).convert_full_scale(stored_scale)
    default_full_scale = 1.0 if physical_range <= _MAX_REFLECTANCE_RANGE else physical_range
    return BandScaling(gain_array, offset_array, full_scale or default_full_scale)
