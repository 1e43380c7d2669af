"""What the predictors of all published methods share.

Their network, in `BASELINE_FILE`, takes uint8 `pixels` (1, side, side, 3). The modules
`classifier`, `detector` and `two_stage` describe its outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache

import numpy as np

from leafscope.core.types import Array, Image
from leafscope.diagnosis.manifest import BASELINE_FILE, ModelFiles, ModelSpec
from leafscope.imaging.geometry import resize_pixels
from leafscope.inference.findings import Leaf
from leafscope.inference.heads import Detections, LeafScores
from leafscope.inference.quality import is_colourful
from leafscope.inference.session import OnnxSession


class BaselinePredictor:
    """A `Predictor` for a published method, whose outputs the class `analysis` interprets."""

    def __init__(
        self, spec: ModelSpec, files: ModelFiles, threads: int, analysis: type["BaselineAnalysis"]
    ) -> None:
        assert spec.baseline
        self.min_pixels, self.input_size = spec.baseline.min_pixels, (spec.baseline.side,) * 2
        self.sessions = {name: OnnxSession(files[name], threads) for name in spec.file_names}
        self.disease_weights = np.array([not spec.is_healthy(name) for name in spec.labels], float)
        if spec.baseline.target == "leaves":  # the label `leaf` says nothing about health
            self.disease_weights[:] = 0.5
        self._analysis_type = analysis

    def analyse_image(self, image: Image) -> "BaselineAnalysis":
        """Resize `image`; the network runs when its outputs are first needed."""
        return self._analysis_type(image, self)


class BaselineAnalysis(ABC):
    """An `ImageAnalysis` with no quality check, familiarity score or attributions."""

    preprocessed: Array | None = None

    def __init__(self, image: Image, predictor: BaselinePredictor) -> None:
        self.size, self._pixels, self._predictor = image.full_size, image.pixels, predictor
        pixels = resize_pixels(image.pixels, predictor.input_size)
        self.has_colour = bool(is_colourful(pixels))
        self._get_outputs = cache(lambda: predictor.sessions[BASELINE_FILE](pixels=pixels[None]))

    @abstractmethod
    def predict_leaf_probability(self) -> float:
        """Return the probability that the image shows any leaf."""

    @abstractmethod
    def detect_leaves(self, min_score: float) -> Detections:
        """Return the boxes that reach `min_score`, and always the best box."""

    @abstractmethod
    def predict_classes(self, xyxy: Array) -> Array:
        """Return the class probabilities (n, labels) of boxes `xyxy` (n, 4)."""

    def classify_boxes(self, xyxy: Array) -> LeafScores:
        """Classify `xyxy` (n, 4); the disease probability is the total of the diseased labels."""
        probabilities = self.predict_classes(xyxy)
        disease_probability = probabilities @ self._predictor.disease_weights
        return LeafScores(probabilities, disease_probability, np.zeros(len(xyxy)))

    def compute_attributions(self, leaves: Sequence[Leaf]) -> list[Array]:
        """Return an empty grid for each leaf."""
        return [np.zeros((0, 0)) for _ in leaves]
