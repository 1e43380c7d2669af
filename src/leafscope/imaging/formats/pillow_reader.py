"""Reads photos with Pillow, handling size limits, orientation, transparency and ICC profiles."""

import io
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
import pi_heif
import PIL.Image
from PIL import ExifTags, ImageCms

from leafscope.core.errors import ImageError
from leafscope.core.types import Array, Image, Size
from leafscope.imaging.bands import bit_depth
from leafscope.imaging.formats import pages, png, tiff_structure
from leafscope.imaging.geometry import compute_reduction_factor
from leafscope.imaging.types import FilePath, ImageSource

MAX_PIXELS = 250_000_000
MAX_BYTES = 200_000_000
# An allowlist, because some of Pillow's other readers start external programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF")
_PIXEL_LIMIT_ERROR = f"over the limit of {MAX_PIXELS // 10**6} megapixels"
_TRANSPOSE_BY_ORIENTATION = {
    2: PIL.Image.Transpose.FLIP_LEFT_RIGHT,
    3: PIL.Image.Transpose.ROTATE_180,
    4: PIL.Image.Transpose.FLIP_TOP_BOTTOM,
    5: PIL.Image.Transpose.TRANSPOSE,
    6: PIL.Image.Transpose.ROTATE_270,
    7: PIL.Image.Transpose.TRANSVERSE,
    8: PIL.Image.Transpose.ROTATE_90,
}

