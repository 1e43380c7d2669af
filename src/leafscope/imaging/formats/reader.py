"""Detects the format of a source and reads its bands with the matching reader."""

import io
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import PIL.Image

from leafscope.core.errors import ImageError
from leafscope.core.types import RGB, Array
from leafscope.imaging.bands import band_names, stack
from leafscope.imaging.bands.scaling import create_scaling
from leafscope.imaging.bands.stack import BandStack
from leafscope.imaging.formats import captures, pages, pillow_reader, tiff_structure
from leafscope.imaging.formats.envi import read_envi
from leafscope.imaging.formats.pillow_reader import translate_read_errors
from leafscope.imaging.types import FilePath, ImageSource

# Decoding one frame of an animation decodes all earlier frames.
MAX_ANIMATION_FRAMES = 100
# Altum and RedEdge-P record thermal and panchromatic images too, at other resolutions.
_EXCLUDED_BANDS = {"lwir", "panchro"}


def count_pages(path: FilePath, prefer_bands: bool = False) -> int:
    """Return the number of photos in a file; 1 if it is unreadable, so that reading reports why."""
    if not os.path.isfile(path):
        return 1
    ignore_errors = suppress(ImageError, LookupError, TypeError)
    with ignore_errors, translate_read_errors(), open(path, "rb") as file:
        if not tiff_structure.is_tiff(file):
            with PIL.Image.open(file, formats=pillow_reader.FORMATS) as pil_image:
                return len(pages.list_frames(pil_image))
        if not tiff_structure.is_plain_rgb(file):
            from leafscope.imaging.formats.tiff_pages import read_layout

            layout = read_layout(file)
            return 1 if layout.is_one_capture(prefer_bands) else len(layout.indices)
    return 1


def list_page_names(path: FilePath, prefer_bands: bool = False) -> list[str]:
    """Return a source name for each page; none for a single page or a long animation."""
    page_count = count_pages(path, prefer_bands)
    if page_count > MAX_ANIMATION_FRAMES:
        with open(path, "rb") as file:
            page_count = page_count if tiff_structure.is_tiff(file) else 1
    numbers = range(1, page_count + 1) if page_count > 1 else ()
    return [pages.format_page_name(path, number) for number in numbers]


def read_stack(
    source: ImageSource, expected_count: int | None = None, prefer_bands: bool = False
) -> BandStack | None:
    """Read an ENVI cube, a multi-file capture or a TIFF other than an 8-bit colour photo.

    Returns None for any other source. The parameters are as in `read_bands`.
    """
    with translate_read_errors():
        if isinstance(source, bytes | bytearray | memoryview):
            return _read_if_tiff(io.BytesIO(source), expected_count, None, prefer_bands)
        if not isinstance(source, str | os.PathLike):
            return None
        path, page_number = pages.parse_page_name(source)
        if not os.path.isfile(path):
            return None
        if envi_files := captures.find_envi_files(path):
            if len(envi_files) == 1:
                raise ImageError(f"the ENVI header has no data file, such as {path.stem}.raw")
            return read_envi(*envi_files)
        if band_by_file := captures.find_band_files(path):
            return _merge_band_files(band_by_file)
        with open(path, "rb") as file:
            return _read_if_tiff(file, expected_count, page_number, prefer_bands)


def read_bands(
    source: ImageSource,
    min_pixels: int | None = None,
    expected_count: int | None = None,
    prefer_bands: bool = False,
) -> BandStack:
    """Read every band of any source, as stored.

    Args:
        source: The capture to read.
        min_pixels: If given, an 8-bit photo is downsampled to no fewer pixels than this.
        expected_count: The number of bands that the user named. If it includes an alpha channel,
            that channel is read as a band.
        prefer_bands: Whether TIFF pages that could be either a scan or one capture are bands.
    """
    result = read_stack(source, expected_count, prefer_bands)
    result = result or _read_photo_or_array(source, min_pixels, expected_count)
    if result.image.bands == (band_names.GREY,) and isinstance(source, str | os.PathLike):
        bands, _ = band_names.assign_band_names([captures.parse_band_suffix(Path(source))])
        return result.replace_image(bands=bands)
    return result


def _read_if_tiff(
    file: BinaryIO, expected_count: int | None, page_number: int | None, prefer_bands: bool
) -> BandStack | None:
    if not tiff_structure.is_tiff(file) or tiff_structure.is_plain_rgb(file):
        return None
    from leafscope.imaging.formats.tiff import read_tiff

    return read_tiff(file, expected_count, page_number, prefer_bands)


def _read_photo_or_array(
    source: ImageSource, min_pixels: int | None, expected_count: int | None
) -> BandStack:
    if isinstance(source, np.ndarray):
        return _read_array(source, expected_count)
    with pillow_reader.open_image(source) as pil_image:
        decoded_png = pillow_reader.read_sixteen_bit_png(source)
        pixels, hint = decoded_png or (_read_raw_channels(pil_image, expected_count), None)
        if pixels is not None:
            upright = stack.apply_orientation(pixels, pillow_reader.get_orientation(pil_image))
            result = _stack_channels(upright, expected_count, is_colour=pixels.shape[2] >= 3)
            return _add_png_encoding(replace(result, full_scale_hint=hint), pil_image)
        is_grey = pil_image.mode in ("1", "L", "LA")
        image = pillow_reader.convert_to_srgb(pil_image, min_pixels, pil_image is not source)
    if is_grey:
        return BandStack(replace(image, pixels=image.pixels[..., :1], bands=(band_names.GREY,)))
    return BandStack(image, is_photo=True)


