"""The interface between `Model` and the networks of any kind of diagnosis model."""

from collections.abc import Sequence
from typing import Protocol

from leafscope.core.types import Array, Image, Size
from leafscope.inference.findings import Leaf
from leafscope.inference.heads import Detections, LeafScores


class ImageAnalysis(Protocol):
    """The cached network outputs for one image. Boxes are in full-size pixels.

    Attributes:
        size: The full-size width and height.
        has_colour: False for a grey RGB image, in which symptoms cannot be assessed.
        preprocessed: The input for the quality check, or None if the check does not apply.
    """

    size: Size
    has_colour: bool
    preprocessed: Array | None

    def predict_leaf_probability(self) -> float:
        """Return the probability that the image shows any leaf."""

    def detect_leaves(self, min_score: float) -> Detections:
        """Return the boxes that reach `min_score`, and always the best box."""

    def classify_boxes(self, xyxy: Array) -> LeafScores:
        """Classify the leaves in any boxes `xyxy` (n, 4)."""

    def compute_attributions(self, leaves: Sequence[Leaf]) -> list[Array]:
        """Return a grid for each leaf of the support for its label, from 0 to 1; may be empty."""


class Predictor(Protocol):
    """A model's sessions. It is thread-safe; images should be decoded at `min_pixels` or more."""

    min_pixels: int

    def analyse_image(self, image: Image) -> ImageAnalysis:
        """Run the networks whose outputs all leaves of `image` share."""
