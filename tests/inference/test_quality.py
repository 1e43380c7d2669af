import json
import shutil
from functools import partial

import numpy as np
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leafscope
from leafscope.core.errors import ModelError
from leafscope.core.types import Image
from leafscope.diagnosis.manifest import ModelSpec, write_model
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.geometry import resize_pixels
from leafscope.inference import quality
from leafscope.inference.model_directory import (
    CLASSIFIER_FILE,
    SHIPPED_DIRECTORY,
    read_model_directory,
)
from leafscope.training import degradations
from leafscope.training.degradations import apply_gains, compress_jpeg

apply_grow_light = partial(apply_gains, gains=(1.5, 0.55, 1.6))
SHIPPED_CHECKER = quality.QualityChecker({}, default_threshold=0)
DEGRADATIONS = [
    ("colour_cast", apply_grow_light),
    ("colour_cast", partial(apply_grow_light, linear=True)),
    ("colour_cast", partial(apply_gains, gains=(1.4, 0.95, 0.35))),
    ("colour_cast", partial(apply_gains, gains=(0.6, 0.8, 1.5))),
    ("underexposed", partial(apply_gains, gains=0.2)),
    ("overexposed", partial(apply_gains, gains=2.8)),
    ("blurred", partial(degradations.apply_gaussian_blur, sigma=3)),
    ("blurred", partial(degradations.apply_defocus_blur, radius=5)),
    ("blurred", partial(degradations.apply_motion_blur, length=15, angle=60)),
]


@pytest.fixture(scope="module")
def tomato(data):
    return decode_image(min((data / "plantvillage/valid/Tomato___healthy").iterdir())).pixels


def find_issue(pixels):
    return SHIPPED_CHECKER.find_issue(Image(pixels, pixels.shape[1::-1]))


@pytest.mark.parametrize("model", [pytest.param("field", marks=pytest.mark.integration), "fast"])
def test_a_degraded_healthy_leaf_gets_the_reason_and_no_diagnosis(model, tomato):
    assert leafscope.diagnose(tomato, model=model).reason not in quality.QUALITY_ISSUES
    for expected, degrade in DEGRADATIONS:
        result = leafscope.diagnose(compress_jpeg(degrade(tomato), 80), model=model)
        assert (result.status, result.reason) == ("uncertain", expected)
        assert not result.abnormal and not result.conditions and result.confidence <= 0.25
        assert "retake" in result.advice.lower()


def test_options_and_a_copied_model_keep_the_check(tomato, tmp_path):
    copy = shutil.copytree(SHIPPED_DIRECTORY / "fast", tmp_path / "copy")
    result = leafscope.diagnose(apply_grow_light(tomato), model=copy, crop="tomato", min_score=0)
    assert (result.status, result.reason) == ("uncertain", "colour_cast")


@pytest.mark.parametrize("model", ["field", "fast"])
def test_a_blank_frame_has_no_leaf_whatever_its_colour(model):
    frames = [np.full((90, 120, 3), rgb, np.uint8) for rgb in ((20, 10, 5), (200, 30, 200), 255)]
    assert {result.status for result in leafscope.diagnose(frames, model=model)} == {"no_leaf"}


def test_the_table_gives_advice_and_no_label(tomato, run_cli, tmp_path):
    PIL.Image.fromarray(apply_grow_light(tomato)).save(path := tmp_path / "purple.png")
    status, output, _ = run_cli("diagnose", path, "--model", "fast")
    assert status == 0 and "Colour cast" in output and "daylight" in output
    assert "perhaps" not in output


def test_blur_is_relative_to_the_size_of_the_photo(tomato):
    large = resize_pixels(tomato, (2048, 2048))
    assert find_issue(degradations.apply_gaussian_blur(large, 2)) is None
    assert find_issue(degradations.apply_gaussian_blur(large, 24)) == "blurred"


def test_symptoms_and_backgrounds_are_not_issues(data):
    names = ("Strawberry___Leaf_scorch", "Apple___Apple_scab", "Pepper,_bell___healthy")
    for name in names:
        path = min((data / "plantvillage/valid" / name).iterdir())
        mask = (
            decode_image(data / "plantvillage-leaf-masks/valid" / name / f"{path.stem}.png").pixels
            > 0
        )
        pixels = decode_image(path).pixels
        blurred = degradations.apply_gaussian_blur(pixels, 8)
        for background in (pixels, blurred, 0, 255, (40, 70, 200), (200, 60, 170)):
            assert find_issue(np.where(mask, pixels, background).astype(np.uint8)) is None