def _add_png_encoding(band_stack: BandStack, pil_image: PIL.Image.Image) -> BandStack:
    """Set the encoding from the iCCP, sRGB or gAMA chunk of a colour PNG."""
    info = pil_image.info
    if band_stack.image.bands != RGB or {"icc_profile", "srgb", "gamma"}.isdisjoint(info):
        return band_stack
    is_linear = {"icc_profile", "srgb"}.isdisjoint(info) and info["gamma"] > 0.9
    encoding: stack.Encoding = "linear" if is_linear else "srgb"
    return replace(band_stack, encoding=encoding, icc_profile=info.get("icc_profile"))


def _read_raw_channels(pil_image: PIL.Image.Image, expected_count: int | None) -> Array | None:
    """Return (height, width, channels) if conversion to 8-bit RGB would lose depth or a band."""
    if pil_image.mode.startswith(("I", "F")):
        return np.asarray(pil_image)[..., None]
    if pil_image.mode == "RGBA" and pil_image.format in ("PNG", None):
        alpha = np.asarray(pil_image.getchannel("A"))
        if expected_count == 4 or not stack.is_alpha_channel(alpha, 255):
            return np.asarray(pil_image)
    return None


def _read_array(array: Array, expected_count: int | None) -> BandStack:
    if array.ndim not in (2, 3):
        raise ImageError(f"expected an array of (height, width, bands), found shape {array.shape}")
    pixels = np.atleast_3d(array)
    stack.check_shape(*pixels.shape)
    result = _stack_channels(pixels, expected_count, is_colour=pixels.shape[2] == 3)
    return replace(result, is_photo=result.image.bands == RGB and pixels.dtype == np.uint8)


def _stack_channels(pixels: Array, expected_count: int | None, is_colour: bool) -> BandStack:
    full_scale, channel_count = stack.get_dtype_full_scale(pixels.dtype), pixels.shape[2]
    may_have_alpha = channel_count in (2, 4) and channel_count != expected_count
    if may_have_alpha and stack.is_alpha_channel(pixels[..., -1], full_scale):
        pixels, is_colour = stack.remove_alpha(pixels, full_scale), channel_count == 4
    return BandStack(stack.create_image(pixels, [*RGB, ""][: pixels.shape[2]] if is_colour else ()))


def _read_band_files(paths: list[Path]) -> dict[Path, BandStack]:
    """Read the single-band files of one capture, and check that their sizes and types agree."""
    stacks: dict[Path, BandStack] = {}
    for path in paths:
        try:
            with translate_read_errors(), open(path, "rb") as file:
                band = _read_if_tiff(file, None, None, prefer_bands=False)
                band = band or _read_photo_or_array(path, None, None)
        except ImageError as error:
            raise ImageError(f"{path.name}: {error}") from error
        if band.image.bands[0] not in _EXCLUDED_BANDS:
            stacks[path] = band
            stack.check_shape(*band.image.full_size[::-1], len(stacks))
    name_by_format = {
        f"{'x'.join(map(str, band.image.full_size))} {band.image.pixels.dtype.name}": path.name
        for path, band in stacks.items()
    }
    if len(name_by_format) != 1:
        found = ", ".join(f"{name} is {text}" for text, name in name_by_format.items())
        raise ImageError(f"the band files differ in size or depth: {found}")
    return stacks


def _merge_band_files(band_by_file: dict[Path, str]) -> BandStack:
    stacks = _read_band_files(list(band_by_file))
    bands = list(stacks.values())
    labels = [
        band_by_file[path] if band_names.is_unnamed(band.image.bands[0]) else band.image.bands[0]
        for path, band in stacks.items()
    ]
    wavelengths = [next(iter(band.image.wavelengths), None) for band in bands]
    # Each file may have its own no-data value, but the stack has only one.
    no_data = next((band.no_data for band in bands if band.no_data is not None), None)
    pixels = np.concatenate([band.image.pixels for band in bands], axis=2)
    for index, band in enumerate(bands):
        if band.no_data not in (None, no_data):
            pixels[pixels[..., index] == band.no_data, index] = no_data
    gains = [band.scaling.gains[0] if band.scaling else 1.0 for band in bands]
    offsets = [band.scaling.offsets[0] if band.scaling else 0.0 for band in bands]
    sensors = tuple(sensor for band in bands for sensor in band.sensors)
    common_sensors = tuple(sensor for band in bands for sensor in band.common_sensors)
    return BandStack(
        stack.create_image(pixels, labels, wavelengths, bands[0].image.full_scale),
        scaling=create_scaling(gains, offsets, bands[0].image.full_scale),
        common_sensors=common_sensors if len(common_sensors) == len(bands) else (),
        sensors=sensors if len(sensors) == len(bands) else (),
        separate_lenses=True,
        names_assumed=captures.has_band_number(next(iter(stacks))) and not any(wavelengths),
        no_data=no_data,
    )
