"""The physical area of a pixel."""

import pytest
from imaging.image_factory import create_test_image, encode_image
from PIL import ExifTags, Image

from leafscope.core.errors import ImageError, UsageError
from leafscope.severity.scale import create_pixel_area_reader


def read_pixel_area(photo, dpi="file", pixels_per_mm=None):
    return create_pixel_area_reader(dpi, pixels_per_mm)(photo)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "TIFF"])
def test_scale_is_read_from_the_scan_or_the_options(file_format):
    scan = encode_image(create_test_image(), file_format, dpi=(254, 508))
    assert read_pixel_area(scan) == pytest.approx(1 / 200, rel=1e-3)
    assert read_pixel_area(scan, "254") == read_pixel_area(scan, None, 10) == pytest.approx(0.01)
    assert read_pixel_area(scan, None) is None
    for options in ({}, {"dpi": (96, 96)}):
        with pytest.raises(ImageError, match="no scanner's resolution"):
            read_pixel_area(encode_image(create_test_image(), file_format, **options))


def test_dpi_of_a_camera_is_rejected():
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLength] = 4.2
    with pytest.raises(ImageError, match="camera"):
        read_pixel_area(encode_image(create_test_image(), dpi=(300, 300), exif=exif))


@pytest.mark.parametrize(
    ("dpi", "pixels_per_mm"), [(300, 10), ("high", None), (0, None), ("nan", None), (None, -1)]
)
def test_invalid_scale_is_rejected(dpi, pixels_per_mm):
    with pytest.raises(UsageError):
        create_pixel_area_reader(dpi, pixels_per_mm)
