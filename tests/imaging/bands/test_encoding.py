import imagecodecs
import numpy as np
import pytest
from imaging.capture_factory import TARGET_BOXES, create_scene
from imaging.image_factory import encode_tiff

from leafscope.core.errors import UsageError
from leafscope.imaging.camera import DEFAULT_TARGETS, Camera

BOXES = tuple((x0 + 5, y0 + 5, x1 - 5, y1 - 5) for x0, y0, x1, y1 in TARGET_BOXES.values())
SRGB_PROFILE = imagecodecs.cms_profile("srgb")
LINEAR_PROFILE = imagecodecs.cms_profile(
    "rgb", whitepoint=(0.3127, 0.329), primaries=(0.64, 0.33, 0.3, 0.6, 0.15, 0.06), gamma=1.0
)


def create_uniform_pixels(count):
    return np.full((20, 20, 3), count, np.uint16)


@pytest.mark.parametrize(
    ("encode", "settings", "expected"),
    [
        # sRGB 0.2, 0.4 and 0.8 are 0.0331, 0.1329 and 0.6038 in linear light.
        (encode_tiff, {}, 0.1748),
        (imagecodecs.png_encode, {}, 0.1748),
        (lambda pixels: encode_tiff(pixels, iccprofile=SRGB_PROFILE), {}, 0.1748),
        (lambda pixels: encode_tiff(pixels >> 4), {"encoding": "srgb"}, 0.1748),
        (lambda pixels: encode_tiff(pixels, iccprofile=LINEAR_PROFILE), {}, 1 / 3),
        (lambda pixels: encode_tiff(pixels >> 4), {}, 1 / 3),
        (encode_tiff, {"encoding": "linear"}, 1 / 3),
        (encode_tiff, {"bands": ("nir", "red", "green")}, 1 / 3),
        (encode_tiff, {"revision": 1}, 1 / 3),
    ],
)
def test_flat_field_inverts_the_encoding_of_a_16_bit_photo(encode, settings, expected, tmp_path):
    for name, count in (("white", 52428), ("dark", 13107)):
        (tmp_path / name).write_bytes(encode(create_uniform_pixels(count)))
    camera = Camera(white=tmp_path / "white", dark=tmp_path / "dark", **settings)
    assert camera.read(encode(create_uniform_pixels(26214))).pixels == pytest.approx(
        expected, abs=0.001
    )


@pytest.mark.parametrize("full_scale", [4095, 65535])
@pytest.mark.parametrize("is_srgb", [True, False])
@pytest.mark.parametrize("camera", [Camera(target_boxes=BOXES), Camera(targets=DEFAULT_TARGETS)])
def test_targets_determine_the_encoding_of_an_untagged_file(camera, is_srgb, full_scale):
    expected = create_scene(targets=True)[0][..., :3]
    values = 1.055 * (0.8 * expected) ** (1 / 2.4) - 0.055 if is_srgb else 0.8 * expected
    image = camera.read(encode_tiff((values * full_scale).round().astype(np.uint16)))
    assert np.abs(image.pixels - expected).max() < 0.005


def test_reference_that_saturates_a_12_bit_sensor_is_rejected(tmp_path):
    (tmp_path / "white").write_bytes(encode_tiff(create_uniform_pixels(4095)))
    with pytest.raises(UsageError, match="overexposed"):
        Camera(white=tmp_path / "white").read(create_uniform_pixels(1000))
