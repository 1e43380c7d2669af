import io
import struct
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from imaging.image_factory import create_test_image, encode_image, encode_tiff
from PIL import Image

from leafscope import severity
from leafscope.core.errors import ImageError
from leafscope.core.files import build_output_name
from leafscope.imaging.camera import Camera
from leafscope.imaging.decoder import decode_image, read_header
from leafscope.imaging.formats import pillow_reader, reader
from leafscope.imaging.formats.captures import hash_capture, list_capture_files
from leafscope.imaging.sources import ExpandedSources, check_single_page, expand_sources

PAGES = [create_test_image((240, 200), seed) for seed in range(3)]
MIXED_SIZES = [PAGES[0], PAGES[1].resize((120, 100)), PAGES[2].resize((300, 210))]
GREY_PAGES = [page.convert("L") for page in PAGES]
THUMBNAIL = PAGES[0].resize((48, 40))


def encode_frames(pages, image_format, **options):
    first, *others = (page.copy() for page in pages)  # Pillow leaves encoder options on them.
    return encode_image(first, image_format, save_all=True, append_images=others, **options)


def encode_heif(pages, **options):
    container, buffer = pillow_heif.from_pillow(pages[0]), io.BytesIO()
    for page in pages[1:]:
        container.add_from_pillow(page)
    container.save(buffer, quality=90, **options)
    return buffer.getvalue()


def encode_directories(*directories):
    """Encode a TIFF from pairs of an image and its options for tifffile."""
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as file:
        for pil_image, options in directories:
            file.write(np.asarray(pil_image), metadata=None, **options)
    return buffer.getvalue()


def assert_image_matches(image, expected):
    assert image.full_size == expected.size
    pixels = image.pixels * (255 / image.full_scale)
    assert np.abs(pixels - np.asarray(expected.convert("RGB"))).mean() < 5


REDUCED = {"subfiletype": 1}
MULTI_PAGE_FILES = {
    "colour scan": (PAGES, lambda p: encode_frames(p, "TIFF", compression="tiff_lzw")),
    "grey scan": (GREY_PAGES, lambda p: encode_frames(p, "TIFF", dpi=(150, 150))),
    "bilevel scan": ([p.convert("1") for p in PAGES], lambda p: encode_frames(p, "TIFF")),
    "palette scan": ([p.quantize() for p in PAGES], lambda p: encode_frames(p, "TIFF")),
    "colour and grey": ([PAGES[0], *GREY_PAGES[1:]], lambda p: encode_frames(p, "TIFF")),
    "mixed sizes": (MIXED_SIZES, lambda p: encode_frames(p, "TIFF")),
    "grey mixed sizes": ([p.convert("L") for p in MIXED_SIZES], lambda p: encode_frames(p, "TIFF")),
    "12-bit": (PAGES, lambda p: encode_tiff(np.stack(p).astype(np.uint16) * 16, photometric="rgb")),
    "bigtiff": (PAGES, lambda p: encode_tiff(np.stack(p), bigtiff=True, photometric="rgb")),
    "thumbnail first": (
        PAGES,
        lambda p: encode_directories((THUMBNAIL, REDUCED), *((page, {}) for page in p)),
    ),
    "gif": (PAGES, lambda p: encode_frames(p, "GIF")),
    "apng": (PAGES, lambda p: encode_frames(p, "PNG")),
    "webp": (PAGES, lambda p: encode_frames(p, "WEBP", quality=95)),
    "avif": (PAGES, lambda p: encode_frames(p, "AVIF", quality=90, speed=10)),
    "heif": (MIXED_SIZES, lambda p: encode_heif(p, primary_index=1)),
    "mpo": (PAGES, lambda p: encode_frames(p, "MPO", quality=95)),
}


@pytest.mark.parametrize("kind", MULTI_PAGE_FILES)
def test_each_page_is_a_photo_and_the_whole_file_is_rejected(kind, tmp_path):
    pages, encode = MULTI_PAGE_FILES[kind]
    path = tmp_path / "scan.tif"
    path.write_bytes(content := encode(pages))
    sources = list(Camera().expand(str(path)))
    assert (
        sources
        == [f"{path}#page={number}" for number in (1, 2, 3)]
        == list(expand_sources(sources))
    )
    assert list(expand_sources(tmp_path)) == list(map(Path, sources))
    for source, expected in zip(sources, pages, strict=True):
        assert_image_matches(decode_image(source), expected)
        assert_image_matches(Camera().read(source), expected)
    for read in (decode_image, Camera().read, read_header):
        for whole_file in (path, content, Image.open(path)):
            with pytest.raises(ImageError, match="3 pages"):
                read(whole_file)
    with pytest.raises(ImageError, match="3 pages"):
        check_single_page(path, sources[0])
    for number in (0, 4):
        with pytest.raises(ImageError, match="out of range: the page count is 3"):
            decode_image(f"{path}#page={number}")


