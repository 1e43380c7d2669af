"""Baseline one-stage detectors.

The network returns `boxes` (n, 4) in input pixels, `scores` (n,) and `probabilities` (n, labels).
"""

import numpy as np

from leafscope.core.types import Array
from leafscope.diagnosis.predictors.baseline import BaselineAnalysis
from leafscope.imaging import geometry
from leafscope.inference.heads import NMS_IOU, Detections, merge_boxes


class DetectorAnalysis(BaselineAnalysis):
    """Detects and classifies leaves from one pass of the network."""

    def predict_leaf_probability(self) -> float:
        """Return the best box's score."""
        return float(self._get_outputs()[1].max())

    def detect_leaves(self, min_score: float) -> Detections:
        """Return the boxes that reach `min_score`, and always the best box."""
        return merge_boxes(self._compute_proposals(), self._get_outputs()[1], min_score)

    def predict_classes(self, xyxy: Array) -> Array:
        """Average the proposals that overlap each box, as the network cannot take boxes."""
        (_, scores, probabilities), proposals = self._get_outputs(), self._compute_proposals()
        averages = np.empty((len(xyxy), probabilities.shape[1]))
        for average, box in zip(averages, xyxy, strict=True):
            iou = geometry.compute_iou(box[None], proposals)[0]
            overlaps = iou >= min(NMS_IOU, iou.max())
            votes = scores[overlaps].astype(float) ** 2 + 1e-12
            average[:] = np.average(probabilities[overlaps], axis=0, weights=votes)
        return averages

    def _compute_proposals(self) -> Array:
        xyxy = geometry.rescale_boxes(self._get_outputs()[0], self._predictor.input_size, self.size)
        return geometry.clip_boxes(xyxy, self.size)
