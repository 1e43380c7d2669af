import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from imaging.capture_factory import (
    FOUR_BANDS,
    create_counts,
    create_scene,
    create_xmp,
    write_planes,
)
from imaging.image_factory import (
    COLOUR_ENCODERS,
    create_test_image,
    encode_image,
    encode_tiff,
    encode_with_orientation,
)
from PIL import Image

from leafscope.core.errors import ImageError
from leafscope.core.types import RGB
from leafscope.imaging.bands.stack import create_image
from leafscope.imaging.camera import Camera
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.formats.tiff import write_tiff

read_capture = Camera().read
GREYSCALE_OPTIONS = {"photometric": "minisblack"}
LAYOUTS = {
    "pages": lambda p, **o: encode_tiff(np.moveaxis(p, 2, 0), **GREYSCALE_OPTIONS, **o),
    "bare pages": lambda p, **o: encode_tiff(
        np.moveaxis(p, 2, 0), **GREYSCALE_OPTIONS, metadata=None, **o
    ),
    "planar": lambda p, **o: encode_tiff(
        np.moveaxis(p, 2, 0), **GREYSCALE_OPTIONS, planarconfig="separate", **o
    ),
    "interleaved": lambda p, **o: encode_tiff(p, **GREYSCALE_OPTIONS, planarconfig="contig", **o),
    "tifffile's default": lambda p, **o: encode_tiff(p, **o),
}


@given(
    st.tuples(st.integers(17, 40), st.integers(17, 40), st.integers(2, 12)),
    st.sampled_from(["uint8", "uint16", "int16", "float32"]),
    st.sampled_from(sorted(LAYOUTS)),
    st.sampled_from([None, "lzw", "zlib"]),
    st.sampled_from("<>"),
    st.booleans(),
)
def test_every_layout_preserves_all_values(
    shape, dtype, layout, compression, byte_order, is_bigtiff
):
    pixels = create_counts(shape, dtype)
    image = read_capture(
        LAYOUTS[layout](pixels, compression=compression, byteorder=byte_order, bigtiff=is_bigtiff)
    )
    assert np.array_equal(image.pixels, pixels)
    assert image.pixels.dtype == dtype
    assert image.full_size == (shape[1], shape[0])
    assert image.full_scale == {"uint8": 255, "uint16": 65535, "int16": 32767, "float32": 1}[dtype]
    assert len(set(image.bands)) == shape[2]


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 40), st.integers(1, 900))
def test_downsampling_preserves_bands_and_values(height, width, band_count, min_pixels):
    values = np.arange(1, band_count + 1, dtype=np.uint16) * 1000
    image = read_capture(np.broadcast_to(values, (height, width, band_count)), min_pixels)
    rows, columns, _ = image.pixels.shape
    assert image.full_size == (width, height)
    assert min(height * width, min_pixels) <= rows * columns
    assert (image.pixels == values).all()


@pytest.mark.parametrize("shape", [(64, 64, 40), (31, 43, 200), (90, 120, 20)])
@pytest.mark.parametrize("layout", ["pages", "tifffile's default"])
def test_band_axis_is_inferred_from_the_shape(shape, layout):
    assert np.array_equal(
        read_capture(LAYOUTS[layout](create_counts(shape))).pixels, create_counts(shape)
    )


def test_large_stack_is_downsampled_by_averaging():
    pixels = create_counts((60, 80, 5), np.float32)
    downsampled = read_capture(pixels, 15 * 20).pixels
    assert downsampled == pytest.approx(pixels.reshape(15, 4, 20, 4, 5).mean(axis=(1, 3)), abs=1e-6)


@pytest.mark.parametrize("image_format", [name for name in COLOUR_ENCODERS if "16" not in name])
def test_camera_read_equals_decode_image_for_8_bit_photos(image_format):
    content = COLOUR_ENCODERS[image_format](create_test_image((300, 200)))
    image = read_capture(content, 2000)
    assert (image.bands, image.full_scale, image.wavelengths) == (RGB, 255, ())
    assert np.array_equal(image.pixels, decode_image(content, 2000).pixels)