pi_heif.register_heif_opener()
# Pillow's default limit would reject a 200-megapixel phone photo.
if PIL.Image.MAX_IMAGE_PIXELS is not None:
    PIL.Image.MAX_IMAGE_PIXELS = max(PIL.Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def convert_to_srgb(
    pil_image: PIL.Image.Image, min_pixels: int | None, may_draft: bool = True
) -> Image:
    """Decode `pil_image` to upright 8-bit sRGB, downsampled to no fewer than `min_pixels`.

    Draft mode decodes a JPEG at a reduced scale but mutates `pil_image`, so `may_draft` must be
    false for an image that the library's caller owns.
    """
    full_size = get_upright_size(pil_image)
    if min_pixels and may_draft:
        scale, (width, height) = math.sqrt(min_pixels / math.prod(full_size)), pil_image.size
        pil_image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
    pil_image.load()
    result = _flatten_image(pil_image)
    if (factor := compute_reduction_factor(result.size, min_pixels)) > 1:
        result = result.reduce(factor)
    icc_profile = pil_image.info.get("icc_profile")
    transform = _build_srgb_transform(icc_profile, result.mode) if icc_profile else None
    result = transform.apply(result) if transform else result.convert("RGB")
    if (transpose := _TRANSPOSE_BY_ORIENTATION.get(get_orientation(pil_image))) is not None:
        result = result.transpose(transpose)
    return Image(np.asarray(result), full_size)


@contextmanager
def open_image(source: ImageSource) -> Iterator[PIL.Image.Image]:
    """Open `source` at its page without decoding it, and check the size limits."""
    with translate_read_errors():
        if isinstance(source, np.ndarray):
            yield _check_pixel_count(_convert_array(source))
        elif isinstance(source, PIL.Image.Image):
            _check_complete_image(source)
            yield _check_pixel_count(source)
        else:
            with _open_file(source) as file, _open_page(file, get_page_number(source)) as pil_image:
                yield _check_pixel_count(pil_image)


def _open_page(file: BinaryIO, page_number: int | None) -> PIL.Image.Image:
    tiff_frames = _list_tiff_frames(file, page_number)
    try:
        pil_image = PIL.Image.open(file, formats=FORMATS)
        pil_image.seek(pages.select_page(tiff_frames or pages.list_frames(pil_image), page_number))
    except (LookupError, TypeError) as error:
        raise ImageError(f"damaged or truncated: {error}") from error
    return pil_image


def get_page_number(source: ImageSource) -> int | None:
    """Return N for a path of the form `FILE#page=N`, and otherwise None."""
    return pages.parse_page_name(source)[1] if isinstance(source, str | os.PathLike) else None


def read_sixteen_bit_png(source: ImageSource) -> tuple[Array, float | None] | None:
    """Return the result of `png.decode_png`, or None unless `source` is a 16-bit PNG file."""
    if isinstance(source, np.ndarray | PIL.Image.Image):
        return None
    with _open_file(source) as file:
        header = file.read(png.HEADER_LENGTH)
        if not png.is_sixteen_bit(header) or (get_page_number(source) or 1) > 1:
            return None
        return png.decode_png(header + file.read())


def _list_tiff_frames(file: BinaryIO, page_number: int | None) -> list[int]:
    """Return no frames for other formats. An RGB page followed by extra bands is one frame."""
    if not tiff_structure.is_tiff(file):
        return []
    if tiff_structure.is_plain_rgb(file):
        return [0]
    from leafscope.imaging.formats.tiff_pages import read_layout

    layout = read_layout(file)
    is_one_image = page_number is None and layout.is_one_capture() and layout.starts_with_colour
    return layout.indices[:1] if is_one_image else layout.indices


def _check_complete_image(pil_image: PIL.Image.Image) -> None:
    """Reject a caller's Pillow image that has only one of the file's pages, or only high bytes."""
    # A later frame was selected by the caller, except that HEIF opens at its primary image.
    if pil_image.tell() and not pil_image.info.get("primary"):
        return
    # `fp` is None once the pixels are loaded; multi-frame formats keep the file as `_fp`.
    file: Any = getattr(pil_image, "fp", None) or getattr(pil_image, "_fp", None)
    is_file_open = isinstance(file, io.IOBase) and not file.closed
    if pil_image.format not in ("TIFF", "MPO") or not is_file_open:
        pages.check_page_count(_count_frames(pil_image))
    elif pil_image.format == "MPO":
        pages.check_page_count(len(pages.list_frames(PIL.Image.open(file))))
    elif not tiff_structure.is_plain_rgb(file):
        from leafscope.imaging.formats.tiff_pages import read_layout

        if pages.select_page(read_layout(file).indices, None):
            raise ImageError("the PIL image is the file's thumbnail; pass the path or the bytes")
    if _is_truncated_to_high_byte(pil_image) and np.asarray(pil_image)[..., :3].max() < 64:
        raise ImageError(
            "Pillow keeps only the high byte of 16-bit colour, and this image has at most 14 "
            "significant bits; pass the path or the bytes"
        )


def _count_frames(pil_image: PIL.Image.Image) -> int:
    try:
        return 1 if pil_image.format == "MPO" else getattr(pil_image, "n_frames", 1)
    except ValueError:  # Pillow counts a GIF's frames in its file, which the caller has closed.
        if not os.path.isfile(path := getattr(pil_image, "filename", "")):
            return 1
        with PIL.Image.open(path, formats=FORMATS) as reopened:
            return getattr(reopened, "n_frames", 1)


def _is_truncated_to_high_byte(pil_image: PIL.Image.Image) -> bool:
    if pil_image.mode not in ("RGB", "RGBA"):
        return False
    if pil_image.format == "PNG" and os.path.isfile(path := getattr(pil_image, "filename", "")):
        with open(path, "rb") as file:
            return png.is_sixteen_bit(file.read(png.HEADER_LENGTH))
    sample_bits = getattr(pil_image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    return 16 in sample_bits or any(";16" in str(t.args) for t in getattr(pil_image, "tile", ()))


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert the exceptions of file access and of the decoders to `ImageError`."""
    try:
        yield
    except PIL.Image.DecompressionBombError as error:
        raise ImageError(_PIXEL_LIMIT_ERROR) from error
    except PIL.UnidentifiedImageError as error:
        formats = ", ".join(FORMATS)
        raise ImageError(f"damaged, or not a colour photo in {formats} format") from error
    except FileNotFoundError as error:
        raise ImageError("no such file") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        cause = getattr(error, "strerror", None) or f"damaged or truncated: {error}"
        raise ImageError(cause.strip()) from error


def _open_file(source: FilePath | bytes | bytearray | memoryview) -> BinaryIO:
    if not isinstance(source, str | os.PathLike):
        check_file_size(memoryview(source).nbytes)
        return io.BytesIO(source)
    path, page_number = pages.parse_page_name(source)
    if os.path.isdir(path):
        raise ImageError("a directory with no photos in it, or one that cannot be read")
    # The limit applies to one image, and the pages of a scan are decoded one at a time.
    if page_number is None:
        check_file_size(os.stat(path).st_size)
    return open(path, "rb")


def check_file_size(byte_count: int) -> None:
    """Raise `ImageError` if `byte_count` is 0 or exceeds `MAX_BYTES`."""
    if byte_count == 0:
        raise ImageError("the file is empty")
    if byte_count > MAX_BYTES:
        raise ImageError(f"{byte_count / 1e6:.0f} MB is over the limit of {MAX_BYTES // 10**6} MB")


def _check_pixel_count(pil_image: PIL.Image.Image) -> PIL.Image.Image:
    pixel_count = math.prod(pil_image.size)
    if pixel_count == 0:
        raise ImageError("the image has no pixels")
    if pixel_count > MAX_PIXELS:
        raise ImageError(f"{pixel_count / 1e6:.0f} megapixels is {_PIXEL_LIMIT_ERROR}")
    return pil_image


def _convert_array(array: Array) -> PIL.Image.Image:
    """Convert a greyscale, RGB or RGBA array to an 8-bit Pillow image."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if array.ndim != 2 and array.shape[2:] not in ((3,), (4,)):
        raise ImageError(
            f"expected an array of (height, width) with 1, 3 (RGB) or 4 (RGBA) bands last, "
            f"found shape {array.shape}"
        )
    if array.dtype == np.uint8 or array.size == 0:
        return PIL.Image.fromarray(array.astype(np.uint8, copy=False))
    if array.dtype.kind == "u" and array.itemsize == 2:
        return PIL.Image.fromarray(bit_depth.convert_to_uint8(array))
    if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        return PIL.Image.fromarray(bit_depth.quantise_to_uint8(array))
    found = f"{array.dtype} from {array.min()} to {array.max()}"
    raise ImageError(f"expected uint8, uint16, or floats from 0 to 1; found {found}")


def get_orientation(pil_image: PIL.Image.Image) -> int:
    """Return the EXIF orientation (1 to 8) that remains to be applied to `pil_image`."""
    # Pillow applies a TIFF's orientation itself, and reports the upright size.
    if pil_image.format == "TIFF":
        return 1
    try:
        orientation = pil_image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):
        return 1  # Malformed EXIF does not affect the pixels.
    return int(orientation) if orientation in range(1, 9) else 1


def get_upright_size(pil_image: PIL.Image.Image) -> Size:
    """Return the width and height of `pil_image` after its orientation is applied."""
    return pil_image.size[::-1] if get_orientation(pil_image) >= 5 else pil_image.size


def _flatten_image(pil_image: PIL.Image.Image) -> PIL.Image.Image:
    """Convert to 8-bit RGB or CMYK, compositing transparent pixels over white."""
    if pil_image.mode.startswith(("I", "F")):
        pil_image = _convert_array(np.asarray(pil_image))
    if pil_image.has_transparency_data:
        foreground = pil_image.convert("RGBA")
        composite = PIL.Image.new("RGB", pil_image.size, "white")
        composite.paste(foreground, mask=foreground)
        return composite
    return pil_image if pil_image.mode in ("RGB", "CMYK") else pil_image.convert("RGB")


@lru_cache(maxsize=8)
def _build_srgb_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(icc_profile), srgb, mode, "RGB")
    except ImageCms.PyCMSError:
        return None  # Like image viewers, ignore a profile that is invalid or for another mode.
