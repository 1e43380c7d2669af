"""The small networks on the encoder's features: leaf presence, detector, classifier and tissue."""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from leafscope.core.types import Array
from leafscope.imaging import geometry
from leafscope.inference import model_directory
from leafscope.inference.arrays import AnyArray
from leafscope.inference.encoder import SHALLOW_BLOCK_COUNT, FeatureMap
from leafscope.inference.session import OnnxSession
from leafscope.inference.tissue import TissueMap

MAX_LEAVES = 100
MIN_BOX_SCORE = 0.001
NMS_IOU = 0.5  # a box with this overlap or more is suppressed as a duplicate
VOTING_IOU = 0.65  # a box with this overlap or more contributes to the kept box's edges


class Detections(NamedTuple):
    """Leaf boxes `xyxy` (n, 4) and their `scores` (n,), in descending order of score."""

    xyxy: Array
    scores: Array


class LeafScores(NamedTuple):
    """A classifier's output for n boxes.

    Attributes:
        probabilities: Class probabilities (n, labels), given that the leaf has one of the labels.
        disease_probability: The probability (n,) that the leaf is diseased, whatever its crop.
        familiarity: A score (n,) that is higher for leaves like the crops in the training set.
        presence: Independent probabilities (n, labels) of each label, for multi-label models.
    """

    probabilities: AnyArray
    disease_probability: AnyArray
    familiarity: AnyArray
    presence: AnyArray | None = None


class HeadNetworks:
    """Runs the heads in `files`, keyed by stored file name. Boxes are in grid cells.

    Each session is created on first use, so `files` may hold graphs that are never run.
    """

    def __init__(self, files: Mapping[str, bytes], threads: int) -> None:
        self._get_session = cache(lambda name: OnnxSession(files[name], threads))

    def predict_leaf_probability(self, features: FeatureMap) -> float:
        """Return the probability that the image shows any leaf."""
        presence_head = self._get_session(model_directory.PRESENCE_HEAD_FILE)
        return float(presence_head(summary=features.summary[None])[0][0])

    def detect_leaves(self, features: FeatureMap, min_score: float) -> Detections:
        """Return the boxes that reach `min_score`, and always the best box."""
        detector = self._get_session(model_directory.DETECTOR_FILE)
        xyxy, scores = detector(patches=features.patches[None])
        return merge_boxes(geometry.clip_boxes(xyxy[0], features.grid), scores[0], min_score)

    def classify_boxes(self, features: FeatureMap, xyxy: Array) -> LeafScores:
        """Classify the leaves in `xyxy` (n, 4)."""
        classifier = self._get_session(model_directory.CLASSIFIER_FILE)
        inputs = {"patches": features.patches[None], "summary": features.summary[None]}
        return LeafScores(*classifier(**inputs, boxes=xyxy[None].astype(np.float32)))

    def predict_tissue(self, features: FeatureMap) -> TissueMap:
        """Predict leaf and symptom for each cell, from the shallow blocks of `features`."""
        cells = features.cells[:, : SHALLOW_BLOCK_COUNT * features.block_channels]
        outputs = self._get_session(model_directory.TISSUE_HEAD_FILE)(cells=cells)
        return TissueMap(*(output.reshape(features.grid[::-1]) for output in outputs))


def merge_boxes(xyxy: Array, scores: Array, min_score: float) -> Detections:
    """Apply non-maximum suppression with box voting; the best box is kept whatever its score."""
    order = np.argsort(-scores, kind="stable")[: max(1, np.count_nonzero(scores >= MIN_BOX_SCORE))]
    xyxy, scores = xyxy[order], scores[order]
    kept_boxes, kept_scores = [], []
    for _ in range(MAX_LEAVES):
        iou = geometry.compute_iou(xyxy[:1], xyxy)[0]
        iou[0] = 1
        votes = np.where(iou >= VOTING_IOU, scores.astype(float) ** 2 + 1e-12, 0)
        kept_boxes.append((xyxy * votes[:, None]).sum(axis=0) / votes.sum())
        kept_scores.append(scores[0])
        xyxy, scores = xyxy[iou < NMS_IOU], scores[iou < NMS_IOU]
        if not len(scores) or scores[0] < min_score:
            break
    return Detections(np.array(kept_boxes, np.float32), np.array(kept_scores, np.float32))
