"""Decodes any supported source to an upright 8-bit sRGB `Image`.

`Camera.read` uses the same format readers, but keeps every band at full bit depth.
"""

from dataclasses import replace

import numpy as np
import PIL.Image
from PIL import ExifTags

from leafscope.core.errors import ImageError
from leafscope.core.types import RGB, Array, Image, Size
from leafscope.imaging.bands import bit_depth
from leafscope.imaging.bands.band_names import format_bands
from leafscope.imaging.bands.selection import find_bands
from leafscope.imaging.bands.stack import BandStack, get_dtype_full_scale
from leafscope.imaging.calibration import correction
from leafscope.imaging.formats import pillow_reader
from leafscope.imaging.formats.reader import read_stack
from leafscope.imaging.types import ImageSource

_HEADER_CHECK_PIXELS = 32 * 32


def decode_image(source: ImageSource, min_pixels: int | None = None) -> Image:
    """Decode `source` to 8-bit sRGB, downsampling a large image to no fewer than `min_pixels`."""
    if stack := read_stack(source):
        return _convert_stack_to_srgb(stack, min_pixels)
    with pillow_reader.open_image(source) as pil_image:
        if decoded_png := pillow_reader.read_sixteen_bit_png(source):
            pixels = bit_depth.convert_to_uint8(*decoded_png)
            converted = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
            converted.info["icc_profile"] = pil_image.info.get("icc_profile")
            orientation = pillow_reader.get_orientation(pil_image)
            converted.getexif()[ExifTags.Base.Orientation] = orientation
            return pillow_reader.convert_to_srgb(converted, min_pixels)
        return pillow_reader.convert_to_srgb(pil_image, min_pixels, pil_image is not source)


def read_header(source: ImageSource, colour_only: bool = False) -> tuple[Size, int]:
    """Return the upright size of `source` and the EXIF orientation (1 to 8) that was applied.

    The pixels are decoded too, because a truncated file has a valid header. With `colour_only`,
    a band stack that `decode_image` would reject raises `ImageError`.
    """
    if stack := read_stack(source):
        image = _convert_stack_to_srgb(stack, _HEADER_CHECK_PIXELS) if colour_only else stack.image
        return image.full_size, 1
    with pillow_reader.open_image(source) as pil_image:
        may_draft = pil_image is not source
        image = pillow_reader.convert_to_srgb(pil_image, _HEADER_CHECK_PIXELS, may_draft)
        return image.full_size, pillow_reader.get_orientation(pil_image)


def _convert_stack_to_srgb(stack: BandStack, min_pixels: int | None) -> Image:
    image = stack.image
    rgb_indices = [0, 0, 0] if len(image.bands) == 1 else find_bands(image, RGB)
    if rgb_indices is None:
        found = format_bands(image.bands, image.wavelengths)
        if stack.has_unnamed_pages:
            found += f" in {stack.page_count} pages; select one page as FILE#page=1"
        raise ImageError(f"expected {format_bands(RGB)}, found {found}")
    # Only scientific cameras record wavelengths. Their values are linear, so need tone mapping.
    is_linear = len(image.bands) > 1 and bool(image.wavelengths) and image.pixels.itemsize > 1
    is_linear |= bool(stack.scaling) or stack.has_sensor_model
    if is_linear:
        image = correction.linearise_stack(stack, for_calibration=False)
    image = Image(image.pixels[..., rgb_indices], image.full_size, RGB, image.full_scale)
    if stack.separate_lenses:
        image = replace(image, pixels=correction.create_aligner(image, stack.no_data)(image.pixels))
    if is_linear:
        pixels = bit_depth.tone_map_to_uint8(correction.fill_no_data(image.pixels, stack.no_data))
    else:
        pixels = _rescale_to_uint8(image, stack)
    pil_image = PIL.Image.fromarray(pixels)
    pil_image.info["icc_profile"] = stack.icc_profile
    return pillow_reader.convert_to_srgb(pil_image, min_pixels)


def _rescale_to_uint8(image: Image, stack: BandStack) -> Array:
    dtype = image.pixels.dtype
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return bit_depth.scale_to_uint8(image.pixels, stack.infer_full_scale(image.pixels))
    values = correction.fill_no_data(image.pixels, stack.no_data) / np.float32(image.full_scale)
    # Other integer types do not imply a white level; assuming one would give a black image.
    if values.max() > 2 or (dtype.kind != "f" and image.full_scale == get_dtype_full_scale(dtype)):
        found = f"{dtype} up to {values.max() * image.full_scale:g}"
        raise ImageError(f"expected uint8, uint16, or floats from 0 to 1; found {found}")
    return bit_depth.quantise_to_uint8(values)
