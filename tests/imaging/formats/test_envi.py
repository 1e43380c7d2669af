import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imaging.capture_factory import create_counts, create_scene, write_cube, write_planes

from leafscope.core.errors import ImageError
from leafscope.imaging.bands.selection import find_band
from leafscope.imaging.camera import Camera
from leafscope.imaging.discovery import find_photos
from leafscope.imaging.sources import expand_sources

read_capture = Camera().read


def edit_header(header, pattern, text):
    header.write_text(re.sub(pattern, text, header.read_text()), encoding="latin-1")


@given(
    st.tuples(st.integers(1, 9), st.integers(1, 9), st.integers(1, 30)),
    st.sampled_from(["uint8", "int16", "uint16", "float32", "float64"]),
    st.sampled_from(["bsq", "bil", "bip"]),
    st.integers(0, 1),
)
def test_every_layout_preserves_all_values(tmp_path_factory, shape, dtype, interleave, byte_order):
    pixels = create_counts(shape, dtype)
    header = write_cube(tmp_path_factory.mktemp("cube") / "a.hdr", pixels, interleave, byte_order)
    for path in (header, header.with_suffix(".raw")):
        np.testing.assert_allclose(read_capture(path).pixels, pixels, rtol=1e-6)


@pytest.mark.parametrize("byte_order", [0, 1])
def test_missing_byte_order_is_inferred(byte_order, tmp_path):
    pixels = (create_scene()[0] * 4000).astype(np.uint16)
    edit_header(write_cube(tmp_path / "a.hdr", pixels, byteorder=byte_order), "byte order.*", "")
    assert np.array_equal(read_capture(tmp_path / "a.hdr").pixels, pixels)


def test_wavelengths_scale_factor_and_no_data_are_read(tmp_path):
    pixels = create_counts((4, 5, 50), np.int16) // 4
    pixels[0, 0] = -9999
    fields = {"data_ignore_value": -9999, "reflectance_scale_factor": 10000}
    header = write_cube(tmp_path / "a.hdr", pixels, wavelength=np.arange(40, 90) / 100, **fields)
    edit_header(header, "wavelength =", "; by Zoë\nWavelength Units = µm\nWavelength =")
    image = read_capture(header)
    assert (image.bands[15], image.wavelengths[15], image.full_scale) == ("550nm", 550, 10000)
    assert image.bands[find_band(image, "nir")] == "820nm"
    assert not image.pixels[0, 0].any()


@pytest.mark.parametrize(
    ("pattern", "text", "message"),
    [
        ("lines = 40", "lines = 41", "describes 24600 bytes, but a.raw has 24000"),
        ("data type = 12", "data type = 1", "describes 12000 bytes"),
        ("lines = 40", "lines = 4000000", "over the limit of 500 million"),
        ("lines = 40", "lines = many", "header is damaged"),
        ("lines = 40", "", "has no field 'lines'"),
        ("data type = 12", "data type = 6", "data type 6"),
        ("lines = 40", "lines = 40\nwavelength = {1, 2}", "6 bands but 2 values in 'wavelength'"),
    ],
)
def test_invalid_header_is_rejected(pattern, text, message, tmp_path):
    edit_header(write_cube(tmp_path / "a.hdr", create_counts((40, 50, 6))), pattern, text)
    with pytest.raises(ImageError, match=message):
        read_capture(tmp_path / "a.hdr")


def test_discovery_lists_each_cube_once_and_omits_references(tmp_path):
    for name in ("a", "lost", "WHITEREF_a", "DARKREF_a", "whiteReference", "tile", "side"):
        write_cube(tmp_path / f"{name}.hdr", create_counts((4, 5, 6)))
    for name in ("lost", "side"):
        (tmp_path / f"{name}.raw").unlink()
    write_planes(tmp_path / "side.tif", create_counts((20, 20, 5)))
    (tmp_path / "sky.hdr").write_text("#?RADIANCE")
    names = ["a.hdr", "lost.hdr", "side.tif", "tile.hdr"]
    assert [path.name for path in find_photos(tmp_path)] == names
    camera = Camera(white=tmp_path / "tile.raw")
    assert [path.name for path in camera.expand(tmp_path)] == names[:3]
    assert list(expand_sources(sorted(tmp_path.glob("a.*")))) == [tmp_path / "a.hdr"]
    with pytest.raises(ImageError, match="no data file"):
        read_capture(tmp_path / "lost.hdr")