@pytest.mark.integration
def test_reading_an_8_bit_photo_imports_no_scientific_library(tmp_path):
    for name in ("a.jpg", "a.png", "a.tif"):
        create_test_image().save(tmp_path / name)
    script = (
        "import sys; from leafscope.imaging.camera import Camera; c = Camera();"
        "assert len([c.read(photo) for photo in c.expand(sys.argv[1])]) == 3;"
        "print({'tifffile', 'imagecodecs', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b"set()"


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_single_band_image_is_rotated_upright(image_format, dtype, orientation):
    pixels = create_counts((20, 30), dtype)
    image = read_capture(
        encode_with_orientation(Image.fromarray(pixels), orientation, image_format)
    )
    assert (image.bands, image.full_scale) == (("grey",), np.iinfo(dtype).max)
    assert np.array_equal(image.pixels[..., 0], pixels)


def test_greyscale_photo_is_one_band_named_by_its_file_suffix(tmp_path):
    for name, band in (("leaf.jpg", "grey"), ("leaf_NIR.png", "nir")):
        create_test_image().convert("L").save(tmp_path / name)
        assert read_capture(tmp_path / name).bands == (band,)


def test_sixteen_bit_colour_keeps_its_depth():
    pixels = create_counts((20, 30, 3))
    for source in (pixels, encode_tiff(pixels, photometric="rgb"), imagecodecs.png_encode(pixels)):
        image = read_capture(source)
        assert (image.bands, image.full_scale) == (RGB, 65535)
        assert np.array_equal(image.pixels, pixels)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_nir_band_tagged_as_alpha_is_preserved(dtype):
    pixels = create_counts((40, 40, 4), dtype)
    pixels[3:, :, 3] = 0  # a small leaf on black is nearly all "transparent"
    tagged = [encode_tiff(pixels, photometric="rgb", extrasamples=[kind]) for kind in (0, 1, 2)]
    for source in (*tagged, imagecodecs.png_encode(pixels)):
        image = read_capture(source)
        assert image.bands == (*RGB, "band_4")
        assert np.array_equal(image.pixels, pixels)
    for source in tagged:
        assert np.array_equal(decode_image(source).pixels, decode_image(pixels[..., :3]).pixels)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_true_alpha_is_not_a_band_unless_the_user_names_it(dtype):
    pixels, white = create_counts((40, 40, 4), dtype), np.iinfo(dtype).max
    pixels[:20, :, 3], pixels[21:, :, 3] = white, 0
    for source in (pixels, encode_tiff(pixels, photometric="rgb"), imagecodecs.png_encode(pixels)):
        image = read_capture(source)
        assert image.bands == RGB
        assert np.array_equal(image.pixels[:20], pixels[:20, :, :3])
        assert (image.pixels[21:] == white).all()
        assert np.array_equal(Camera(bands=(*RGB, "nir")).read(source).pixels, pixels)


def test_band_descriptions_are_read_from_every_metadata_convention(tmp_path):
    pixels = create_counts((20, 30, 4))
    names, centres = FOUR_BANDS
    gdal = "".join(
        f'<Item name="wavelength" sample="{n}">{nm / 1000}</Item>' for n, nm in enumerate(centres)
    )
    conventions = [
        {"imagej": True, "metadata": {"Labels": [f"{nm:g} nm" for nm in centres]}},
        {"ome": True, "metadata": {"axes": "CYX", "Channel": {"EmissionWavelength": centres}}},
        {"extratags": [(42112, "s", 0, f"<GDALMetadata>{gdal}</GDALMetadata>", True)]},
        {
            "extratags": [
                (700, 1, None, create_xmp(BandName=[*"BGR", "IR"], CentralWavelength=centres), 1)
            ]
        },
    ]
    for options in conventions:
        image = read_capture(write_planes(tmp_path / "a.tif", pixels, **options))
        assert (image.bands, image.wavelengths) == (names, centres)
        assert np.array_equal(image.pixels, pixels)


def test_thumbnails_and_pyramid_levels_are_not_bands(tmp_path):
    pixels = create_counts((32, 48, 3))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(
            create_counts((8, 12, 3), np.uint8), photometric="rgb", subfiletype=1, metadata=None
        )
        for index in range(3):
            file.write(pixels[..., index], metadata=None)
            file.write(pixels[::2, ::2, index], subfiletype=1, metadata=None)
    assert np.array_equal(read_capture(tmp_path / "a.tif").pixels, pixels)


def test_colour_page_and_a_grey_page_are_four_bands(tmp_path):
    pixels = create_counts((32, 48, 4), np.uint8)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(pixels[..., :3], photometric="rgb")
        file.write(pixels[..., 3])
    assert np.array_equal(read_capture(tmp_path / "a.tif").pixels, pixels)


@pytest.mark.parametrize("labels", [["nir"], ["nir", "red", "green"], ["740nm", "uv", "850nm", ""]])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_write_tiff_round_trips(labels, dtype, tmp_path):
    image = create_image(create_counts((9, 7, len(labels)), dtype), labels, full_scale=200)
    write_tiff(tmp_path / "a.tif", image)
    actual = read_capture(tmp_path / "a.tif")
    assert (actual.bands, actual.wavelengths, actual.full_scale) == (
        image.bands,
        image.wavelengths,
        200,
    )
    assert np.array_equal(actual.pixels, image.pixels)


def test_full_scale_of_measured_bands_is_independent_of_the_values():
    dark_pixels = create_counts((20, 20, 5)) // 300
    assert read_capture(dark_pixels).full_scale == 65535
    assert Camera(full_scale=4095).read(dark_pixels).full_scale == 4095
    with pytest.raises(ImageError, match="--full-scale"):
        read_capture(dark_pixels.astype(np.float32))
    assert (
        Camera(full_scale=255).read(dark_pixels.astype(np.float32)).pixels.max()
        == dark_pixels.max()
    )


def test_no_data_becomes_zero():
    pixels = create_counts((20, 20, 5), np.float32)
    pixels[0, :3] = np.array([np.nan, np.inf, -9999])[:, None]
    image = read_capture(LAYOUTS["planar"](pixels, extratags=[(42113, "s", 0, "-9999", True)]))
    assert not image.pixels[0, :3].any() and image.pixels[0, 3:].all()


def test_decode_image_selects_rgb_bands_or_lists_the_bands_found(tmp_path):
    pixels, _ = create_scene()
    labels = {"Labels": [f"{nm:g} nm" for nm in FOUR_BANDS[1]]}
    image = decode_image(write_planes(tmp_path / "a.tif", pixels, imagej=True, metadata=labels))
    red, green, blue = image.pixels[110, 140]
    assert image.pixels.dtype == np.uint8 and green > red > blue > 50
    with pytest.raises(ImageError, match=r"expected 3 bands \(red, green, blue\), found 4 bands"):
        decode_image(write_planes(tmp_path / "a.tif", pixels))


def test_decode_image_rejects_integers_of_unknown_scale():
    with pytest.raises(ImageError, match="found int32"):
        decode_image(encode_image(create_test_image().convert("I"), "TIFF"))


def test_limits_are_checked_before_decoding(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", shape=(6, 10000, 10000), dtype="uint8", **GREYSCALE_OPTIONS
    )
    with pytest.raises(ImageError, match="600 million values, over the limit of 500 million"):
        read_capture(tmp_path / "a.tif")
    with pytest.raises(ImageError, match="2001 bands is over the limit"):
        read_capture(np.zeros((2, 2, 2001), np.uint8))


def test_time_series_of_stacks_is_rejected():
    content = encode_tiff(create_counts((2, 4, 20, 20)), imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(ImageError, match="expected one image"):
        read_capture(content)


@pytest.mark.parametrize("layout", sorted(LAYOUTS))
@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("fraction", [0.002, 0.3, 0.5, 0.7])
def test_truncated_stack_is_rejected(layout, compression, fraction):
    content = LAYOUTS[layout](create_counts((40, 50, 5)), compression=compression)
    with pytest.raises(ImageError, match="damaged|truncated"):
        read_capture(content[: int(fraction * len(content))])


@given(st.sampled_from(sorted(LAYOUTS)), st.integers(4, 260), st.binary(min_size=1, max_size=2))
def test_corrupted_stack_is_read_or_raises_image_error(layout, index, replacement):
    content = LAYOUTS[layout](create_counts((20, 20, 5)), compression="zlib")
    try:
        image = read_capture(content[:index] + replacement + content[index + len(replacement) :])
        assert image.pixels.shape[2] == len(image.bands)
    except ImageError as error:
        assert str(error)


def test_rgb_channels_can_be_renamed():
    image = Camera(bands=("nir", "green", "blue")).read(encode_image(create_test_image(), "PNG"))
    assert image.bands == ("nir", "green", "blue")
    assert np.array_equal(image.pixels, create_test_image())
