import json

import numpy as np
import pytest
from imaging.capture_factory import FOUR_BANDS, create_scene, write_planes
from imaging.image_factory import create_test_image
from PIL import Image

from leafscope.imaging.camera import Camera
from leafscope.imaging.decoder import decode_image

BANDS = "blue:430,green:530,red:685,nir:740"


def test_stack_is_calibrated_and_exported(run_cli, tmp_path):
    expected, leaf = create_scene(targets=True)
    stack = write_planes(tmp_path / "a.tif", (expected * 30000 + 500).astype(np.uint16))
    create_test_image().save(tmp_path / "b.jpg")
    options = ("--bands", BANDS, "--targets", "default", "--index", "ndvi", "--json")
    exit_code, stdout, _ = run_cli(
        "bands", stack, tmp_path / "b.jpg", *options, "--out", tmp_path / "out"
    )
    valid, invalid = map(json.loads, stdout.splitlines())
    assert (
        exit_code == 1
        and "expected 4 bands" in invalid["error"]
        and "found 3 bands" in invalid["error"]
    )
    assert valid["indices"]["ndvi"] == pytest.approx(0.82, abs=0.01)
    stack_path, ndvi, sheet, mask = valid["files"]
    image = Camera().read(stack_path)
    assert (image.bands, image.wavelengths, image.full_scale) == (*FOUR_BANDS, 1)
    assert np.abs(image.pixels - expected).max() < 0.005
    assert Camera().read(ndvi).bands == ("ndvi",)
    assert np.mean((np.asarray(Image.open(mask)) > 0) == leaf) > 0.99
    assert Image.open(sheet).width > 1000
    assert list(map(str, Camera().expand(tmp_path / "out"))) == [stack_path]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--bands", "red:far"), "'far' is not a number"),
        (("--target-box", "1,2,3"), "x0,y0,x1,y1"),
        (("--index", "nvdi"), "no index 'nvdi'"),
        (("--white", "nowhere.tif"), "nowhere.tif: no such file"),
        (("--panel-reflectance", "0.5"), "needs --panel"),
    ],
)
def test_invalid_option_is_reported(options, message, run_cli, tmp_path):
    exit_code, stdout, stderr = run_cli(
        "bands", write_planes(tmp_path / "a.tif", create_scene()[0]), *options
    )
    assert (exit_code, stdout) == (2, "") and message in stderr


@pytest.mark.integration
def test_diagnosis_model_reports_missing_rgb_bands(run_cli, tmp_path):
    (tmp_path / "healthy").mkdir()
    write_planes(tmp_path / "healthy/a.tif", create_scene()[0])
    exit_code, _, stderr = run_cli("evaluate", tmp_path, "--unknown-classes")
    assert exit_code == 2 and "a.tif: expected 3 bands (red, green, blue), found 4 bands" in stderr


@pytest.mark.integration
def test_real_panel_capture_is_aligned_and_calibrated(data):
    panel_path = data / "multispectral/micasense/IMG_0000_1.tif"
    reflectances = (0.67, 0.69, 0.68, 0.61, 0.67)
    image = Camera(panel=panel_path, panel_reflectance=reflectances).read(panel_path)
    assert image.bands == ("blue", "green", "red", "nir", "red_edge")
    assert np.median(image.pixels[460:640, 600:790], (0, 1)) == pytest.approx(
        reflectances, abs=0.01
    )

    def compute_min_correlation(image):
        """Correlate the bands on the QR code, whose modules are about 5 pixels wide."""
        return np.corrcoef(image.pixels[490:610, 425:545].reshape(-1, 5).T).min()

    assert compute_min_correlation(image) > 0.95
    assert compute_min_correlation(Camera(align=False).read(panel_path)) < 0.3


@pytest.mark.integration
def test_real_captures_are_listed(data, run_cli):
    exit_code, stdout, _ = run_cli("bands", data / "multispectral")
    assert exit_code == 0
    assert "580 bands (367nm to 1048nm)" in stdout and "nir 840 nm, red_edge 717 nm" in stdout
    assert stdout.count("Leaf: ") == 1  # the maize kernel, and not the panel
    red, _, blue = decode_image(next(data.glob("multispectral/envi/*.hdr"))).pixels[15, 21]
    assert red > blue