def test_pages_have_their_own_output_names_hashes_and_resolution(tmp_path):
    path = tmp_path / "scan.tif"
    path.write_bytes(encode_directories(*((PAGES[0], {"resolution": (d, d)}) for d in (150, 300))))
    first, second = expand_sources(path)
    assert build_output_name(first, ".jpg") != build_output_name(second, ".jpg")
    assert hash_capture(first) != hash_capture(second)
    assert list_capture_files(second) == [path]
    with pillow_reader.open_image(second) as pil_image:
        assert pil_image.info["dpi"] == (300, 300)


def test_existing_file_is_never_parsed_as_a_page_name(tmp_path):
    PAGES[1].save(tmp_path / "a.png#page=2", "PNG")
    assert_image_matches(decode_image(tmp_path / "a.png#page=2"), PAGES[1])


def test_grey_pages_are_bands_unless_they_are_a_scan(tmp_path):
    path = tmp_path / "stack.tif"
    path.write_bytes(encode_frames(GREY_PAGES, "TIFF"))
    assert list(expand_sources(path)) == [path]
    assert np.array_equal(Camera().read(path).pixels, np.dstack(GREY_PAGES))
    with pytest.raises(ImageError, match="3 pages"):
        decode_image(path)
    assert_image_matches(decode_image(f"{path}#page=2"), GREY_PAGES[1])
    path.write_bytes(encode_frames(GREY_PAGES, "TIFF", dpi=(300, 300)))
    for camera in (Camera(bands=("green", "red", "nir")), Camera(revision=1)):
        assert list(camera.expand(path)) == [path]
        assert np.array_equal(camera.read(path).pixels, np.dstack(GREY_PAGES))


def test_unnamed_pages_are_rejected_without_merge_pages():
    content = encode_frames(GREY_PAGES, "TIFF")
    with pytest.raises(ImageError, match="3 pages could be separate images"):
        Camera().read(content, merge_pages=False)
    image = Camera(bands=("green", "red", "nir")).read(content, merge_pages=False)
    assert np.array_equal(image.pixels, np.dstack(GREY_PAGES))


def test_pages_of_expanded_sources_are_not_counted_again(tmp_path, monkeypatch):
    (tmp_path / "scan.tif").write_bytes(encode_frames(PAGES, "TIFF"))
    PAGES[0].save(tmp_path / "photo.jpg")
    sources = ExpandedSources(Camera().expand(tmp_path))
    assert len(sources) == 4
    monkeypatch.setattr(reader, "count_pages", lambda *_: pytest.fail("pages were counted again"))
    assert list(Camera().expand(sources)) == sources


def encode_phone_jpeg(auxiliary_image):
    exif = Image.Exif()
    exif[271] = "Apple"
    return encode_frames([PAGES[0], auxiliary_image], "MPO", exif=exif, quality=95)


HALF_SIZE = PAGES[0].resize((120, 100))
SINGLE_PHOTO_FILES = {
    "thumbnail first": lambda: encode_directories((THUMBNAIL, REDUCED), (PAGES[0], {})),
    "unflagged thumbnail first": lambda: encode_frames([THUMBNAIL, PAGES[0]], "TIFF"),
    "pyramid": lambda: encode_directories((PAGES[0], {}), (HALF_SIZE, REDUCED)),
    "unflagged pyramid": lambda: encode_frames([PAGES[0], HALF_SIZE, THUMBNAIL], "TIFF"),
    "subifd pyramid": lambda: encode_directories((PAGES[0], {"subifds": 1}), (HALF_SIZE, REDUCED)),
    "gain map": lambda: encode_frames([PAGES[0], HALF_SIZE.convert("L")], "MPO", quality=95),
    "preview": lambda: encode_frames([PAGES[0], HALF_SIZE], "MPO", quality=95),
    "full-size depth map": lambda: encode_phone_jpeg(PAGES[1]),
    "heif thumbnail": lambda: encode_heif(PAGES[:1], thumbnails=[64]),
}


