import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imaging.image_factory import (
    COLOUR_ENCODERS,
    create_test_image,
    encode_image,
    encode_tiff,
    encode_with_orientation,
)
from PIL import Image, ImageCms

from leafscope.core.errors import ImageError
from leafscope.imaging.decoder import decode_image, read_header
from leafscope.imaging.formats.pillow_reader import MAX_BYTES

TEST_IMAGE = create_test_image()


def compute_mean_error(image, pil_image=TEST_IMAGE):
    return np.abs(image.pixels.astype(int) - np.asarray(pil_image)).mean()


def build_png(width, height, depth=8, rows=b""):
    def pack_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(pack_chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
    )


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_orientation_is_decoded_upright(orientation, image_format, tmp_path):
    content = encode_with_orientation(TEST_IMAGE, orientation, image_format)
    (tmp_path / "photo").write_bytes(content)
    for source in (content, tmp_path / "photo", Image.open(io.BytesIO(content))):
        image = decode_image(source)
        assert image.full_size == TEST_IMAGE.size
        assert compute_mean_error(image) < 4
    assert read_header(content)[0] == TEST_IMAGE.size


@pytest.mark.parametrize("image_format", COLOUR_ENCODERS)
def test_every_format_preserves_colours(image_format):
    assert compute_mean_error(decode_image(COLOUR_ENCODERS[image_format](TEST_IMAGE))) < 4


def test_sixteen_bit_colour_png_is_decoded():
    rows = b"".join(
        b"\0" + row.tobytes() for row in (np.asarray(TEST_IMAGE, np.uint16) * 257).astype(">u2")
    )
    assert compute_mean_error(decode_image(build_png(*TEST_IMAGE.size, 16, rows))) == 0


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_greyscale_is_decoded_at_8_and_16_bits(image_format):
    grey = TEST_IMAGE.convert("L")
    for pil_image in (grey, grey.convert("LA"), Image.fromarray(np.asarray(grey, np.uint16) * 257)):
        assert (
            compute_mean_error(
                decode_image(encode_image(pil_image, image_format)), grey.convert("RGB")
            )
            == 0
        )


def test_transparent_pixels_become_white():
    assert (
        decode_image(encode_image(Image.new("RGBA", (8, 8), (9, 9, 9, 0)), "PNG")).pixels.min()
        == 255
    )


def test_valid_icc_profile_is_applied_and_invalid_one_ignored():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped_profile = (
        profile.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    )
    stored = Image.fromarray(np.asarray(TEST_IMAGE)[..., ::-1])
    assert (
        compute_mean_error(decode_image(encode_image(stored, "PNG", icc_profile=swapped_profile)))
        < 1
    )
    assert (
        compute_mean_error(decode_image(encode_image(TEST_IMAGE, "PNG", icc_profile=b"nonsense")))
        == 0
    )


def test_arrays_of_every_dtype_decode_equally():
    pixels = np.asarray(TEST_IMAGE)
    for array in (pixels, pixels / 255, pixels.astype(np.uint16) * 257, np.asfortranarray(pixels)):
        assert compute_mean_error(decode_image(array)) == 0


def test_callers_pil_image_is_not_mutated():
    pil_image = Image.open(io.BytesIO(encode_with_orientation(create_test_image((640, 480)), 6)))
    assert decode_image(pil_image, 40 * 30).full_size == (640, 480)
    assert pil_image.size == (480, 640)
    assert pil_image.getexif()[274] == 6


@given(
    st.integers(1, 900), st.integers(1, 900), st.integers(1, 8), st.sampled_from(["JPEG", "PNG"])
)
def test_scaled_decoding_keeps_the_full_size_and_enough_pixels(
    width, height, orientation, image_format
):
    image = decode_image(
        encode_with_orientation(create_test_image((width, height)), orientation, image_format), 2500
    )
    rows, columns, _ = image.pixels.shape
    assert image.full_size == (width, height)
    assert min(width * height, 2500) <= rows * columns < 8 * 2500
    assert columns <= width and rows <= height


@pytest.mark.integration
def test_200_megapixel_photo_is_decoded_at_reduced_scale():
    image = decode_image(encode_image(Image.new("L", (16320, 12240), 90)), 300 * 300)
    assert image.full_size == (16320, 12240)
    assert image.pixels.size < 3 * 600 * 600


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not a colour photo"),
        (encode_image(create_test_image((400, 300)))[:2500], "truncated"),
        (encode_image(create_test_image((400, 300)), "PNG")[:2500], "truncated"),
        ("no/such/photo.jpg", "no such file"),
        (build_png(16000, 16000), "256 megapixels is over the limit of 250"),
        (build_png(90000, 90000), "limit of 250 megapixels"),
        (encode_tiff(np.zeros((5, 8, 8), np.uint16), photometric="minisblack"), "found 5"),
        (np.zeros((3, 40, 50), np.uint8), r"found shape \(3, 40, 50\)"),
        (np.full((9, 9, 3), 200.0), "floats from 0 to 1"),
        (np.full((9, 9, 3), np.nan), "floats from 0 to 1"),
        (np.zeros((0, 0, 3), np.uint8), "no pixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_input_is_rejected(source, message):
    with pytest.raises(ImageError, match=message):
        decode_image(source)


def test_oversized_file_is_rejected_before_reading(tmp_path):
    with open(tmp_path / "huge.jpg", "wb") as file:
        file.truncate(MAX_BYTES + 10**7)
    with pytest.raises(ImageError, match="210 MB is over the limit of 200 MB"):
        decode_image(tmp_path / "huge.jpg")


@given(
    st.sampled_from(["JPEG", "PNG", "WEBP", "GIF", "BMP"]),
    st.integers(30, 2000),
    st.binary(max_size=6),
)
def test_corrupted_file_is_read_or_raises_image_error(image_format, index, replacement):
    content = encode_image(TEST_IMAGE, image_format)
    index %= len(content)
    try:
        assert (
            decode_image(content[:index] + replacement + content[index + 3 :], 900).pixels.shape[2]
            == 3
        )
    except ImageError as error:
        assert str(error)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("tags", [b"II*\0", b"junkjunkjunk"])
def test_malformed_exif_does_not_affect_the_pixels(image_format, tags):
    assert (
        compute_mean_error(
            decode_image(
                encode_image(TEST_IMAGE, image_format, exif=b"Exif\0\0" + tags, dpi=(72, 72))
            )
        )
        < 4
    )
