"""Baseline two-stage detectors.

The network returns `boxes` and `scores` like a one-stage detector, and `features`, from which the
second stage in `CLASSIFIER_FILE` classifies any box.
"""

from leafscope.core.types import Array
from leafscope.diagnosis.predictors.detector import DetectorAnalysis
from leafscope.imaging.geometry import rescale_boxes
from leafscope.inference.model_directory import CLASSIFIER_FILE


class TwoStageAnalysis(DetectorAnalysis):
    """A detector's analysis with a separate classification stage."""

    def predict_classes(self, xyxy: Array) -> Array:
        """Run the second stage on boxes `xyxy` (n, 4)."""
        classifier = self._predictor.sessions[CLASSIFIER_FILE]
        boxes = rescale_boxes(xyxy, self.size, self._predictor.input_size)
        return classifier(features=self._get_outputs()[2], boxes=boxes)[0]
