import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from leafscope.imaging import geometry
from leafscope.inference.heads import merge_boxes

SIZES = st.tuples(st.integers(1, 20000), st.integers(1, 20000))
XYWH = st.tuples(*[st.integers(0, 50)] * 2, *[st.integers(1, 50)] * 2)
BOXES = st.lists(XYWH, min_size=1, max_size=12).map(
    lambda rows: np.array([[x, y, x + w, y + h] for x, y, w, h in rows], np.float32)
)


@given(BOXES, BOXES)
def test_iou_matches_rasterised_masks(first, second):
    masks = np.zeros((2, 100, 100), bool)
    for mask, (x0, y0, x1, y1) in zip(masks, np.int_([first[0], second[-1]]), strict=True):
        mask[y0:y1, x0:x1] = True
    assert np.isclose(
        geometry.compute_iou(first, second)[0, -1], masks.all(0).sum() / masks.any(0).sum()
    )


@given(BOXES, SIZES, SIZES)
def test_rescale_boxes_round_trips(xyxy, old_size, new_size):
    assert np.allclose(
        geometry.rescale_boxes(
            geometry.rescale_boxes(xyxy, old_size, new_size), new_size, old_size
        ),
        xyxy,
        rtol=1e-4,
    )


@given(BOXES, st.integers(0, 99))
def test_merged_boxes_are_sorted_by_descending_score(xyxy, seed):
    scores = np.random.default_rng(seed).random(len(xyxy)).astype(np.float32)
    merged, merged_scores = merge_boxes(xyxy, scores, 0.5)
    assert merged_scores[0] == scores.max()
    assert (np.diff(merged_scores) <= 0).all() and (merged_scores[1:] >= 0.5).all()
    assert geometry.compute_iou(merged[:1], xyxy[[scores.argmax()]]) > 0.6
    assert np.array_equal(merge_boxes(xyxy, scores, 0.01)[0][: len(merged)], merged)


def test_duplicate_boxes_are_merged_and_adjacent_boxes_are_not():
    xyxy = np.array([[0, 0, 10, 10], [0, 0, 10, 12], [9, 0, 20, 10]], np.float32)
    merged, _ = merge_boxes(xyxy, np.array([0.9, 0.9, 0.8]), 0.1)
    assert merged.tolist() == [[0, 0, 10, 11], [9, 0, 20, 10]]
