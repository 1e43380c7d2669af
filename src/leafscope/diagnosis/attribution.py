"""Attribution maps: which cells of a leaf support its predicted label."""

import numpy as np

from leafscope.core.types import Array
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.inference.findings import Leaf
from leafscope.inference.heads import LeafScores

MIN_LOGIT_RANGE = 3.0  # a leaf whose cells differ by less gets a proportionally fainter map


def compute_attribution(leaf: Leaf, xyxy: Array, scores: LeafScores, spec: ModelSpec) -> Array:
    """Return each cell's support for the label of `leaf`, from 0 (its median cell) to 1.

    Args:
        leaf: A leaf of the image.
        xyxy: The box (cells, 4) of each grid cell.
        scores: The model's output for each of those boxes.
        spec: The model's manifest.
    """
    label = leaf.candidates[0].label
    support = _compute_logit(scores.probabilities[:, spec.labels.index(label)])
    support += _compute_logit(scores.disease_probability) * (-1 if spec.is_healthy(label) else 1)
    centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2
    is_inside = ((centres >= leaf.box[:2]) & (centres <= leaf.box[2:])).all(axis=1)
    median, maximum = np.quantile(support[is_inside], [0.5, 1]) if is_inside.any() else (0, 0)
    relative_support = (support - median) / max(maximum - median, MIN_LOGIT_RANGE)
    return np.asarray(is_inside * relative_support.clip(0, 1))


def _compute_logit(probability: Array) -> Array:
    probability = probability.astype(float).clip(1e-6, 1 - 1e-6)
    return np.asarray(np.log(probability / (1 - probability)))
