"""Separation of leaves, the `Segmenter` interface and the lighting check."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference.stand_in_bundle import substitute_bundle

from leafscope import severity
from leafscope.core.types import RGB, Image
from leafscope.inference.model_directory import locate_model, read_model_directory
from leafscope.severity.instances import get_reading_order, label_instances
from leafscope.severity.lighting import find_lighting_issue
from leafscope.severity.manifest import SeveritySpec
from leafscope.severity.regions import RegionReader

LEAF_BOX = [80, 60, 240, 180]


class ColourSegmenter:
    """Classifies pixels without blue as leaf, and red ones as lesion."""

    def segment_image(self, pixels):
        red, _, blue = pixels.transpose(2, 0, 1).astype(np.float32)
        return np.stack([128 - blue, red - 128, np.full_like(red, -9)])

    segment_coarsely = segment_image


def create_reader(bands=RGB):
    """Return a reader of a white photo with a green leaf in `LEAF_BOX`, 1/12 of it red."""
    pixels = np.full((240, 320, 3), 255, np.uint8)
    pixels[60:180, 80:240] = 0, 150, 0
    pixels[100:140, 120:160] = 255, 0, 0
    return RegionReader(lambda min_pixels: Image(pixels[..., : len(bands)], (320, 240), bands))


@given(st.integers(25, 75), st.booleans())
def test_touching_leaves_are_split_only_by_a_complete_edge(column, is_complete):
    leaf_logits, edge_logits = np.full((2, 60, 120), -5.0)
    leaf_logits[10:50, 10:100] = leaf_logits[55:57, 110:112] = 5
    edge_logits[10 : 50 if is_complete else 30, column : column + 2] = 5
    instances = label_instances(leaf_logits, edge_logits)
    assert instances.max() == 1 + is_complete
    assert np.count_nonzero(instances) == 40 * 90
    assert (instances[30, column - 1] != instances[30, column + 2]) == is_complete


@given(st.integers(0, 999))
def test_leaves_are_ordered_row_by_row(seed):
    rng = np.random.default_rng(seed)
    corners = np.array([(x, y) for y in (0, 100, 200) for x in (0, 100, 200)], float)
    corners += rng.uniform(0, 20, corners.shape)
    permutation = rng.permutation(9)
    boxes = np.hstack([corners, corners + 60])[permutation]
    assert permutation[get_reading_order(boxes)].tolist() == list(range(9))


def test_pipeline_accepts_another_segmenter_and_encoder(monkeypatch, tmp_path):
    substitute_bundle(monkeypatch, tmp_path)
    model = severity.SeverityModel(*read_model_directory(locate_model("severity"), SeveritySpec))
    pipeline = replace(model.workers.get_single_threaded(), segmenter=ColourSegmenter())
    (leaf,) = pipeline.segment_leaves(create_reader())
    assert leaf.box == pytest.approx(LEAF_BOX, abs=1)
    assert leaf.percent == pytest.approx(100 / 12, rel=0.05)
    assert leaf.scores.keys() == {*model.spec.limits, "contradicts_diagnosis"}


@pytest.mark.parametrize(
    ("bands", "thresholds", "expected"),
    [
        (RGB, [0, 0, 0, 0], "colour_cast"),
        (RGB, [np.inf, 0, np.inf, np.inf], "underexposed"),
        (RGB, [np.inf] * 4, None),
        (RGB, [np.inf, np.inf, np.inf, 0], None),  # blur is never checked
        (("nir",), [0, 0, 0, 0], None),
    ],
)
def test_lighting_network_runs_only_if_it_can_report_an_issue(bands, thresholds, expected):
    checker = Mock(thresholds=np.array(thresholds, np.float32))
    checker.compute_margins.return_value = np.array([9.0, 8, 7, 20])
    assert find_lighting_issue(create_reader(bands), np.array([LEAF_BOX]), checker) == expected
    assert checker.compute_margins.called == bool(expected)
