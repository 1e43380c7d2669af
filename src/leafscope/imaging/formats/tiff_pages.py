"""Determines which directories of a TIFF are images, and whether they are pages or bands."""

import logging
import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import PIL.Image
from tifffile import PHOTOMETRIC, RESUNIT, TiffFile, TiffPage

from leafscope.core.errors import ImageError
from leafscope.core.types import Array
from leafscope.imaging.bands import band_names, stack
from leafscope.imaging.formats import tiff_structure, tiff_tags

STACKABLE_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
NO_IMAGE_ERROR = "damaged or truncated: the TIFF contains no image"
_RAW_PHOTOMETRICS = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
_MIN_SCANNER_DPI = 99  # Programs write 72 or 96 into any image.
_MAX_THUMBNAIL_SIDE = 160
_SIGNATURE_SIZE = (24, 24)
_MAX_SIGNATURE_DIFFERENCE = 0.2  # root mean square, in standard deviations

# Silence tifffile's log warnings. The conditions that matter raise `ImageError` in this module.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TiffPageLayout(NamedTuple):
    """The image directories of a TIFF.

    Attributes:
        indices: The directories that are not thumbnails, pyramid levels or masks.
        is_stackable: Whether they agree in size and data type, and so could be bands.
        is_document: Whether their tags indicate a scanned document.
        starts_with_colour: Whether the first of several is RGB.
    """

    indices: list[int]
    is_stackable: bool = True
    is_document: bool = False
    starts_with_colour: bool = False

    def is_one_capture(self, prefer_bands: bool = False) -> bool:
        """Return whether the pages are bands; `prefer_bands` overrides `is_document`."""
        return self.is_stackable and (prefer_bands or not self.is_document)


@contextmanager
def open_tiff(source: Path | BinaryIO) -> Iterator[TiffFile]:
    """Open `source` with tifffile, converting its failures to `ImageError`."""
    if not isinstance(source, Path):
        source.seek(0)
    try:
        with TiffFile(source) as file:
            yield file
    except (LookupError, TypeError, ArithmeticError, AssertionError, AttributeError) as error:
        # tifffile does not validate tags, so a damaged file raises many kinds of exception.
        raise ImageError(f"damaged or truncated: {error}") from error


def read_layout(file: BinaryIO) -> TiffPageLayout:
    """Return the layout; raise `ImageError` for a camera raw file or a truncated IFD chain."""
    if isinstance(path := getattr(file, "name", None), str):
        status = os.fstat(file.fileno())
        return _read_cached_layout(path, status.st_ino, status.st_size, status.st_ctime_ns)
    return _read_layout(file)


@lru_cache(maxsize=16)
def _read_cached_layout(path: str, *file_signature: int) -> TiffPageLayout:
    """Cache the layout, so that reading every page of a scan parses its directories once."""
    return _read_layout(Path(path))


def _read_layout(source: Path | BinaryIO) -> TiffPageLayout:
    with open_tiff(source) as file:
        _check_complete(file)
        directories = [file.pages.get(index).aspage() for index in range(len(file.pages))]
        _check_not_raw(directories)
        indices = _list_image_indices(directories)
        pages = [directories[index] for index in indices]
        if len(pages) == 1:
            return TiffPageLayout(indices)
        is_stackable = (
            len({(_get_size(page), page.dtype) for page in pages}) == 1
            and all(p.photometric in STACKABLE_PHOTOMETRICS and p.bitspersample > 1 for p in pages)
            and sum(page.photometric == PHOTOMETRIC.RGB for page in pages) <= 1
        )
        is_document = is_stackable and _is_document(file, pages)
        starts_with_colour = pages[0].photometric == PHOTOMETRIC.RGB
        return TiffPageLayout(indices, is_stackable, is_document, starts_with_colour)


