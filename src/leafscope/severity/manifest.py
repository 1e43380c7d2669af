"""The manifest and file names of a severity model directory."""

from typing import Literal

from pydantic import PositiveInt

from leafscope.inference.capture_reader import CaptureReader
from leafscope.inference.model_directory import FrozenModel, Manifest
from leafscope.severity.checks import DEFAULT_THRESHOLDS, SeverityReason

SEGMENTER_FILE, CORRECTION_FILE = "outliner.onnx", "head.npy"
DEFAULT_LEAF_PIXELS = 70_000


class SeverityFitMetrics(FrozenModel):
    """Agreement with the user's masks: cross-validated, and before fitting.

    `masks` is their number. A concordance is None if all masks have the same severity.
    """

    masks: int
    concordance: float | None
    lesion_iou: float
    concordance_before: float | None
    lesion_iou_before: float


class SeveritySpec(Manifest):
    """The manifest of a severity model.

    Attributes:
        leaf_pixels: The area in pixels to which each leaf is resized for segmentation.
        limits: The lowest score that passes each check.
        reader: The bands that a fitted model requires. The shipped model accepts any.
        fit: The metrics of a fitted model.
    """

    task: Literal["severity"] = "severity"
    leaf_pixels: PositiveInt = DEFAULT_LEAF_PIXELS
    limits: dict[SeverityReason, float] = DEFAULT_THRESHOLDS
    reader: CaptureReader | None = None
    fit: SeverityFitMetrics | None = None
