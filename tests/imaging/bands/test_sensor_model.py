"""Checks each manufacturer's formula against values that the comments derive."""

import io

import numpy as np
import pytest
from imaging.capture_factory import create_xmp
from PIL import Image, TiffImagePlugin

from leafscope.core.errors import ImageError
from leafscope.imaging.camera import Camera
from leafscope.imaging.formats import tiff_tags

DJI = {
    "BandName": "Red",
    "BlackLevel": 3200,
    "SensorGain": 2.5,
    "SensorGainAdjustment": 0.5,
    "ExposureTime": 2000,
    "CalibratedOpticalCenterX": 10,
    "CalibratedOpticalCenterY": 20,
    "VignettingCenter": (35, 30),
    "VignettingData": "1e-3, 1e-4, 0, 0, 0, 0",
}
MICASENSE = {"BandName": "Red", "RadiometricCalibration": (2e-4, 0, 0)}


def encode_band(count, properties, exposure=(1, 1000), iso_speed=100, **tags):
    """Encode an 80 x 100 band filled with `count`; `tags` are TIFF tags by name."""
    codes = {"make": 271, "model": 272, "orientation": 274, "black_level": 50714}
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    directory[700] = create_xmp(**properties)
    if exposure:
        directory[34665] = {33434: TiffImagePlugin.IFDRational(*exposure), 34867: iso_speed}
    for name, value in tags.items():
        directory[codes[name]] = value
    buffer = io.BytesIO()
    Image.fromarray(np.full((100, 80), count, np.uint16)).save(buffer, "TIFF", tiffinfo=directory)
    return buffer.getvalue()


def read_band(content, **settings):
    return Camera(**settings).read(content).pixels[..., 0]


@pytest.mark.parametrize("exposure", [(1, 490), None])
def test_dji_vignetting_multiplies_after_black_level_gain_and_exposure(exposure):
    band = read_band(encode_band(19584, DJI, exposure, make="DJI"))
    # (19584 - 3200) / 65536 / (2.5 * 0.002) * 0.5 = 25; at r = 50, times 1 + 0.05 + 0.25.
    assert (band[20, 10], band[60, 40]) == pytest.approx((25, 32.5))


def test_dji_tags_of_the_camera_schema_are_the_fallback():
    properties = {"BlackCurrent": 3200, "VignettingCenter": (10, 20)}
    properties["VignettingPolynomial"] = (1e-3, 1e-4)
    band = read_band(encode_band(19584, properties, (1, 500), 500, make="DJI"))
    assert (band[20, 10], band[60, 40]) == pytest.approx((25, 32.5))


def test_p4_multispectral_black_level_is_read_from_exif():
    properties = {name: value for name, value in DJI.items() if name != "BlackLevel"}
    band = read_band(encode_band(20480, properties, make="DJI", black_level=4096))
    assert band[20, 10] == pytest.approx(25)


def test_dji_panel_calibrates_a_capture_with_another_gain(tmp_path):
    (tmp_path / "panel.tif").write_bytes(encode_band(19584, DJI, make="DJI"))
    capture = encode_band(19584, DJI | {"SensorGain": 5}, make="DJI")
    settings = {"panel": tmp_path / "panel.tif", "panel_box": (9, 19, 12, 22)}
    band = read_band(capture, panel_reflectance=(0.6,), **settings)
    assert (band[20, 10], band[60, 40]) == pytest.approx((0.3, 0.39), rel=0.002)


def test_micasense_radial_vignetting_divides():
    properties = MICASENSE | {"VignettingCenter": (10, 20), "VignettingPolynomial": (0, -8e-5)}
    band = read_band(encode_band(21184, properties, black_level=4800))
    # (21184 - 4800) / 65536 / 0.001 * 2e-4 = 0.05; at r = 50, over 1 - 0.2.
    assert (band[20, 10], band[60, 40]) == pytest.approx((0.05, 0.0625))


def test_xmp_packet_is_parsed_once(monkeypatch):
    texts, parse_xml = [], tiff_tags.fromstring
    monkeypatch.setattr(tiff_tags, "fromstring", lambda text: texts.append(text) or parse_xml(text))
    read_band(encode_band(16384, MICASENSE | {"CaptureId": "not in the cache"}))
    assert sum("CaptureId" in text for text in texts) == 1


POLYNOMIAL_2D = {
    "VignettingPolynomial2DName": ["0,0,1,0,0,2,1,1"],
    "VignettingPolynomial2D": ["0.5,0.4,0.8,-0.8"],
}


def test_micasense_2d_vignetting_divides_in_the_stored_frame():
    content = encode_band(16384, MICASENSE | POLYNOMIAL_2D)
    band = read_band(content)
    # At x = 20 / 80 and y = 50 / 100 the polynomial is 0.5 + 0.1 + 0.2 - 0.1.
    assert (band[0, 0], band[50, 20]) == pytest.approx((0.05 / 0.5, 0.05 / 0.7))
    rotated = read_band(encode_band(16384, MICASENSE | POLYNOMIAL_2D, orientation=6))
    assert np.array_equal(rotated, np.rot90(band, -1))
    with pytest.raises(ImageError, match="1 coefficients.*8 exponents"):
        read_band(encode_band(1, MICASENSE | POLYNOMIAL_2D | {"VignettingPolynomial2D": 1}))


@pytest.mark.parametrize(
    ("model", "exposure", "seconds"),
    [
        ("RedEdge", (1, 6329), 0.000274),
        ("Altum", (1, 6329), 1 / 6329),
        ("RedEdge", (1, 6000), 1 / 6000),
    ],
)
def test_misreported_rededge_exposure_is_corrected(model, exposure, seconds):
    band = read_band(encode_band(16384, MICASENSE, exposure, model=model))
    assert band[0, 0] == pytest.approx(0.25 * 2e-4 / seconds)


def test_sequoia_sensor_model_applies_in_calibration(tmp_path):
    properties = {"SensorModel": "2000,4000,100"}
    (tmp_path / "white.tif").write_bytes(encode_band(34000, properties, (1, 1000)))
    band = read_band(encode_band(14000, properties, (1, 500)), white=tmp_path / "white.tif")
    # (14000 - 4000) / (2000 * 0.002 * 100 + 100) over (34000 - 4000) / (200 + 100)
    assert band[0, 0] == pytest.approx(0.2)


def test_revision_1_keeps_the_values_that_a_model_was_fitted_on():
    assert (read_band(encode_band(19584, DJI, make="DJI"), revision=1) == 19584).all()
    band = read_band(encode_band(16384, MICASENSE | POLYNOMIAL_2D, (1, 6329)), revision=1)
    assert band == pytest.approx(0.25 * 2e-4 * 6329)
