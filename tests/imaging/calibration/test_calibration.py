from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from imaging.capture_factory import (
    FOUR_BANDS,
    TARGET_BOXES,
    create_scene,
    write_cube,
    write_micasense,
    write_planes,
)
from imaging.image_factory import encode_image
from PIL import Image

from leafscope.core.errors import ImageError, UsageError
from leafscope.imaging import camera as camera_module
from leafscope.imaging.camera import DEFAULT_TARGETS, Camera

BOXES = tuple((x0 + 5, y0 + 5, x1 - 5, y1 - 5) for x0, y0, x1, y1 in TARGET_BOXES.values())


def simulate_counts(reflectance, illumination=1.0):
    values = reflectance * np.array([20000, 50000, 40000, 30000]) * illumination + [
        900,
        700,
        800,
        1500,
    ]
    return values.clip(0, 65535).astype(np.uint16)


def create_panel_scene():
    pixels = create_scene()[0] * 0.3
    pixels[40:100, 15:75] = 0.6
    return pixels


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "camera",
    [
        Camera(targets=DEFAULT_TARGETS),
        Camera(targets=(0.99, 0.02, 0.5)),
        Camera(target_boxes=BOXES),
    ],
)
def test_targets_recover_reflectance_at_any_illumination(camera, seed):
    expected, _ = create_scene(seed, targets=True)
    for bands in (slice(None), slice(3, 4)):
        image = camera.read(simulate_counts(expected, 0.3 + 0.25 * seed)[..., bands])
        assert image.full_scale == 1
        assert np.abs(image.pixels - expected[..., bands]).max() < 0.005


def test_target_calibration_inverts_the_srgb_curve():
    expected = create_scene(targets=True)[0][..., :3]
    encoded = 255 * (1.055 * (0.8 * expected) ** (1 / 2.4) - 0.055)
    photo = encode_image(Image.fromarray(encoded.round().astype(np.uint8)), "PNG")
    assert np.abs(Camera(target_boxes=BOXES).read(photo).pixels - expected).max() < 0.01


@pytest.mark.parametrize(
    ("camera", "targets", "illumination", "message"),
    [
        (Camera(targets=DEFAULT_TARGETS), False, 1, "found no 3 uniform regions"),
        (Camera(target_boxes=BOXES[::-1]), True, 1, "check the boxes and their order"),
        (Camera(targets=(0.1, 0.9), target_boxes=BOXES[:0:-1]), True, 1, "their order"),
        (Camera(target_boxes=BOXES), True, 1.5, "overexposed in band_2"),
        (Camera(targets=(0.5,), target_boxes=((0, 0, 999, 9),)), True, 1, "outside the 240 x 180"),
    ],
)
def test_invalid_targets_are_rejected(camera, targets, illumination, message):
    with pytest.raises(ImageError, match=message):
        camera.read(simulate_counts(create_scene(targets=targets)[0], illumination))


@pytest.mark.parametrize("box", [None, (25, 50, 65, 90)])
def test_panel_calibrates_a_capture_with_another_exposure(box, tmp_path):
    expected, _ = create_scene(1)
    panel = write_micasense(tmp_path, 0, create_panel_scene())
    capture = write_micasense(tmp_path, 1, expected, milliseconds=2, iso=200)
    camera = Camera(panel=panel, panel_box=box, panel_reflectance=(0.6,))
    assert np.abs(camera.read(capture).pixels[..., :4] - expected).max() < 0.002
    assert list(camera.expand(sorted(tmp_path.iterdir()))) == [capture]


def test_micasense_radiance_is_independent_of_exposure(tmp_path):
    short, long = (
        Camera().read(write_micasense(tmp_path, n, create_scene()[0], milliseconds=n))
        for n in (1, 3)
    )
    assert short.wavelengths == (475, 560, 668, 840, 717)
    assert short.full_scale == long.full_scale
    assert np.abs(short.pixels - long.pixels).max() < 1e-5


def test_panel_reflectance_accepts_band_names(tmp_path):
    panel = write_micasense(tmp_path, 0, create_panel_scene())
    reflectances = {"Red edge": 0.5, "NIR": 0.4, "red": 0.3, "green": 0.2, "blue": 0.1}
    image = Camera(panel=panel, panel_reflectance=reflectances).read(panel)
    assert image.pixels[70, 45] == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5], abs=0.001)


@pytest.mark.parametrize(
    ("settings", "milliseconds", "message"),
    [
        ({}, 1, "one for each of 5 bands"),
        ({"panel_reflectance": {"nir": 0.5}}, 1, "one for each of 5 bands"),
        ({"panel_reflectance": (0.6,), "panel_box": (0, 20, 90, 120)}, 1, "not a uniform panel"),
        ({"panel_reflectance": (0.6,)}, 9, "overexposed"),
    ],
)
def test_invalid_panel_raises_usage_error(settings, milliseconds, message, tmp_path):
    panel = write_micasense(tmp_path, 0, create_panel_scene(), milliseconds)
    with pytest.raises(UsageError, match=f"IMG_0000_1.tif.*{message}"):
        Camera(panel=panel, **settings).read(panel)


