"""Baseline classifiers, whose network returns `probabilities` (1, labels)."""

import numpy as np

from leafscope.core.types import Array
from leafscope.diagnosis.manifest import BASELINE_FILE
from leafscope.diagnosis.predictors.baseline import BaselineAnalysis
from leafscope.imaging import geometry
from leafscope.inference.heads import Detections


class ClassifierAnalysis(BaselineAnalysis):
    """Treats the whole image as one leaf, and classifies any other box by cropping it."""

    def predict_leaf_probability(self) -> float:
        """Return 1, since a classifier has no leaf-presence output."""
        return 1.0

    def detect_leaves(self, min_score: float) -> Detections:
        """Return the whole frame with a score of 1."""
        return Detections(geometry.create_frame_box(self.size), np.ones(1, np.float32))

    def predict_classes(self, xyxy: Array) -> Array:
        """Run the network on a crop of each box."""
        boxes = geometry.rescale_boxes(xyxy, self.size, self._pixels.shape[1::-1])
        return np.concatenate([self._classify_crop(box) for box in boxes])

    def _classify_crop(self, box: Array) -> Array:
        crop = geometry.crop_box(self._pixels, box)
        if crop.shape == self._pixels.shape:
            return self._get_outputs()[0]
        pixels = geometry.resize_pixels(crop, self._predictor.input_size)
        return self._predictor.sessions[BASELINE_FILE](pixels=pixels[None])[0]
