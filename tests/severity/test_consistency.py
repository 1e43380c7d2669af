"""A severity that the diagnosis contradicts is withheld."""

from dataclasses import replace

import pytest
from PIL import Image

import leafscope
from leafscope.inference.findings import Candidate, Leaf
from leafscope.severity.checks import DEFAULT_THRESHOLDS
from leafscope.severity.consistency import score_consistency
from leafscope.severity.fitting import relax_thresholds
from leafscope.severity.model import SeverityModel


@pytest.mark.parametrize(
    ("status", "conditions", "percent", "expected"),
    [
        ("healthy", (), 0, 1),
        ("healthy", (), 20, 0.25),
        ("diseased", ("apple/rust",), 0.5, 0.5),
        ("diseased", ("apple/rust",), 2, 1),
        ("diseased", ("Powdery Mildew",), 2, 0.4),
        ("uncertain", (), 0, 1),
    ],
)
def test_score_is_below_one_outside_the_allowed_range(status, conditions, percent, expected):
    fields = {"status": status, "conditions": conditions, "candidates": (Candidate("any", 0.1),)}
    diagnosis = Leaf(box=(0, 0, 1, 1), score=1, **fields)
    assert score_consistency(percent, diagnosis) == expected


@pytest.mark.parametrize(("scores", "expected"), [([1, 1], 1), ([1, 0.5], 0.4)])
def test_masks_relax_the_check_only_if_it_would_withhold_them(scores, expected):
    leaves = [DEFAULT_THRESHOLDS | {"contradicts_diagnosis": score} for score in scores]
    assert relax_thresholds(DEFAULT_THRESHOLDS, leaves)["contradicts_diagnosis"] == expected


def list_photos(data, class_name):
    return sorted((data / "plantvillage/valid" / class_name).iterdir())


@pytest.fixture(scope="module")
def contradicted_photo(data):
    results = leafscope.severity.load().stream(list_photos(data, "Apple___Apple_scab"))
    return next(result.source for result in results if result.reason == "contradicts_diagnosis")


def test_mosaic_is_never_measured_as_nearly_healthy(data):
    results = leafscope.severity.measure(list_photos(data, "Tomato___Tomato_mosaic_virus"))
    assert [result.severity_percent for result in results] == [None] * 8
    assert "contradicts_diagnosis" in {result.reason for result in results}


def test_healthy_control_stays_measured(data):
    results = leafscope.severity.measure(list_photos(data, "Apple___healthy")[:3])
    assert [result.severity_percent for result in results] == pytest.approx([0] * 3, abs=0.5)


def test_diagnose_withholds_the_same_leaf(contradicted_photo):
    severity = leafscope.diagnose(contradicted_photo, severity=True).leaves[0].severity
    assert (severity.severity_percent, severity.severity_reason) == (None, "contradicts_diagnosis")


def test_confident_diagnosis_of_another_model_takes_precedence(contradicted_photo):
    diagnosis = leafscope.diagnose(contradicted_photo)
    leaf = replace(diagnosis.leaves[0], status="healthy", conditions=(), abnormal=False)
    model = leafscope.severity.load()
    (severity,) = model.workers.run_task(
        lambda pipeline: model.measure_boxes(contradicted_photo, [leaf], pipeline, None)
    )
    assert severity.severity_percent < 5


def test_single_band_is_not_diagnosed(contradicted_photo):
    result = leafscope.severity.measure(Image.open(contradicted_photo).convert("L"))
    assert {leaf.segmentation.scores["contradicts_diagnosis"] for leaf in result.leaves} == {1}


def test_model_with_another_encoder_is_still_checked(contradicted_photo):
    shipped = leafscope.severity.load()
    # An appended protobuf field (doc_string) changes the bytes and keeps the graph.
    files = {**shipped.files, "encoder.onnx": shipped.files["encoder.onnx"] + b"\x32\x01x"}
    assert SeverityModel(shipped.spec, files).measure(contradicted_photo).reason == (
        "contradicts_diagnosis"
    )
