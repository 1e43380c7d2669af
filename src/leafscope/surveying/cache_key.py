"""The key of stored results. If it changes, every existing survey is diagnosed again."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_json

from leafscope.core.files import hash_bytes
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.diagnosis.tiling import Tiles
from leafscope.knowledge.labels import is_explicitly_healthy

# The manifest fields of the key, in order, each with the value at which it is omitted. These
# values are part of the stored format, so they must not follow the defaults of `ModelSpec`.
# Append a new field with the value that gives the earlier behaviour.
KEY_FIELDS: dict[str, Any] = {
    "format": 1,
    "task": "diagnose",
    "name": None,
    "sha256": {},
    "labels": None,
    "bands": ["red", "green", "blue"],
    "preprocessing": {"patch": 14, "cells": 441},
    "thresholds": {
        **{"has_leaf": 0.5, "leaf_score": 0.3, "confidence": 0.5, "familiarity": 0.0},
        **{"healthy_below": 0.5, "diseased_above": 0.5, "abnormal_above": 0.8},
        **{"single_source_confidence": None, "lab_only_confidence": None},
        **{"familiarity_with_crop": -2.0, "crop_confidence": None, "crop_familiarity": 0.0},
        **{"normal_below": None, "crop_exponent": 0.0, "label_confidences": {}, "tile_below": 0.0},
    },
    "licence": None,
    "encoder": "DINOv2 ViT-S/14 (Oquab et al. 2023, Meta AI, Apache-2.0), "
    "quantised but not retrained",
    "encoder_saw_labels": False,
    "base": None,
    "training_data": [],
    "taught": None,
    "baseline": None,
    "label_tiers": {},
}
# These nested records enter the key as they are serialised, without their default values.
_RECORD_FIELDS = {"training_data", "taught", "baseline"}


def compute_cache_key(spec: ModelSpec, crop: str | None, tiles: Tiles = "auto") -> str:
    """Return a key that is equal for any settings that give a photo the same diagnosis."""
    records = spec.model_dump(mode="json", include=_RECORD_FIELDS, exclude_defaults=True)
    manifest = to_json(_select_fields(spec.model_dump(mode="json") | records, KEY_FIELDS)).decode()
    # Labels that are healthy by a conventional name such as `ok`, which no manifest field records.
    healthy_labels = filter(spec.is_healthy, spec.labels)
    implied_labels = (label for label in healthy_labels if not is_explicitly_healthy(label))
    options = [] if tiles == "auto" else [f"tiles={tiles}"]
    settings = manifest, (crop or "").casefold(), *implied_labels, *options
    return hash_bytes(repr(settings).encode())[:16]


def _select_fields(values: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    selected = {}
    for name, omitted in fields.items():
        is_nested = isinstance(omitted, dict) and omitted
        value = _select_fields(values[name], omitted) if is_nested else values[name]
        if value != ({} if is_nested else omitted):
            selected[name] = value
    return selected
