import numpy as np
import pytest
import tifffile
from imaging.capture_factory import (
    create_counts,
    create_scene,
    write_band_files,
    write_cube,
    write_micasense,
    write_planes,
)
from imaging.image_factory import create_test_image

from leafscope.core.errors import ImageError
from leafscope.datasets import read_dataset
from leafscope.imaging.camera import Camera
from leafscope.imaging.discovery import find_photos
from leafscope.imaging.sources import expand_sources

SEQUOIA = {"GRE": "green", "RED": "red", "REG": "red_edge", "NIR": "nir"}


@pytest.mark.parametrize(
    ("pattern", "bands"),
    [
        ("IMG_0007_{}.tif", dict(enumerate(("blue", "green", "red", "nir", "red_edge"), 1))),
        ("IMG_170616_142717_0000_{}.TIF", SEQUOIA),
        ("leaf 1_{}.png", {"Red": "red", "red_edge": "red_edge", "NIR": "nir"}),
    ],
)
def test_any_band_file_reads_the_whole_capture_which_is_listed_once(pattern, bands, tmp_path):
    pixels = create_counts((20, 30, len(bands)))
    files = write_band_files(tmp_path, pattern, bands, pixels)
    for file in files:
        image = Camera(align=False).read(file)
        assert image.bands == tuple(bands.values())
        assert np.array_equal(image.pixels, pixels)
    assert list(find_photos(tmp_path)) == [min(files)]
    assert list(expand_sources(map(str, files))) == [str(files[0])]
    assert list(expand_sources([files[1], files[1]])) == [files[1], files[1]]


def test_multi_band_files_with_band_suffixes_are_not_grouped(tmp_path):
    for name in ("IMG_0001_1.tif", "IMG_0001_2.tif", "apple_red.png", "apple_green.png"):
        create_test_image().save(tmp_path / name)
    for number in (1, 2):
        write_planes(tmp_path / f"IMG_0002_{number}.tif", create_counts((20, 30, 5)))
    files = sorted(tmp_path.iterdir())
    assert list(find_photos(tmp_path)) == list(expand_sources(files)) == files
    assert [len(Camera().read(file).bands) for file in files] == [3, 3, 5, 5, 3, 3]


def test_error_names_the_invalid_band_file(tmp_path):
    red, nir = write_band_files(tmp_path, "a_{}.tif", ("red", "nir"), create_counts((20, 30, 2)))
    tifffile.imwrite(nir, create_counts((10, 30)))
    with pytest.raises(ImageError, match="a_nir.tif is 30x10"):
        Camera().read(red)
    nir.write_bytes(b"")
    with pytest.raises(ImageError, match="a_nir.tif: the file is empty"):
        Camera().read(red)


def test_band_order_in_file_names_takes_precedence(tmp_path):
    pixels = create_counts((20, 30, 2))
    camera = Camera(bands=("nir", "red"), wavelengths=(740, 685), align=False)
    image = camera.read(write_band_files(tmp_path, "a_{}.tif", ("red", "nir"), pixels)[0])
    assert (image.bands, image.wavelengths) == (("red", "nir"), (685, 740))
    assert np.array_equal(image.pixels, pixels)


def test_class_directories_list_every_capture_format(tmp_path):
    pixels, _ = create_scene()
    write_micasense(tmp_path / "healthy", 0, pixels)
    (tmp_path / "sick").mkdir()
    write_planes(tmp_path / "sick/stack.tif", pixels)
    write_cube(tmp_path / "sick/cube.hdr", pixels)
    (tmp_path / "sick/cut.tif").write_bytes((tmp_path / "sick/stack.tif").read_bytes()[:9000])
    dataset = read_dataset(tmp_path)
    assert [(s.path.name, s.size, s.label) for s in dataset.split("all")] == [
        ("IMG_0000_1.tif", (240, 180), "healthy"),
        ("cube.hdr", (240, 180), "sick"),
        ("stack.tif", (240, 180), "sick"),
    ]
    assert "cut.tif" in dataset.notes[0]
    colour = read_dataset(tmp_path, colour_only=True)
    assert len(colour.split("all")) == 1
    assert "found 4 bands" in colour.notes[0]