def test_capture_with_other_bands_or_units_than_the_panel_is_rejected(tmp_path):
    camera = Camera(
        panel=write_micasense(tmp_path, 0, create_panel_scene()), panel_reflectance=(0.6,)
    )
    with pytest.raises(ImageError, match="other bands"):
        camera.read(simulate_counts(create_scene()[0]))
    with pytest.raises(ImageError, match="but the reference radiance"):
        camera.read(np.ones((9, 9, 5), np.uint16))


@pytest.mark.parametrize("line_count", [180, 7])
def test_flat_field_corrects_non_uniform_illumination(line_count, tmp_path):
    expected, _ = create_scene()
    illumination = np.linspace(0.4, 1, 240)[:, None]
    if line_count == 180:
        illumination = illumination * np.linspace(1, 0.6, 180)[:, None, None]
    white = write_cube(
        tmp_path / "w.hdr", simulate_counts(np.full((line_count, 240, 4), 0.95), illumination)
    )
    dark = write_cube(tmp_path / "d.hdr", simulate_counts(np.zeros((3, 240, 4))))
    camera = Camera(white=white, dark=dark, white_reflectance=0.95)
    cube = write_cube(
        tmp_path / "a.hdr", simulate_counts(expected, illumination), wavelength=FOUR_BANDS[1]
    )
    image = camera.read(cube)
    assert (image.bands, image.full_scale) == (FOUR_BANDS[0], 1)
    assert np.abs(image.pixels - expected).max() < 0.001
    assert camera.read(cube, 60 * 45).pixels.mean() == pytest.approx(expected.mean(), abs=0.001)
    with pytest.raises(ImageError, match="100 pixels wide, but the white reference is 240"):
        camera.read(simulate_counts(expected)[:, :100])
    with pytest.raises(UsageError, match="not brighter"):
        Camera(white=dark, dark=white).read(cube)


def test_dead_detector_gives_no_data(tmp_path):
    frame = np.full((20, 20, 5), 9000, np.uint16)
    frame[3, 4] = 0
    image = Camera(white=write_planes(tmp_path / "w.tif", frame)).read(frame // 2 + 1)
    assert not image.pixels[3, 4].any() and image.pixels.max() < 0.51


def test_reference_is_read_once_across_threads(tmp_path, monkeypatch):
    white = write_planes(tmp_path / "w.tif", np.full((20, 20, 5), 9000, np.uint16))
    reads, read_bands = [], camera_module.read_bands
    monkeypatch.setattr(
        camera_module,
        "read_bands",
        lambda *arguments: reads.append(arguments[0]) or read_bands(*arguments),
    )
    captures = [np.full((20, 20, 5), 900 * n, np.uint16) for n in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        means = [image.pixels.mean() for image in pool.map(Camera(white=white).read, captures)]
    assert means == pytest.approx(np.arange(1, 9) / 10)
    assert sum(not isinstance(source, np.ndarray) for source in reads) == 1


def test_drop_references_keeps_the_other_settings():
    fitted = Camera(
        bands=FOUR_BANDS[0],
        panel="monday.tif",
        panel_box=(1, 2, 3, 4),
        panel_reflectance={"nir": 0.5},
    )
    text = fitted.drop_references().model_dump_json()
    stored = Camera.model_validate_json(text)
    assert "monday" not in text and stored == fitted.drop_references() and stored.is_calibrated
    updated = stored.apply_overrides(Camera(panel="friday.tif"))
    assert updated == Camera(
        bands=FOUR_BANDS[0], panel="friday.tif", panel_reflectance={"nir": 0.5}
    )
    for call in (
        lambda: stored.apply_overrides(Camera()),
        lambda: stored.read(np.ones((4, 4, 4))),
    ):
        with pytest.raises(UsageError, match="needs references"):
            call()
    with pytest.raises(UsageError, match="not calibrated"):
        Camera().apply_overrides(fitted)


def test_overrides_replace_stored_settings():
    stored = Camera(
        bands=FOUR_BANDS[0], wavelengths=FOUR_BANDS[1], targets=(0.1, 0.4, 0.8), align=True
    )
    assert stored.drop_references().apply_overrides(Camera()) == stored
    overridden = stored.apply_overrides(Camera(target_boxes=BOXES, align=False))
    assert (overridden.targets, overridden.target_boxes, overridden.align) == (
        stored.targets,
        BOXES,
        False,
    )
    assert overridden.apply_overrides(Camera(white="w.tif")).target_boxes == ()
    assert stored.apply_overrides(Camera(bands=("nir",))).wavelengths == ()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bands": ("NIR", "ir")}, "must differ"),
        ({"bands": ("red",), "wavelengths": (1, 2)}, "1 bands but 2 wavelengths"),
        ({"wavelengths": (0.74,)}, "nanometres"),
        ({"targets": (2, 50, 99)}, "0.5 for 50%"),
        ({"targets": (0.5,)}, "--target-box"),
        ({"target_boxes": ((5, 5, 2, 9),)}, "not 5,5,2,9"),
        ({"panel": "p.tif", "white": "w.tif"}, "one way"),
        ({"dark": "d.tif"}, "--dark needs --white"),
        ({"full_scale": 0}, "above 0"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(UsageError, match=message):
        Camera(**settings)


def test_too_few_boxes_for_the_default_targets_are_rejected():
    with pytest.raises(UsageError, match="3 targets but 2 boxes"):
        Camera(target_boxes=BOXES[:2]).read(simulate_counts(create_scene()[0]))
