"""Reads and writes TIFF band stacks of any bit depth and layout, using tifffile."""

import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage, TiffPageSeries

from leafscope.core.errors import ImageError
from leafscope.core.files import write_atomically
from leafscope.core.types import RGB, Array, Image
from leafscope.imaging.bands import band_names, stack
from leafscope.imaging.bands.stack import BandStack
from leafscope.imaging.formats import sensor_tags, tiff_pages, tiff_structure, tiff_tags
from leafscope.imaging.formats.pages import check_page_count, select_page

_ALPHA_SAMPLES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_MAX_MULTISPECTRAL_BANDS = 16


def read_tiff(
    source: BinaryIO, expected_count: int | None, page_number: int | None, prefer_bands: bool
) -> BandStack | None:
    """Read one page, or the whole capture; return None for a photo that Pillow should decode.

    `expected_count` and `prefer_bands` are as in `reader.read_bands`.
    """
    layout = tiff_pages.read_layout(source)
    is_whole_file = page_number is None and layout.is_one_capture(prefer_bands)
    indices = layout.indices if is_whole_file else [select_page(layout.indices, page_number)]
    with tiff_pages.open_tiff(source) as file:
        for index in indices:
            tiff_structure.check_data_length(file.pages.get(index).aspage().tags.valueof)
        first_page = file.pages.get(indices[0]).aspage()
        series_list = _list_series(file) if is_whole_file else []
        return _read_pages(file, first_page, series_list, expected_count)


def count_bands(path: Path) -> int:
    """Return the number of bands according to the tags; 0 if they cannot be read."""
    try:
        with TiffFile(path) as file:
            series_list = _list_series(file)
            is_palette = series_list[0].keyframe.photometric == PHOTOMETRIC.PALETTE
            return 3 if is_palette else sum(_get_shape(series)[2] for series in series_list)
    except Exception:  # The reader will report the error.
        return 0


def write_tiff(path: Path, image: Image) -> None:
    """Write one plane per band, with the names, wavelengths and full scale in GDAL metadata."""
    gdal_tag = (tiff_structure.GDAL_METADATA, "s", 0, tiff_tags.format_gdal_metadata(image), True)
    with write_atomically(path) as temporary_path:
        tifffile.imwrite(
            temporary_path,
            np.moveaxis(image.pixels, 2, 0) if len(image.bands) > 1 else image.pixels[..., 0],
            photometric="minisblack",
            planarconfig="separate" if len(image.bands) > 1 else None,
            extrasamples=["unspecified"] * (len(image.bands) - 1),
            compression="zlib",
            metadata=None,
            extratags=[gdal_tag],
        )