def _check_complete(file: TiffFile) -> None:
    """Reject a truncated IFD chain, at which tifffile would stop silently and lose bands."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    if struct.unpack(file.tiff.offsetformat, file.filehandle.read(file.tiff.offsetsize))[0]:
        raise ImageError(f"damaged or truncated after page {len(file.pages)}")


def _check_not_raw(directories: list[TiffPage]) -> None:
    children = [child.aspage() for page in directories for child in page.pages or ()]
    first, all_pages = directories[0], directories + children
    is_dng_preview = tiff_structure.DNG_VERSION in first.tags and first.is_reduced
    if is_dng_preview or any(page.photometric in _RAW_PHOTOMETRICS for page in all_pages):
        raise ImageError(tiff_structure.RAW_FILE_ERROR)
    if max(map(_count_pixels, children), default=0) > max(map(_count_pixels, directories)):
        raise ImageError(
            "its pages are previews of a larger image in a SubIFD, as in a camera raw file; "
            "export it as JPEG or TIFF"
        )


def _list_image_indices(directories: list[TiffPage]) -> list[int]:
    pages = {index: page for index, page in enumerate(directories) if not page.is_mask}
    if not pages:
        raise ImageError(NO_IMAGE_ERROR)
    pages = {index: page for index, page in pages.items() if not page.is_reduced} or pages
    get_signature = cache(lambda index: _compute_signature(pages[index]))

    def is_reduced_copy(index: int, original_index: int) -> bool:
        """Compare the content, because many writers do not flag thumbnails and pyramid levels."""
        width, height = _get_size(pages[index])
        full_width, full_height = _get_size(pages[original_index])
        if abs(width * full_height - height * full_width) > full_width + full_height:
            return False
        if max(width, height) <= min(_MAX_THUMBNAIL_SIDE, max(full_width, full_height) / 4):
            return True
        difference = get_signature(index) - get_signature(original_index)
        return bool(np.sqrt(np.mean(difference**2)) < _MAX_SIGNATURE_DIFFERENCE)

    indices_by_width: dict[int, list[int]] = {}
    for index, page in pages.items():
        indices_by_width.setdefault(page.imagewidth, []).append(index)
    return [
        index
        for index, page in pages.items()
        if not any(
            is_reduced_copy(index, original_index)
            for width, original_indices in indices_by_width.items()
            if width >= 1.25 * page.imagewidth
            for original_index in original_indices
        )
    ]


def _compute_signature(page: TiffPage) -> Array:
    """Return a greyscale thumbnail of the page, with mean 0 and standard deviation 1."""
    grey = read_page_pixels(page).mean(axis=2, dtype=np.float32)
    thumbnail = np.asarray(PIL.Image.fromarray(grey).resize(_SIGNATURE_SIZE))
    return np.asarray((thumbnail - thumbnail.mean()) / max(thumbnail.std(), 1e-9))


def _is_document(file: TiffFile, pages: list[TiffPage]) -> bool:
    """Treat unlabelled 8-bit pages as a scan if they have a scanner's DPI, or mix RGB and grey."""
    if pages[0].bitspersample > 8 or file.is_shaped or file.is_imagej or file.is_ome:
        return False
    band_count = sum(page.samplesperpixel for page in pages)
    if band_names.has_band_metadata(*tiff_tags.read_band_descriptions(file, pages, band_count)):
        return False
    has_colour = any(page.photometric == PHOTOMETRIC.RGB for page in pages)
    return has_colour or pages[0].get_resolution(RESUNIT.INCH)[0] >= _MIN_SCANNER_DPI


def _get_size(page: TiffPage) -> tuple[int, int]:
    return page.imagewidth, page.imagelength


def _count_pixels(page: TiffPage) -> int:
    return math.prod(_get_size(page))


def read_page_pixels(page: TiffPage) -> Array:
    """Decode one page to (height, width, bands), after checking the size limits."""
    stack.check_shape(page.imagelength, page.imagewidth, page.samplesperpixel)
    return move_bands_last(page.asarray(), page.axes)


def move_bands_last(array: Array, axes: str) -> Array:
    """Return `array`, whose axes tifffile names by `axes`, as (height, width, bands)."""
    array = np.moveaxis(array, (axes.index("Y"), axes.index("X")), (0, 1))
    return array.reshape(*array.shape[:2], -1)
