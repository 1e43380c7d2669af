"""Stripping the GPS position changes neither pixels nor the metadata that readers use."""

import io
import struct
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from imaging.capture_factory import (
    create_counts,
    create_scene,
    create_xmp,
    write_cube,
    write_micasense,
)
from imaging.image_factory import COLOUR_ENCODERS, create_test_image, encode_image, encode_tiff
from PIL import Image, ImageCms, PngImagePlugin

from leafscope.core.errors import ImageError
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.formats.captures import list_capture_files
from leafscope.imaging.formats.reader import read_bands
from leafscope.imaging.metadata.exif import read_capture_metadata
from leafscope.imaging.metadata.location import (
    copy_without_location,
    hash_without_location,
    strip_location,
)

POSITION_TEXT = b"48.8583N"
LATITUDE_SECONDS = 7654321
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = create_xmp(
    GPSLatitude=POSITION_TEXT.decode(), City=POSITION_TEXT.decode(), CreatorTool="camera"
)
FORMATS = ("JPEG", "MPO", "PNG", "WEBP", "TIFF", "AVIF", "HEIF")


def build_exif(orientation=1):
    exif = Image.Exif()
    exif[274], exif[270] = orientation, POSITION_TEXT.decode()
    exif[0x8769] = {36867: "2026:05:31 10:00:00", 37500: POSITION_TEXT, 37510: POSITION_TEXT}
    exif[0x8825] = {1: "N", 2: (48.0, 51.0, 1 / LATITUDE_SECONDS), 3: "E", 4: (2.0, 17.0, 40.0)}
    exif[0x8825][27] = POSITION_TEXT
    return exif.tobytes()


def build_photo(image_format, orientation=1):
    options = {"exif": build_exif(orientation), "xmp": XMP, "icc_profile": PROFILE}
    if image_format in ("JPEG", "MPO"):
        options["comment"] = POSITION_TEXT
    if image_format == "MPO":
        options |= {"save_all": True, "append_images": [create_test_image((24, 16))]}
    if image_format == "PNG":
        options["pnginfo"] = text = PngImagePlugin.PngInfo()
        text.add_itxt("XML:com.adobe.xmp", XMP.decode())
        text.add_text("Comment", POSITION_TEXT.decode())
    return (
        encode_image(create_test_image(), image_format, **options)
        + struct.pack(">I4s", 16, b"sefd")
        + POSITION_TEXT
    )


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("image_format", FORMATS)
def test_position_is_removed_and_image_is_unchanged(image_format, orientation):
    original = build_photo(image_format, orientation)
    stripped = strip_location(original)
    assert read_capture_metadata(original).latitude == 48.85
    time, *position = read_capture_metadata(stripped)[:3]
    assert time.startswith("2026-05-31") and position == [None, None]
    for value in (POSITION_TEXT, *(struct.pack(order, LATITUDE_SECONDS) for order in ("<I", ">I"))):
        assert value not in stripped
    assert np.array_equal(decode_image(stripped).pixels, decode_image(original).pixels)
    assert Image.open(io.BytesIO(stripped)).info["icc_profile"] == PROFILE
    assert strip_location(stripped) == stripped


@pytest.mark.parametrize("name", COLOUR_ENCODERS)
def test_trailer_is_removed_from_every_encoding(name):
    original = COLOUR_ENCODERS[name](create_test_image())
    stripped = strip_location(original + POSITION_TEXT)
    assert POSITION_TEXT not in stripped
    assert np.array_equal(decode_image(stripped).pixels, decode_image(original).pixels)


def test_gif_comment_is_removed():
    original = (
        encode_image(create_test_image(), "GIF", comment=POSITION_TEXT, transparency=3)
        + POSITION_TEXT
    )
    assert POSITION_TEXT not in (stripped := strip_location(original))
    assert np.array_equal(decode_image(stripped).pixels, decode_image(original).pixels)


def test_exif_preview_is_removed():
    preview = encode_image(create_test_image((24, 16)), comment=POSITION_TEXT)
    main_directory = struct.pack("<HHHIII", 1, 274, 3, 1, 6, 26)
    preview_directory = struct.pack("<HHHIIHHIII", 2, 513, 4, 1, 56, 514, 4, 1, len(preview), 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + main_directory + preview_directory + preview
    stripped = strip_location(encode_image(create_test_image(), exif=exif))
    assert POSITION_TEXT not in stripped and decode_image(stripped).full_size == (64, 96)


def test_compressed_png_profile_keeps_only_its_orientation():
    exif, text = build_exif(orientation=6), PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", f"\nexif\n{len(exif)}\n{exif.hex()}", zip=True)
    original = encode_image(create_test_image(), "PNG", pnginfo=text)
    stripped = strip_location(original)
    assert (
        read_capture_metadata(original).latitude
        and read_capture_metadata(stripped).latitude is None
    )
    assert decode_image(stripped).full_size == (64, 96)


@pytest.mark.parametrize(
    "options",
    [{}, {"bigtiff": True, "byteorder": ">"}, {"tile": (16, 16), "compression": "zlib"}],
)
def test_geotiff_loses_its_position_and_keeps_its_bands(options):
    items = '<Item name="DESCRIPTION" sample="0">red</Item><Item name="DESCRIPTION" sample="1">'
    items += f'nir</Item><Item name="EXIF_GPSLatitude">{POSITION_TEXT.decode()}</Item>'
    tags = [(33922, "d", 6, (0, 0, 0, 2.29, 48.85, 0), True), (700, "B", len(XMP), XMP, True)]
    tags += [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>", True)]
    pixels = create_counts((2, 40, 50))
    stripped = strip_location(
        encode_tiff(pixels, photometric="minisblack", extratags=tags, **options)
    )
    assert POSITION_TEXT not in stripped and struct.pack("<d", 48.85) not in stripped
    assert 33922 not in tifffile.TiffFile(io.BytesIO(stripped)).pages[0].tags
    image = read_bands(stripped).image
    assert image.bands == ("red", "nir") and np.array_equal(image.pixels, np.dstack(pixels))


@pytest.mark.parametrize("camera", ["micasense", "envi"])
def test_copied_capture_keeps_its_calibration(tmp_path, camera):
    if camera == "micasense":
        source = write_micasense(tmp_path, 1, create_scene()[0])
    else:
        fields = {"wavelength": [550, 800], "map_info": ["Geographic", POSITION_TEXT.decode()]}
        source = write_cube(tmp_path / "cube.hdr", create_counts((20, 30, 2)), **fields)
    (directory := tmp_path / "copy").mkdir()
    for file in list_capture_files(source):
        copy_without_location(file, directory / file.name)
        assert POSITION_TEXT not in (directory / file.name).read_bytes()
    expected, actual = read_bands(source), read_bands(directory / source.name)
    assert np.array_equal(actual.image.pixels, expected.image.pixels)
    assert actual.image.wavelengths == expected.image.wavelengths != ()
    assert actual.sensors == expected.sensors
    assert hash_without_location(directory / source.name) == hash_without_location(source)


@pytest.mark.parametrize("image_format", FORMATS)
def test_damaged_file_gives_stripped_bytes_or_an_image_error(image_format):
    original = build_photo(image_format)

    @given(st.integers(0, len(original) - 1), st.integers(0, 255))
    def check_mutation(index, value):
        with suppress(ImageError):
            stripped = strip_location(original[:index] + bytes([value]) + original[index + 1 :])
            assert len(stripped) < 2 * len(original)

    check_mutation()