@pytest.mark.parametrize("kind", SINGLE_PHOTO_FILES)
def test_previews_and_auxiliary_images_are_not_pages(kind, tmp_path):
    path = tmp_path / "photo"
    path.write_bytes(content := SINGLE_PHOTO_FILES[kind]())
    assert list(expand_sources(path)) == [path]
    for source in (path, content):
        assert_image_matches(decode_image(source), PAGES[0])
        assert_image_matches(Camera().read(source), PAGES[0])
    if "thumbnail first" in kind:
        with pytest.raises(ImageError, match="thumbnail"):
            decode_image(Image.open(path))
    else:
        pil_image = Image.open(path)
        for _ in range(2):  # before and after its pixels are loaded
            assert_image_matches(decode_image(pil_image), PAGES[0])


def test_frame_selected_by_the_caller_is_decoded():
    pil_image = Image.open(io.BytesIO(encode_frames(PAGES, "TIFF")))
    assert_image_matches(decode_image(pil_image.copy()), PAGES[0])
    pil_image.seek(2)
    assert_image_matches(decode_image(pil_image), PAGES[2])


def encode_cr2():
    content = encode_image(PAGES[0], "TIFF")
    return content[:8] + b"CR\x02\0" + content[12:]


MOSAIC = np.ones((200, 240), np.uint16)
DNG_TAGS = {"extratags": [(50706, "B", 4, (1, 4, 0, 0), True)]}
RAW_FILES = {
    "dng": lambda: encode_directories(
        (THUMBNAIL, REDUCED | DNG_TAGS | {"subifds": 1}), (MOSAIC, {"photometric": "cfa"})
    ),
    "full-size preview": lambda: encode_directories(
        (PAGES[0], {"subifds": 1}), (MOSAIC, {"photometric": "cfa"})
    ),
    "larger subifd": lambda: encode_directories((THUMBNAIL, {"subifds": 1}), (MOSAIC, {})),
    "mosaic only": lambda: encode_directories((MOSAIC, {"photometric": "cfa"})),
    "cr2": encode_cr2,
}


@pytest.mark.parametrize("kind", RAW_FILES)
def test_camera_raw_file_is_rejected(kind):
    for read in (decode_image, Camera().read):
        with pytest.raises(ImageError, match="camera raw file"):
            read(RAW_FILES[kind]())


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("options", [{}, {"rowsperstrip": 20, "compression": "zlib"}])
@pytest.mark.parametrize("declared_height", [100, 400])
def test_tiff_with_more_or_less_data_than_declared_is_rejected(dtype, options, declared_height):
    content = bytearray(encode_tiff(np.asarray(PAGES[0], dtype), metadata=None, **options))
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        offset = file.pages.first.tags["ImageLength"].valueoffset
    struct.pack_into("<I", content, offset, declared_height)
    with pytest.raises(ImageError, match=f"240 x {declared_height} pixels need"):
        decode_image(content)


def test_band_stack_is_not_opened_as_its_first_band():
    with (
        pytest.raises(ImageError, match="3 pages"),
        pillow_reader.open_image(encode_frames(GREY_PAGES, "TIFF")),
    ):
        pytest.fail("the stack was opened")


@pytest.mark.parametrize("image_format", ["GIF", "TIFF", "PNG", "WEBP", "AVIF", "HEIF", "MPO"])
def test_loaded_pil_image_is_read_after_its_file_is_closed(image_format, tmp_path):
    (tmp_path / "photo").write_bytes(encode_image(PAGES[0], image_format))
    with Image.open(tmp_path / "photo") as pil_image:
        pil_image.load()
    assert_image_matches(decode_image(pil_image), PAGES[0])


@pytest.mark.integration
def test_severity_does_not_average_unnamed_grey_pages(tmp_path):
    path = tmp_path / "scan.tif"
    path.write_bytes(encode_frames(GREY_PAGES, "TIFF"))
    result, page_result = severity.measure([path, f"{path}#page=2"])
    assert result.status == "error" and "3 pages" in result.error
    assert page_result.error is None
    assert severity.measure(path, camera=Camera(bands=("green", "red", "nir"))).error is None
