import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import leafscope
from leafscope.core.errors import UsageError
from leafscope.diagnosis import tiling
from leafscope.diagnosis.canopy import discount_false_alarms
from leafscope.diagnosis.decisions import aggregate_leaves
from leafscope.diagnosis.results import Diagnosis
from leafscope.diagnosis.tile_merging import merge_tile_detections
from leafscope.imaging import geometry
from leafscope.inference.findings import Candidate, Leaf
from leafscope.inference.heads import Detections

sides = st.integers(1, 20_000)


@given(width=sides, height=sides, count=st.integers(2, tiling.MAX_TILES_PER_SIDE))
def test_windows_are_equal_and_cover_the_frame(width, height, count):
    windows = tiling.create_windows((width, height), count)
    points = np.random.default_rng(0).random((200, 1, 2)) * (width, height)
    assert ((points >= windows[:, :2]) & (points <= windows[:, 2:])).all(axis=2).any(axis=1).all()
    assert np.ptp(windows[:, 2:] - windows[:, :2], axis=0).max() < 0.03
    assert count <= len(windows) <= count**2


@given(seed=st.integers(0, 10**6))
def test_the_parts_of_leaves_in_several_tiles_merge_into_the_leaves(seed):
    rng, size = np.random.default_rng(seed), (4000, 3000)
    centres = np.array([(900, 800), (3000, 800), (900, 2200), (3000, 2200)])
    centres, radii = centres + rng.uniform(-300, 300, (4, 2)), rng.uniform(100, 330, (4, 2))
    leaves = np.hstack([centres - radii, centres + radii]).astype(np.float32)
    windows = np.vstack([geometry.create_frame_box(size), tiling.create_windows(size, 4)])
    detections = [Detections(np.empty((0, 4), np.float32), np.empty(0))]
    for window in windows[1:]:
        parts = leaves.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        parts = parts[geometry.compute_areas(parts) > 0]
        detections.append(Detections(parts, rng.uniform(0.7, 0.8, len(parts))))
    merged = merge_tile_detections(windows, detections)
    assert len(merged.scores) == 4
    assert geometry.compute_iou(leaves, merged.xyxy).max(axis=1).min() > 0.75


@pytest.mark.parametrize(
    ("diseased_count", "leaf_count", "expected"),
    [(1, 3, "diseased"), (1, 40, "uncertain"), (4, 40, "diseased"), (4, 300, "uncertain")],
)
def test_more_leaves_need_more_diseased_ones(diseased_count, leaf_count, expected):
    def create_leaf(status, label):
        candidates = (Candidate(label, 0.9),)
        return Leaf(box=(0, 0, 1, 1), score=0.9, status=status, candidates=candidates)

    leaves = [create_leaf("diseased", "fig/rust")] * diseased_count
    leaves += [create_leaf("healthy", "fig/healthy")] * (leaf_count - diseased_count)
    blank = Diagnosis(source="", model="", status="no_leaf")
    result = discount_false_alarms(aggregate_leaves(blank, leaves), leaves)
    assert result.status == expected
    assert result.diseased_fraction == round(diseased_count / leaf_count, 4)
    if expected == "uncertain":
        assert (result.reason, result.conditions, result.health) == (
            "few_diseased_leaves",
            (),
            None,
        )


@pytest.mark.parametrize(
    ("abnormal_count", "leaf_count", "expected"), [(1, 1, True), (8, 90, False), (20, 90, True)]
)
def test_abnormal_leaves_are_discounted_at_their_own_rate(abnormal_count, leaf_count, expected):
    fields = {"box": (0, 0, 1, 1), "score": 0.9, "candidates": (Candidate("fig/rust", 0.3),)}
    fields |= {"status": "uncertain", "reason": "low_confidence"}
    leaves = [Leaf(**fields, abnormal=index < abnormal_count) for index in range(leaf_count)]
    blank = Diagnosis(source="", model="", status="no_leaf")
    result = discount_false_alarms(aggregate_leaves(blank, leaves), leaves)
    assert (result.abnormal, result.health == "diseased") == (expected, expected)
    assert leafscope.pool([result, result]).abnormal == expected


@pytest.fixture
def canopy(rust_photo):
    """A JPEG of 2400 x 1800 pixels with 16 copies of a close-up."""
    cell, buffer = np.asarray(Image.open(rust_photo).resize((600, 450))), io.BytesIO()
    Image.fromarray(np.tile(cell, (4, 4, 1))).save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def test_a_canopy_is_tiled_and_each_leaf_is_found_once(canopy, rust_photo):
    close_up, result = leafscope.diagnose([rust_photo, canopy])
    assert (close_up.tiles, result.tiles) == (0, 16)
    assert (result.status, result.label) == ("diseased", close_up.label)
    box = geometry.rescale_boxes(np.array([close_up.leaves[0].box]), (624, 416), (600, 450))
    expected = box + geometry.create_cell_boxes((4, 4))[:, [0, 1, 0, 1]] * [600, 450, 600, 450]
    matches = geometry.compute_iou(expected, np.array([leaf.box for leaf in result.leaves])) >= 0.5
    assert matches.sum(axis=1).tolist() == [1] * 16
    assert Diagnosis.from_json(json.dumps(result.to_dict())).tiles == 16


def test_a_large_close_up_takes_one_pass_unless_tiles_are_requested(rust_photo):
    photo = Image.open(rust_photo).resize((2400, 1600))
    counts = [leafscope.diagnose(photo, model="fast", tiles=x).tiles for x in ("auto", "off", 2)]
    assert counts == [0, 0, 4]


def test_a_model_from_before_tiling_keeps_its_single_pass(canopy):
    shipped = leafscope.load("fast")
    thresholds = shipped.spec.thresholds.model_copy(update={"tile_below": 0})
    model = leafscope.Model(
        shipped.spec.model_copy(update={"thresholds": thresholds}), shipped.files
    )
    assert model.diagnose(canopy) == shipped.diagnose(canopy, tiles="off")


def test_a_photo_of_one_pixel_can_be_tiled():
    assert (
        leafscope.diagnose(np.zeros((1, 1, 3), np.uint8), model="fast", tiles=2).status == "no_leaf"
    )


@pytest.mark.parametrize("value", [0, 9, -1, 2.5, True, None, "many", ""])
def test_invalid_tiles_are_refused(value):
    with pytest.raises(UsageError, match="auto, off or 1 to 8"):
        leafscope.diagnose("missing.jpg", model="fast", tiles=value)


def test_a_survey_diagnoses_again_under_other_tiles(canopy, tmp_path, run_cli):
    (tmp_path / "field").mkdir()
    (tmp_path / "field/a.jpg").write_bytes(canopy)
    command = "survey", tmp_path / "field", "--model", "fast", "--out", tmp_path / "out"
    leaf_counts = []
    for options in (("--tiles", "off"), ()):
        status, _, stderr = run_cli(*command, *options)
        assert status == 0
        leaf_counts.append(len((tmp_path / "out/leaves.csv").read_text().splitlines()) - 1)
    assert "a run with --tiles off, and this run has auto" in stderr and leaf_counts[1] >= 16