@given(st.integers(1, 900), st.integers(1, 900), st.integers(0, 255))
def test_margins_are_finite_for_any_size_and_box(width, height, level):
    pixels = quality.QUALITY_PREPROCESSING(np.full((height, width, 3), level, np.uint8))
    margins = SHIPPED_CHECKER.compute_margins(pixels, np.zeros((1, 4), "f"), np.zeros(1, "f"))
    assert margins.shape == (len(quality.QUALITY_ISSUES),) and np.isfinite(margins).all()


def test_a_multispectral_image_is_not_checked():
    dark = Image(np.zeros((64, 64, 2), np.uint8), (64, 64), ("red", "nir"))
    assert SHIPPED_CHECKER.find_issue(dark) is None
    files = quality.fit_quality_check([dark], lambda image: image)
    assert json.loads(files[quality.QUALITY_THRESHOLDS_FILE])["thresholds"] == {}


def test_a_fitted_model_applies_the_thresholds_that_it_stores(tomato, tmp_path):
    spec, files = read_model_directory(SHIPPED_DIRECTORY / "fast", ModelSpec)
    files[CLASSIFIER_FILE] += b"\x32\x01x"  # a doc_string field: the same network with another hash
    purple, blurred = apply_grow_light(tomato), degradations.apply_gaussian_blur(tomato, 3)

    def get_reasons(extra_files):
        write_model(tmp_path / "model", spec, files | extra_files, "", overwrite=True)
        return [r.reason for r in leafscope.diagnose([purple, blurred], model=tmp_path / "model")]

    assert not set(get_reasons({})) & set(quality.QUALITY_ISSUES)
    assert get_reasons(quality.fit_quality_check([tomato], decode_image)) == [
        "colour_cast",
        "blurred",
    ]
    purple_reason, blurred_reason = get_reasons(quality.fit_quality_check([purple], decode_image))
    assert purple_reason != "colour_cast" and blurred_reason == "blurred"
    with pytest.raises(ModelError, match="upgrade"):
        get_reasons({quality.QUALITY_THRESHOLDS_FILE: b'{"format": 2}'})


@pytest.mark.integration
def test_an_anomaly_model_rejects_only_unfamiliar_illumination(data, tmp_path):
    paths = sorted((data / "beans/train/healthy").iterdir())[:7]
    daylight = [decode_image(path).pixels for path in paths]
    purple = list(map(apply_grow_light, daylight))
    model = leafscope.anomaly.fit(daylight[1:], out=tmp_path / "daylight")
    result = model.score(purple[0]).to_dict()
    assert (result["status"], result["reason"]) == ("uncertain", "colour_cast")
    assert result["anomalous"] is None and model.score(daylight[0]).reason is None
    model = leafscope.anomaly.fit(purple[1:], out=tmp_path / "purple")
    assert model.score(purple[0]).status in ("normal", "anomalous")


@pytest.mark.integration
@pytest.mark.parametrize("under_grow_light", [False, True])
def test_a_few_shot_model_rejects_only_unfamiliar_illumination(under_grow_light, data, tmp_path):
    for name in ("healthy", "bean_rust"):
        (directory := tmp_path / "dataset" / name).mkdir(parents=True)
        for path in sorted((data / "beans/train" / name).iterdir())[:3]:
            pixels = decode_image(path).pixels
            pixels = apply_grow_light(pixels) if under_grow_light else pixels
            PIL.Image.fromarray(pixels).save(directory / path.name)
    model = leafscope.teach(tmp_path / "dataset", out=tmp_path / "model")
    purple = apply_grow_light(decode_image(min((data / "beans/valid/healthy").iterdir())).pixels)
    assert (model.diagnose(purple).reason == "colour_cast") != under_grow_light
    if under_grow_light:  # tests/exporting covers models that were taught in daylight
        assert not leafscope.export(model, out=tmp_path / "model.onnx", check=purple).mismatches


def test_severity_is_withheld_under_coloured_light(data):
    pixels = decode_image(min((data / "coffee-masks/train/images").iterdir())).pixels
    assert leafscope.severity.measure(pixels).status == "measured"
    under_sodium = (pixels * [1.4, 0.9, 0.3]).clip(0, 255).astype("uint8")
    result = leafscope.severity.measure(under_sodium)
    assert (result.severity_percent, result.reason) == (None, "colour_cast")
    assert "Retake" in result.advice
    leaves = leafscope.diagnose(under_sodium, severity=True).leaves
    assert {leaf.severity.severity_reason for leaf in leaves} == {"colour_cast"}
