import io
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imaging.image_factory import (
    create_test_image,
    encode_image,
    encode_tiff,
    encode_with_orientation,
)
from PIL import Image

from leafscope.core.errors import ImageError
from leafscope.core.types import RGB
from leafscope.imaging.bands.composites import COLOUR_VIEW, create_encoder_views
from leafscope.imaging.camera import Camera
from leafscope.imaging.decoder import decode_image
from leafscope.inference.capture_reader import CaptureReader

PIXELS = np.asarray(create_test_image((160, 120)))
CONTAINERS = {
    "array": lambda pixels: pixels,
    "png": imagecodecs.png_encode,
    "tiff": lambda pixels: encode_tiff(pixels, photometric="rgb"),
    "planar tiff": lambda pixels: encode_tiff(
        np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig="separate", byteorder=">"
    ),
}


def scale_to_bit_depth(pixels, bit_count):
    return (pixels * ((2**bit_count - 1) / 255)).round().astype(np.uint16)


def add_png_chunk(content, chunk_type, data):
    body = chunk_type + data
    chunk = struct.pack(">I", len(data)) + body + struct.pack(">I", zlib.crc32(body))
    return content[:33] + chunk + content[33:]


def assert_reads_as(source, expected):
    for actual in (
        decode_image(source).pixels,
        create_encoder_views(Camera().read(source))[COLOUR_VIEW],
    ):
        assert np.abs(actual.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("bit_count", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("container", CONTAINERS)
def test_bit_depth_is_inferred_in_a_16_bit_container(container, bit_count):
    assert_reads_as(CONTAINERS[container](scale_to_bit_depth(PIXELS, bit_count)), PIXELS)


@given(st.sampled_from([10, 12, 14]), st.integers(0, 2**16))
def test_hot_pixel_does_not_change_the_bit_depth(bit_count, seed):
    expected = np.array(create_test_image((160, 120), seed))
    pixels = scale_to_bit_depth(expected, bit_count)
    pixels[3, 3], expected[3, 3] = 65535, 255
    assert_reads_as(pixels, expected)


@pytest.mark.parametrize("container", CONTAINERS)
def test_white_scale_bar_does_not_change_the_bit_depth(container):
    pixels, expected = scale_to_bit_depth(PIXELS, 12), PIXELS.copy()
    pixels[:4, :60], expected[:4, :60] = 65535, 255
    assert_reads_as(CONTAINERS[container](pixels), expected)


@pytest.mark.parametrize("container", CONTAINERS)
def test_black_level_does_not_change_the_bit_depth(container):
    expected = PIXELS.copy()
    expected[:20] = 255
    pixels = scale_to_bit_depth(expected, 12) + 257
    assert_reads_as(CONTAINERS[container](pixels), (expected.astype(int) + 16).clip(max=255))


@pytest.mark.parametrize("alpha_bit_count", [12, 16])
@pytest.mark.parametrize("container", ["array", "png", "tiff"])
def test_transparency_is_white_at_either_alpha_depth(container, alpha_bit_count):
    alpha = np.full((120, 160, 1), 255)
    alpha[:40] = 0
    pixels = np.dstack([scale_to_bit_depth(PIXELS, 12), scale_to_bit_depth(alpha, alpha_bit_count)])
    assert_reads_as(CONTAINERS[container](pixels), np.where(alpha, PIXELS, 255))


def test_dark_photo_stays_dark_if_its_depth_is_known():
    dark = PIXELS // 5
    assert_reads_as(scale_to_bit_depth(dark, 16), dark)
    max_sample_value = [(281, "H", 3, (4095,) * 3, True)]
    assert_reads_as(
        encode_tiff(scale_to_bit_depth(dark, 12), photometric="rgb", extratags=max_sample_value),
        dark,
    )
    for pixels, expected in (
        (scale_to_bit_depth(dark, 12), dark),
        (scale_to_bit_depth(PIXELS, 16), PIXELS),
    ):
        content = add_png_chunk(imagecodecs.png_encode(pixels), b"sBIT", bytes([12] * 3))
        assert_reads_as(content, expected)


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_one_band_is_scaled_as_a_photo_but_not_as_a_measurement(image_format):
    pixels = scale_to_bit_depth(PIXELS[..., 1], 12)
    content = encode_with_orientation(Image.fromarray(pixels), 6, image_format)
    assert np.array_equal(decode_image(content).pixels[..., 0], PIXELS[..., 1])
    image = Camera().read(content)
    assert image.full_scale == 65535
    assert np.array_equal(image.pixels[..., 0], pixels)


@pytest.mark.parametrize(
    ("camera", "expected"),
    [
        (Camera(), 4095),
        (Camera(full_scale=16383), 16383),
        (Camera(bands=("nir", "red", "green")), 65535),
        (Camera(bands=RGB, wavelengths=(668, 560, 475)), 65535),
    ],
)
def test_only_a_photo_has_its_full_scale_inferred(camera, expected):
    image = camera.read(scale_to_bit_depth(PIXELS, 12))
    assert image.full_scale == expected
    assert np.array_equal(image.pixels, scale_to_bit_depth(PIXELS, 12))


@pytest.mark.parametrize("container", ["png", "tiff"])
def test_pil_image_that_lost_its_low_byte_is_rejected(container):
    with pytest.raises(ImageError, match="high byte"):
        decode_image(Image.open(io.BytesIO(CONTAINERS[container](scale_to_bit_depth(PIXELS, 12)))))
    pil_image = Image.open(io.BytesIO(CONTAINERS[container](scale_to_bit_depth(PIXELS, 16))))
    assert np.array_equal(decode_image(pil_image).pixels, PIXELS)


def test_manifest_without_a_revision_round_trips_and_never_rescales_silently():
    text = '{"camera":{},"bands":["red","green","blue"],"min_pixels":90000}'
    reader = CaptureReader.model_validate_json(text)
    assert reader.model_dump_json(exclude_defaults=True) == text
    assert np.array_equal(reader(encode_image(create_test_image((160, 120)), "PNG")).pixels, PIXELS)
    with pytest.raises(ImageError, match="12 significant bits.*--full-scale 4095"):
        reader.override_camera(None)(scale_to_bit_depth(PIXELS, 12))
    assert (
        reader.override_camera(Camera(full_scale=65535))(scale_to_bit_depth(PIXELS, 12)).full_scale
        == 65535
    )
    current = CaptureReader.model_validate_json(reader.with_camera(Camera()).model_dump_json())
    assert current(scale_to_bit_depth(PIXELS, 12)).full_scale == 4095
