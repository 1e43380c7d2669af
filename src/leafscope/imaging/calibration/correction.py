"""The steps from a stored `BandStack` to an `Image`: linearise, align, calibrate, downsample."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.types import Array, Image
from leafscope.imaging.bands.bit_depth import SENSOR_FULL_SCALES
from leafscope.imaging.bands.encoding import linearise_srgb
from leafscope.imaging.bands.scaling import BandScaling
from leafscope.imaging.bands.sensor_model import RADIANCE_FULL_SCALE, SensorModel
from leafscope.imaging.bands.stack import BandStack, apply_orientation, cast_like
from leafscope.imaging.geometry import compute_reduction_factor

_BLOCK_VALUES = 8_000_000  # converted at a time, so that a cube is never loaded whole
_SATURATION_FRACTION = 0.995
_INVERSE_ORIENTATIONS = {6: 8, 8: 6}


@dataclass(frozen=True, eq=False)
class CalibrationLine:
    """Reflectance = (value - `dark`) * `gain`; each is (height or 1, width or 1, bands)."""

    dark: Array
    gain: Array


def linearise_stack(stack: BandStack, for_calibration: bool) -> Image:
    """Apply the stack's scaling or sensor models.

    `for_calibration` also inverts the sRGB curve, and applies sensor models whose output is
    meaningful only relative to a calibration reference.
    """
    image = stack.image
    if stack.scaling:
        pixels = stack.scaling.scale_pixels(image.pixels, stack.no_data)
        return replace(image, pixels=pixels, full_scale=stack.scaling.full_scale)
    if for_calibration and stack.encoding == "srgb":
        image = replace(image, pixels=linearise_srgb(stack), full_scale=1.0)
    if stack.has_sensor_model or (stack.sensors and for_calibration):
        counts = fill_no_data(image.pixels, stack.no_data)
        bands = [
            _apply_sensor_model(sensor, counts[..., index], image.full_scale)
            for index, sensor in enumerate(stack.sensors)
        ]
        full_scale = stack.sensors[0].output_full_scale or RADIANCE_FULL_SCALE
        return replace(image, pixels=np.stack(bands, axis=2), full_scale=full_scale)
    return image


def _apply_sensor_model(sensor: SensorModel, upright_counts: Array, full_scale: float) -> Array:
    inverse = _INVERSE_ORIENTATIONS.get(sensor.orientation, sensor.orientation)
    signal = sensor.linearise_counts(apply_orientation(upright_counts, inverse), full_scale)
    return apply_orientation(signal, sensor.orientation)


def find_saturated(counts: Array, full_scale: float) -> Array:
    """Return a mask of the saturated counts; a 12-bit sensor in a 16-bit file saturates at 4095."""
    peak = counts.max()
    limit = min(peak, full_scale) if peak in SENSOR_FULL_SCALES[1:] else full_scale
    return np.asarray((counts >= _SATURATION_FRACTION * limit) & (counts.dtype.kind != "f"))


def create_aligner(image: Image, no_data: float | None) -> Callable[[Array], Array]:
    """Return a function that registers the bands of `image`, or of any array of the same frame."""
    from leafscope.imaging.calibration.registration import apply_homographies, estimate_homographies

    warps = estimate_homographies(replace(image, pixels=fill_no_data(image.pixels, no_data)))
    return lambda array: cast_like(apply_homographies(fill_no_data(array, no_data), warps), array)


def fill_no_data(pixels: Array, no_data: float | None) -> Array:
    """Return a float32 copy of `pixels` in which `no_data` and non-finite values are 0."""
    with np.errstate(over="ignore"):
        values = pixels.astype(np.float32, order="C")
        if no_data is not None:
            values[values == np.float32(no_data)] = 0
    if pixels.dtype.kind == "f":
        values[~np.isfinite(values)] = 0
    return values


def finalise_image(
    image: Image,
    no_data: float | None,
    line: CalibrationLine | None,
    min_pixels: int | None,
    scaling: BandScaling | None = None,
) -> Image:
    """Load `image` into memory in blocks of rows, correcting and downsampling each block.

    Args:
        image: The linear image, or the stored one if `scaling` is given.
        no_data: The value to replace by 0, together with non-finite values.
        line: If given, converts the values to reflectance.
        min_pixels: If given, the image is downsampled to no fewer pixels than this.
        scaling: Gains and offsets to apply first.
    """
    height, width, band_count = image.pixels.shape
    factor = compute_reduction_factor((width, height), min_pixels)
    block_height = max(_BLOCK_VALUES // (width * band_count * factor), 1) * factor
    blocks = []
    for top in range(0, height, block_height):
        rows = slice(top, top + block_height)
        block = (scaling.scale_pixels if scaling else fill_no_data)(image.pixels[rows], no_data)
        if line:
            dark, gain = (term[rows] if len(term) > 1 else term for term in (line.dark, line.gain))
            block = np.where(block == 0, 0, (block - dark) * gain).clip(0)
        block = downsample_by_mean(block, factor)
        blocks.append(cast_like(block, block if line or scaling else image.pixels))
    full_scale = 1.0 if line else (scaling or image).full_scale
    return replace(image, pixels=np.concatenate(blocks), full_scale=full_scale)


def check_full_scale(image: Image) -> None:
    """Raise `ImageError` if more values exceed the full scale than specular highlights explain."""
    if np.mean(image.pixels[::4, ::4] > 2 * image.full_scale) > 0.02:
        raise ImageError(
            f"expected values from 0 to {image.full_scale:g}, found {image.pixels.dtype} up to "
            f"{image.pixels.max():g}; give the stored value of white with --full-scale"
        )


def downsample_by_mean(pixels: Array, factor: int) -> Array:
    """Average blocks of `factor` x `factor` pixels, including partial blocks at the edges."""
    for axis in (0, 1) if factor > 1 else ():
        starts = np.arange(0, pixels.shape[axis], factor)
        sizes = np.diff(starts, append=pixels.shape[axis]).astype(np.float32)
        sums = np.add.reduceat(pixels, starts, axis, dtype=np.float32)
        pixels = sums / sizes.reshape(-1, *[1] * (pixels.ndim - axis - 1))
    return pixels
