import json
import pickle
from dataclasses import FrozenInstanceError, replace
from typing import get_args

import pytest
from pydantic import ValidationError

from leafscope.core.errors import ImageError
from leafscope.diagnosis.results import Diagnosis
from leafscope.inference.findings import Candidate, Leaf, Reason
from leafscope.knowledge.advice import get_advice, load_locale

FINDING = {"status": "uncertain", "candidates": (Candidate("a/rust", 0.4),), "reason": "unfamiliar"}
FINDING_KEYS = [
    "status",
    "label",
    "confidence",
    "conditions",
    "abnormal",
    "reason",
    "crop",
    "health",
    "candidates",
]
LEAF = Leaf(box=(0, 0, 9, 9), score=0.9, **FINDING)
DIAGNOSIS = Diagnosis(source="a.jpg", model="m", width=9, height=9, leaves=(LEAF,), **FINDING)


def test_json_keys_keep_their_order_and_optional_keys_are_omitted():
    keys = ["schema", "source", "width", "height", "model", *FINDING_KEYS, "advice"]
    keys += ["diseased_fraction", "tiles", "leaves"]
    assert list(DIAGNOSIS.to_dict()) == keys
    assert list(replace(DIAGNOSIS, error="damaged").to_dict()) == [*keys, "error"]
    assert list(LEAF.to_dict()) == ["box", "score", *FINDING_KEYS] and LEAF.severity is None
    severity_keys = list(replace(LEAF, severity_reason="too_small").to_dict())[-3:]
    assert severity_keys == ["severity_percent", "lesion_count", "severity_reason"]


def test_a_diagnosis_is_frozen_and_survives_json_and_pickle():
    expected = replace(DIAGNOSIS, leaves=(LEAF, replace(LEAF, severity_percent=0, lesion_count=0)))
    assert Diagnosis.from_json(json.dumps(expected.to_dict())) == expected
    assert pickle.loads(pickle.dumps(expected)) == expected
    with pytest.raises(FrozenInstanceError):
        expected.status = "healthy"


@pytest.mark.parametrize(
    "leaf_fields",
    [
        {"candidates": []},
        {"candidates": [{"label": "a", "probability": 1.5}]},
        {"candidates": [{"label": "a", "probability": float("nan")}]},
        {"box": [0, 0, 9, float("inf")]},
        {"status": "no_leaf"},
        {"reason": "unknown_reason"},
    ],
)
def test_invalid_json_is_rejected(leaf_fields):
    with pytest.raises(ValidationError):
        Diagnosis.from_json(
            json.dumps(DIAGNOSIS.to_dict() | {"leaves": [LEAF.to_dict() | leaf_fields]})
        )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"status": "diseased", "reason": None}, ("a", "diseased")),
        ({"abnormal": True}, (None, "diseased")),
        ({}, (None, None)),
    ],
)
def test_json_without_crop_and_health_gets_the_implied_values(fields, expected):
    stored, leaf = DIAGNOSIS.to_dict() | fields, LEAF.to_dict() | fields
    del stored["crop"], stored["health"], leaf["crop"], leaf["health"]
    result = Diagnosis.from_json(json.dumps(stored | {"leaves": [leaf]}))
    assert [(x.crop, x.health) for x in (result, *result.leaves)] == [expected, expected]


@pytest.mark.parametrize(
    ("crop", "health", "expected"),
    [
        ("rice", "diseased", "Rice, diseased, cause unknown"),
        ("black_gram", "healthy", "Black gram, looks healthy"),
        ("tomato", None, "Tomato, uncertain"),
        (None, "diseased", "Abnormal, cause unknown"),
        (None, "healthy", "Looks healthy, crop unknown"),
        (None, None, "Uncertain"),
    ],
)
def test_an_uncertain_headline_states_the_partial_answer(crop, health, expected):
    result = replace(DIAGNOSIS, crop=crop, health=health)
    assert Diagnosis.from_json(json.dumps(result.to_dict())).headline == expected


def test_a_diagnosis_from_json_has_no_photo_to_plot():
    with pytest.raises(ImageError, match="no photo is attached"):
        Diagnosis.from_json(json.dumps(DIAGNOSIS.to_dict())).plot()


def test_every_reason_has_advice_for_the_command_line_and_the_page():
    for reason in get_args(Reason):
        assert get_advice(reason) and load_locale()["advice"][reason]["page"]
    assert get_advice(None) is None
