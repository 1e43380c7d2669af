"""The steps that ONNX implements with its own operators, and that cannot be traced from NumPy code.

The tests compare resizing and non-maximum suppression with their NumPy counterparts.
"""

import ndonnx as nd
import numpy as np
import spox.opset.ai.onnx.v21 as op

from leafscope.inference import heads
from leafscope.inference.arrays import multiply_matrices


@multiply_matrices.register(nd.Array)
def _multiply_matrices(left: nd.Array, right: nd.Array) -> nd.Array:
    """Emit one MatMul. ndonnx's `@` adds a uint8 Add, which ONNX Runtime 1.20 rejects."""
    return nd.asarray(op.matmul(left.unwrap_spox(), right.unwrap_spox()))


def select_rows(values: nd.Array, mask: nd.Array) -> nd.Array:
    """Return the rows of `values` for which `mask` is true."""
    return nd.asarray(op.compress(values.unwrap_spox(), mask.unwrap_spox(), axis=0))


def resize_pixels(pixels: nd.Array, size: nd.Array) -> nd.Array:
    """Resize `pixels` (height, width, 3) to `size` (width, height) with Pillow's bicubic filter."""
    sizes = nd.concat([nd.asarray(np.array([1, 3])), nd.flip(size)])
    resized = op.resize(
        nd.permute_dims(pixels, (2, 0, 1))[None, ...].unwrap_spox(),
        # ONNX Runtime 1.20 rejects `sizes` unless it can infer their length.
        sizes=op.reshape(sizes.unwrap_spox(), op.const([4])),
        mode="cubic",
        cubic_coeff_a=-0.5,
        antialias=1,
        exclude_outside=1,
    )
    return nd.permute_dims(nd.asarray(resized)[0, ...], (1, 2, 0))


def merge_boxes(xyxy: nd.Array, scores: nd.Array, min_score: float) -> tuple[nd.Array, nd.Array]:
    """Return the boxes and scores that `inference.heads.merge_boxes` returns."""
    score_threshold = nd.minimum(scores.max(), min_score) - 1e-7
    selected = op.non_max_suppression(
        xyxy[None, ...].unwrap_spox(),
        scores[None, None, :].unwrap_spox(),
        op.const([heads.MAX_LEAVES]),
        op.const([heads.NMS_IOU], np.float32),
        score_threshold[None].unwrap_spox(),
    )
    kept_indices = nd.asarray(selected)[:, 2]
    kept = nd.take(xyxy, kept_indices, axis=0)[:, None, :]
    sides = nd.minimum(kept[..., 2:], xyxy[:, 2:]) - nd.maximum(kept[..., :2], xyxy[:, :2])
    intersections = nd.prod(nd.maximum(sides, 0.0), axis=2)
    kept_areas, areas = (nd.prod(box[..., 2:] - box[..., :2], axis=-1) for box in (kept, xyxy))
    iou = intersections / nd.maximum(kept_areas + areas - intersections, 1e-9)
    # A box votes only for the first kept box that suppresses it.
    suppression_counts = nd.cumulative_sum((iou >= heads.NMS_IOU).astype(nd.float32), axis=0)
    is_eligible = (scores >= heads.MIN_BOX_SCORE) | (scores >= score_threshold)
    is_voter = (iou >= heads.VOTING_IOU) & (suppression_counts < 2) & is_eligible
    votes = nd.where(is_voter, scores**2 + 1e-12, 0.0)
    merged = multiply_matrices(votes, xyxy) / votes.sum(axis=1, keepdims=True)
    return merged, nd.take(scores, kept_indices)
