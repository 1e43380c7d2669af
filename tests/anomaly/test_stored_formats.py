"""A model that a user fitted must give the same results in every later release."""

import io

import numpy as np
import pytest

from leafscope.anomaly.manifest import AnomalySpec
from leafscope.anomaly.nearest_neighbours import build_search_graph
from leafscope.anomaly.patch_detector import HealthyReference
from leafscope.anomaly.patch_features import ComponentFeatures, PatchFeatures
from leafscope.inference.session import OnnxSession


def test_format_1_manifest_keeps_every_field():
    stored = {
        "format": 1,
        "task": "anomaly",
        "name": "old",
        "sha256": {"colour.npz": "0"},
        "method": "patches",
        "preprocessing": {"patch": 14, "cells": 441},
        "autoencoder": {
            "side": 96,
            "score": "s_x",
            "heat_scale": [0.5, 0.25],
            "validation_losses": [0.5],
        },
        "false_alarm": 0.1,
        "threshold": 2.5,
        "photos": 3,
        "finds_leaves": False,
        "suspects": [{"source": "a.tif", "score": 9.0}],
        "healthy_scores": [1.0, 2.0],
    }
    reader = {"bands": ["red", "nir"], "wavelengths": [None, 740.0], "min_pixels": 100}
    camera = {"targets": [0.02, 0.5, 0.99], "align": True}
    spec = AnomalySpec.model_validate(stored | {"reader": reader | {"camera": camera}})
    assert spec.model_dump(mode="json", exclude={"reader"}) == stored
    assert spec.reader.model_dump(mode="json", exclude_defaults=True) == reader | {"camera": camera}


def create_sine_array(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 1.1).reshape(shape).astype(np.float32)


def test_format_1_memory_banks_give_the_same_scores():
    def serialise_bank(channels, whitening):
        bank, mean = create_sine_array(24, channels + 1, 5) / 20 - 0.02, create_sine_array(channels)
        np.savez(buffer := io.BytesIO(), scale=(0.5, 2), mean=mean, whitening=whitening, bank=bank)
        return buffer.getvalue()

    files = {
        "colour.npz": serialise_bank(384, np.empty(0)),
        "spectrum.npz": serialise_bank(4, create_sine_array(4, 4)),
    }
    mask, first_block = np.ones((3, 4), bool), create_sine_array(12, 768)[:, :384]
    components = {
        "colour": ComponentFeatures(mask, first_block, create_sine_array(12)),
        "spectrum": ComponentFeatures(mask, create_sine_array(12, 4)),
    }
    reference, search = HealthyReference.from_files(files), OnnxSession(build_search_graph(), 1)
    result = reference.score_features(PatchFeatures(components, leaf_found=True), search)
    assert result.scores == pytest.approx({"colour": 0.2261, "spectrum": 1.1920}, abs=1e-4)
