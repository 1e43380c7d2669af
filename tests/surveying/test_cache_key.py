"""The expected keys were computed by release 0.6.0, and those of the shipped models by 0.9.0."""

import pytest

import leafscope
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.surveying.cache_key import KEY_FIELDS, compute_cache_key

CHANGED_DEFAULTS = {
    "preprocessing": {"cells": 100},
    "thresholds": {"confidence": 1e-7, "has_leaf": 1},
    "bands": ["nir"],
    "base": "field",
    "encoder": "e",
    "encoder_saw_labels": True,
}
TAUGHT = {
    "classes": [
        {"label": "ok", "photos": 3, "recall": 1, "mistaken_for": None, "needs_more": False}
    ],
    "photos": 3,
    "accuracy": 0.5,
    "interval": [0, 1],
    "reader": {"camera": {"full_scale": 4095}, "bands": ["nir"], "min_pixels": 9},
}
BASELINE = {"method": "m", "kind": "detector", "target": "classes", "side": 64}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("field", ["dd28f82205797962", "0ce6aaf8ae412bc7"]),
        ("fast", ["73fa24e7550ef1b2", "7c9152192c13bcef"]),
    ],
)
def test_keys_of_shipped_models_are_stable(name, expected):
    spec = leafscope.load(name).spec
    assert [compute_cache_key(spec, crop) for crop in (None, "Apple")] == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "5b660847b8d20fa5"),
        (CHANGED_DEFAULTS, "6ce9839411701351"),
        ({"taught": TAUGHT}, "26e4f11ba94d7007"),
        ({"baseline": BASELINE | {"training": {"rate": 1e-5}}}, "2ff02384b1d800f9"),
    ],
)
def test_keys_of_other_manifests_are_stable(fields, expected):
    manifest = {"name": '东 "a"', "licence": "x", "labels": ["ok", "a/rust"]} | fields
    assert compute_cache_key(ModelSpec.model_validate(manifest), None) == expected


def test_every_manifest_field_is_in_the_key():
    manifest = leafscope.load("fast").spec.model_dump()
    assert manifest.keys() == KEY_FIELDS.keys()
    for name in ("preprocessing", "thresholds"):
        assert manifest[name].keys() == KEY_FIELDS[name].keys()
