import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imaging.capture_factory import FOUR_BANDS, create_counts
from imaging.image_factory import create_test_image, encode_image

from leafscope.core.errors import ImageError
from leafscope.core.types import RGB
from leafscope.imaging.bands.selection import find_band, match_bands, render_preview
from leafscope.imaging.bands.stack import create_image
from leafscope.imaging.camera import Camera
from leafscope.imaging.decoder import decode_image


@given(st.permutations(range(4)))
def test_match_bands_reorders_bands(order):
    pixels = create_counts((3, 3, 4))
    image = create_image(pixels[..., order], [FOUR_BANDS[0][index] for index in order])
    assert np.array_equal(match_bands(image, *FOUR_BANDS).pixels, pixels)


def test_unnamed_bands_match_by_position():
    pixels = create_counts((3, 3, 4))
    assert np.array_equal(match_bands(create_image(pixels), *FOUR_BANDS).pixels, pixels)
    rgb_and_unnamed = match_bands(create_image(pixels, [*RGB, ""]), *FOUR_BANDS)
    assert np.array_equal(rgb_and_unnamed.pixels, pixels[..., [2, 1, 0, 3]])


@pytest.mark.parametrize(
    ("labels", "found"),
    [
        (RGB, r"3 bands \(red, green, blue\)"),
        ((*RGB, "red_edge"), r"4 bands \(red, green, blue, red_edge\)"),
        ((*RGB, "nir 850nm"), "4 bands .*nir 850 nm"),
    ],
)
def test_band_mismatch_error_lists_expected_and_found_bands(labels, found):
    with pytest.raises(ImageError, match=rf"expected 4 bands \(blue 430 nm, .*\), found {found}"):
        match_bands(create_image(create_counts((3, 3, len(labels))), labels), *FOUR_BANDS)


def test_greyscale_saved_as_rgb_collapses_to_one_band():
    content = encode_image(create_test_image().convert("L").convert("RGB"))
    assert match_bands(decode_image(content), ("nir",), ()).pixels.shape == (64, 96, 1)
    assert Camera(bands=("nir",)).read(content).pixels.shape == (64, 96, 1)
    with pytest.raises(ImageError, match="expected 1 band .nir., found 3 bands"):
        match_bands(decode_image(encode_image(create_test_image())), ("nir",), ())


def test_find_band_searches_by_wavelength_within_range():
    cube = create_image(create_counts((3, 3, 31)), wavelengths=list(range(400, 701, 10)))
    assert [find_band(cube, name) for name in ("green", "533nm", "nir", "900nm")] == [
        15,
        13,
        None,
        None,
    ]
    assert find_band(create_image(create_counts((3, 3, 4)), *FOUR_BANDS), "red_edge") is None


@pytest.mark.parametrize("band_count", [1, 2, 4, 40])
def test_preview_is_full_range_rgb_for_any_band_count(band_count):
    preview = render_preview(create_image(create_counts((8, 9, band_count)) // 64))
    assert (preview.shape, preview.dtype, preview.max()) == ((8, 9, 3), np.uint8, 255)
    assert not render_preview(create_image(np.zeros((8, 9, band_count)))).any()


def test_preview_of_an_8_bit_photo_is_unchanged():
    image = decode_image(encode_image(create_test_image()))
    assert render_preview(image) is image.pixels