def _read_pages(
    file: TiffFile, page: TiffPage, series_list: list[TiffPageSeries], expected_count: int | None
) -> BandStack | None:
    """Read all of `series_list`, which starts at `page`, or `page` alone if the list is empty."""
    is_rgb = page.photometric == PHOTOMETRIC.RGB
    if is_rgb and len(series_list) == 1:
        # ImageJ may store many images under one directory.
        check_page_count(_get_shape(series_list[0])[2] // page.samplesperpixel)
    if page.photometric not in tiff_pages.STACKABLE_PHOTOMETRICS or page.bitspersample == 1:
        return None
    pixels = _read_series_pixels(series_list) if series_list else tiff_pages.read_page_pixels(page)
    count = pixels.shape[2]
    # A stack saved with one page per row has thousands of pages, which describe no bands.
    pages = [p.aspage() for s in series_list if len(s) <= count for p in s if p] or [page]
    labels, wavelengths = tiff_tags.read_band_descriptions(file, pages, count)
    full_scale = tiff_tags.read_full_scale(file, page) or stack.get_dtype_full_scale(pixels.dtype)
    scaling = tiff_tags.read_scaling(page, count, full_scale)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = stack.cast_like(full_scale - pixels, pixels)

    may_have_alpha = 1 < count != expected_count and _declares_alpha(page, labels, count)
    if may_have_alpha and stack.is_alpha_channel(pixels[..., -1], full_scale):
        if is_rgb and count == 4 and pixels.dtype == np.uint8 and not (labels or scaling):
            return None
        pixels = stack.remove_alpha(pixels, full_scale)
        labels, wavelengths, count = labels[:-1], wavelengths[:-1], count - 1
        scaling = tiff_tags.read_scaling(page, count, full_scale)
    if is_rgb and not band_names.has_band_metadata(labels, wavelengths):
        if count == 3 and pixels.dtype == np.uint8 and not scaling:
            return None
        labels = [*RGB, *[""] * (count - 3)]

    upright = stack.apply_orientation(pixels, int(page.tags.valueof("Orientation", 1)))
    if len(pages) == count:
        models = [sensor_tags.read_sensor_models(band_page) for band_page in pages]
    else:
        models = [sensor_tags.read_sensor_models(page)] * count
    sensors, common_sensors = zip(*models, strict=True)
    return BandStack(
        stack.create_image(upright, labels, wavelengths, full_scale),
        sensors=sensors if all(sensors) else (),
        common_sensors=common_sensors if all(common_sensors) else (),
        scaling=scaling,
        encoding="srgb" if is_rgb and count == 3 and page.iccprofile else None,
        no_data=tiff_tags.read_no_data(page),
        icc_profile=page.iccprofile if is_rgb else None,
        full_scale_hint=tiff_tags.get_full_scale_hint(page),
        page_count=len(pages),
    )


def _declares_alpha(page: TiffPage, labels: list[str], band_count: int) -> bool:
    """Return whether the last band is labelled alpha, or is unlabelled and tagged as alpha."""
    last_name = band_names.parse_band_label(labels[-1])[0] if labels else None
    has_alpha_tag = any(sample in _ALPHA_SAMPLES for sample in page.extrasamples[-1:])
    is_tagged = band_count == page.samplesperpixel and has_alpha_tag
    return last_name == "alpha" or (is_tagged and last_name is None)


def _list_series(file: TiffFile) -> list[TiffPageSeries]:
    """Return the series of full-size pages, excluding thumbnails, pyramid levels and masks."""
    series_list = [series for series in file.series if not series.keyframe.is_mask]
    if not series_list:
        raise ImageError(tiff_pages.NO_IMAGE_ERROR)
    largest_size = max((_get_shape(series)[:2] for series in series_list), key=math.prod)
    return [series for series in series_list if _get_shape(series)[:2] == largest_size]


def _infer_axes(series: TiffPageSeries) -> str:
    """Find the band axis; tifffile saves (height, width, 5) as one page per row, without axes."""
    if series.kind == "shaped" and series.axes == "QYX":
        first, middle, last = series.shape
        if min(first, last) <= _MAX_MULTISPECTRAL_BANDS:
            return "YXS" if last < first else series.axes
        # For a hyperspectral cube, choose the interpretation whose frame is closer to square.
        if abs(math.log(first / middle)) < abs(math.log(last / middle)):
            return "YXS"
    return series.axes


def _get_shape(series: TiffPageSeries) -> tuple[int, int, int]:
    """Return the height, width and band count."""
    axes = _infer_axes(series)
    height, width = series.shape[axes.index("Y")], series.shape[axes.index("X")]
    return height, width, math.prod(series.shape) // max(height * width, 1)


def _read_series_pixels(series_list: list[TiffPageSeries]) -> Array:
    first = series_list[0]
    stack.check_shape(*_get_shape(first)[:2], sum(_get_shape(series)[2] for series in series_list))
    for series in series_list:
        shape, axes = series.shape, series.axes
        if sum(size > 1 for axis, size in zip(axes, shape, strict=True) if axis in "TZC") > 1:
            raise ImageError(f"expected one image, found a series of shape {shape} ({axes})")
        if series.dtype != first.dtype:
            raise ImageError(f"its pages differ in data type: {first.dtype} and {series.dtype}")
    arrays = [tiff_pages.move_bands_last(s.asarray(), _infer_axes(s)) for s in series_list]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=2)
