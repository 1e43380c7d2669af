"""The check for lighting in which lesions cannot be segmented: colour cast and bad exposure."""

import numpy as np

from leafscope.core.types import Array
from leafscope.imaging import geometry
from leafscope.inference import quality
from leafscope.inference.findings import QualityIssue
from leafscope.inference.quality import QUALITY_PREPROCESSING
from leafscope.severity.regions import RegionReader

MAX_CHECKED_LEAVES = 5
MIN_THRESHOLD = 2.0  # a logit; pure white, black or coloured backgrounds raise the margins a little


def find_lighting_issue(
    reader: RegionReader, xyxy: Array, checker: quality.QualityChecker
) -> QualityIssue | None:
    """Return the colour cast or exposure issue of the largest leaves in `xyxy` (n, 4), if any.

    Each leaf's own view is checked, since a whole scan is mostly white or black background.
    """
    thresholds = np.maximum(checker.thresholds, MIN_THRESHOLD)
    # An enlarged small leaf looks blurred, and real blur fails the segmentation's own checks.
    thresholds[quality.QUALITY_ISSUES.index("blurred")] = np.inf
    if not reader.is_rgb or np.isinf(thresholds).all():
        return None
    margins = []
    for box in xyxy[np.argsort(-geometry.compute_areas(xyxy))[:MAX_CHECKED_LEAVES]]:
        window = reader.pad_box(box)
        view = QUALITY_PREPROCESSING(reader.read_view(window, QUALITY_PREPROCESSING.pixel_count))
        if quality.is_colourful(view):
            fractions = (box - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)
            boxes = fractions[None].astype(np.float32)
            margins.append(checker.compute_margins(view, boxes, np.ones(1, np.float32)))
    return quality.select_issue(np.median(margins, axis=0) - thresholds) if margins else None
