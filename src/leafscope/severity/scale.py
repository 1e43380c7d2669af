"""The physical area of a pixel, from an option or from a scanner's metadata."""

import math
from collections.abc import Callable

from PIL import ExifTags

from leafscope.core.errors import ImageError, UsageError
from leafscope.imaging.formats import pillow_reader
from leafscope.imaging.types import ImageSource

MM_PER_INCH = 25.4
MAX_SCREEN_DPI = 97  # Programs write a default of 72 or 96 into any image.
_CAMERA_TAGS = {ExifTags.Base.FocalLength, ExifTags.Base.ExposureTime, ExifTags.Base.FNumber}


def create_pixel_area_reader(
    dpi: float | str | None, pixels_per_mm: float | None
) -> Callable[[ImageSource], float | None]:
    """Return a function that gives a photo's mm² per pixel, or None if no scale was given."""
    if dpi is not None and pixels_per_mm is not None:
        raise UsageError("pass either --dpi or --pixels-per-mm, not both")
    if dpi == "file":
        return _read_scan_pixel_area
    try:
        density = pixels_per_mm if dpi is None else float(dpi) / MM_PER_INCH
    except ValueError:
        raise UsageError(f"--dpi takes a number or 'file', not '{dpi}'") from None
    if density is not None and not 1e-6 < density < 1e6:
        raise UsageError(f"the scale must be above 0 and below 1e6 pixels per mm, not {density:g}")
    return lambda source: None if density is None else density**-2


def _read_scan_pixel_area(source: ImageSource) -> float:
    with pillow_reader.open_image(source) as image:
        dpi = [float(value) for value in image.info.get("dpi", (0, 0))]
        is_from_camera = _CAMERA_TAGS & image.getexif().get_ifd(ExifTags.IFD.Exif).keys()
    if is_from_camera:
        raise ImageError("a camera's dpi does not give the size of a leaf; pass --pixels-per-mm")
    if not all(MAX_SCREEN_DPI < value < math.inf for value in dpi):
        raise ImageError("the file states no scanner's resolution; pass a number as --dpi")
    return MM_PER_INCH**2 / math.prod(dpi)
