import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafscope.core.errors import ModelError
from leafscope.diagnosis.manifest import ModelSpec, write_model
from leafscope.inference import model_directory

FILES = {f"{name}.onnx": name.encode() for name in ("encoder", "gate", "finder", "namer")}
SPEC = ModelSpec(name="mine", labels=("a", "b"), licence="MIT")


def read_model(directory):
    return model_directory.read_model_directory(directory, ModelSpec)


@pytest.fixture
def directory(tmp_path):
    write_model(tmp_path / "model", SPEC, FILES, "card")
    return tmp_path / "model"


@given(labels=st.lists(st.text(), min_size=2, max_size=5, unique=True))
def test_a_model_reads_back_with_its_labels_in_order(labels, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    write_model(directory, SPEC.model_copy(update={"labels": tuple(labels)}), FILES, "")
    spec, files = read_model(directory)
    assert (list(spec.labels), files) == (labels, FILES)


def test_a_format_1_manifest_keeps_every_field(directory):
    stored = json.loads((directory / "manifest.json").read_text())
    format_1_manifest = {
        "format": 1,
        "task": "diagnose",
        "name": "old",
        "labels": ["b", "a"],
        "bands": ["red", "green", "blue"],
        "preprocessing": {"patch": 14, "cells": 400},
        "thresholds": {
            "has_leaf": 0.1,
            "leaf_score": 0.2,
            "confidence": 0.3,
            "familiarity": 0.4,
            "healthy_below": 0.5,
            "diseased_above": 0.6,
            "abnormal_above": 0.7,
        },
        "licence": "MIT",
        "base": "field",
        "training_data": [{"name": "d", "setting": "field", "photos": 2, "leaves": {"a": 3}}],
        "sha256": stored["sha256"],
    }
    (directory / "manifest.json").write_text(json.dumps(format_1_manifest))
    spec, _ = read_model(directory)
    assert spec.model_dump(mode="json", exclude_unset=True) == format_1_manifest
    assert (spec.taught, spec.baseline, spec.encoder_saw_labels) == (None, None, False)
    assert spec.lab_only_labels == ("b",)


@pytest.mark.parametrize(
    ("name", "content", "expected_error"),
    [
        ("finder.onnx", "other", "finder.onnx is damaged"),
        ("namer.onnx", None, "cannot read .*namer.onnx"),
        ("manifest.json", "{", "not a valid manifest"),
        ("manifest.json", "[]", "not a valid manifest"),
        ("manifest.json", '{"format": 1}', "labels"),
        ("manifest.json", '{"format": 2}', "upgrade Leafscope"),
        ("manifest.json", '{"format": 0}', "model format 0"),
        ("manifest.json", '{"format": "1"}', "model format 1"),
    ],
)
def test_a_damaged_directory_is_reported(directory, name, content, expected_error):
    (directory / name).unlink()
    if content:
        (directory / name).write_text(content)
    with pytest.raises(ModelError, match=expected_error):
        read_model(directory)


def test_existing_files_are_not_overwritten_by_accident(directory):
    with pytest.raises(ModelError, match="--overwrite"):
        write_model(directory, SPEC, FILES, "second")
    assert (directory / "README.md").read_text() == "card"
    write_model(directory, SPEC, FILES, "second", overwrite=True)
    (directory / "notes.txt").write_text("mine")
    with pytest.raises(ModelError, match="other files"):
        write_model(directory, SPEC, FILES, "third", overwrite=True)
    assert (directory / "README.md").read_text() == "second"
    assert list(directory.parent.iterdir()) == [directory]


def test_another_programs_manifest_is_not_mistaken_for_a_model(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(ModelError, match="other files"):
        write_model(tmp_path, SPEC, FILES, "", overwrite=True)


@pytest.mark.parametrize(
    ("version", "expected_name"), [(1, "mine-2-3"), (2, "mine-3"), (3, "mine")]
)
def test_an_older_format_is_migrated_in_order(version, expected_name, directory, monkeypatch):
    def create_migration(suffix):
        return lambda manifest: manifest | {"name": manifest["name"] + suffix}

    monkeypatch.setattr(model_directory, "MIGRATIONS", tuple(map(create_migration, ["-2", "-3"])))
    monkeypatch.setattr(model_directory, "FORMAT_VERSION", 3)
    path = directory / "manifest.json"
    path.write_text(content := json.dumps(json.loads(path.read_text()) | {"format": version}))
    spec, _ = read_model(directory)
    assert (spec.format, spec.name, path.read_text()) == (3, expected_name, content)
