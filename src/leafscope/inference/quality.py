"""Photo quality checks: missing colour, colour cast, exposure and blur.

A network gives a margin (a logit) per issue. An issue is reported if its margin exceeds its
threshold, which is 0 for the shipped models. A model that a user fits stores its own thresholds, so
that it accepts the illumination of its training photos, and a copy of the network they apply to.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Literal, TypeVar, cast, get_args

import numpy as np
from pydantic import ValidationError

from leafscope.core.errors import ImageError, ModelError
from leafscope.core.types import RGB, Array, Image
from leafscope.imaging.bands.composites import COLOUR_VIEW, create_encoder_views
from leafscope.inference.arrays import AnyArray, get_namespace, to_float
from leafscope.inference.encoder import Preprocessing
from leafscope.inference.findings import NO_REASON, REASON_CODES, REASONS, QualityIssue
from leafscope.inference.model_directory import SHIPPED_DIRECTORY, FrozenModel
from leafscope.inference.session import OnnxSession
from leafscope.inference.workers import map_in_threads

QUALITY_FILES = QUALITY_THRESHOLDS_FILE, QUALITY_NETWORK_FILE = "quality.json", "quality.onnx"

QUALITY_ISSUES: tuple[QualityIssue, ...] = get_args(QualityIssue)
"""In the order of the network's outputs."""

QUALITY_PREPROCESSING = Preprocessing(patch=14, cells=441)  # independent of any encoder
MAX_SAMPLE_SIZE = 100  # photos on which thresholds are fitted
MIN_FITTED_THRESHOLD = 1.0  # the network was not trained on a fitted model's crop and camera
TRAINING_QUANTILE = 0.9  # of the training photos' margins, so that a few outliers have no effect
MIN_COLOUR_RANGE = 6  # between a coloured pixel's largest and smallest band, in levels of 255
MIN_COLOURED_FRACTION = 0.005  # of the pixels in a colour image

Photo = TypeVar("Photo")


class QualityThresholds(FrozenModel):
    """The content of `QUALITY_THRESHOLDS_FILE`. An issue without a threshold is not checked."""

    format: Literal[1] = 1
    thresholds: dict[QualityIssue, float]


class QualityChecker:
    """The quality network and one model's thresholds.

    Args:
        files: The model's files. The shipped network is used if they include none.
        default_threshold: Applies if `files` has no thresholds. The default disables the check,
            because the illumination that such a model was fitted in is unknown.

    Attributes:
        thresholds: A float32 threshold for each of `QUALITY_ISSUES`.
    """

    def __init__(self, files: Mapping[str, bytes], default_threshold: float = np.inf) -> None:
        self._files = files
        self.thresholds = np.full(len(QUALITY_ISSUES), default_threshold, np.float32)
        if (content := files.get(QUALITY_THRESHOLDS_FILE)) is not None:
            try:
                stored = QualityThresholds.model_validate_json(content).thresholds
            except ValidationError as error:
                message = f"{QUALITY_THRESHOLDS_FILE} is not in format 1; upgrade Leafscope"
                raise ModelError(message) from error
            self.thresholds[:] = [stored.get(issue, np.inf) for issue in QUALITY_ISSUES]

    @cached_property
    def graph(self) -> bytes:
        """The serialised ONNX network."""
        shipped_path = SHIPPED_DIRECTORY / "quality" / QUALITY_NETWORK_FILE
        return self._files.get(QUALITY_NETWORK_FILE) or shipped_path.read_bytes()

    @cached_property
    def _session(self) -> OnnxSession:
        return OnnxSession(self.graph, threads=1)

    def compute_margins(self, preprocessed: Array, boxes: Array, scores: Array) -> Array:
        """Return a logit for each of `QUALITY_ISSUES`, positive if the photo has the issue.

        Args:
            preprocessed: uint8 RGB pixels that `Preprocessing` has resized.
            boxes: float32 leaf boxes (n, 4) in fractions of the frame.
            scores: Their float32 detection scores (n,).
        """
        return self._session(pixels=preprocessed, boxes=boxes, scores=scores)[0]

    def compute_frame_margins(
        self, image: Image, preprocessing: Preprocessing = QUALITY_PREPROCESSING
    ) -> Array | None:
        """Return the margins of the whole frame, or None unless `image` is RGB."""
        if image.bands != RGB:
            return None
        pixels = preprocessing(create_encoder_views(image)[COLOUR_VIEW])
        frame_box = np.array([[0, 0, 1, 1]], np.float32)
        return self.compute_margins(pixels, frame_box, np.ones(1, np.float32))

    def find_issue(self, image: Image) -> QualityIssue | None:
        """Return the whole frame's most evident issue, if any; only RGB images are checked."""
        margins = None if np.isinf(self.thresholds).all() else self.compute_frame_margins(image)
        return None if margins is None else select_issue(margins - self.thresholds)


def select_issue_code(excess: AnyArray) -> AnyArray:
    """Return the reason code of the largest positive `excess` (margins minus thresholds)."""
    xp = get_namespace(excess)
    return xp.where(excess.max() > 0, xp.argmax(excess) + REASON_CODES["colour_cast"], NO_REASON)


def select_issue(excess: Array) -> QualityIssue | None:
    """Return the issue with the largest positive `excess` (margins minus thresholds), if any."""
    return cast(QualityIssue | None, REASONS[select_issue_code(excess)])


def is_colourful(pixels: AnyArray) -> AnyArray:
    """Return a scalar that is true unless the uint8 RGB `pixels` are almost all grey."""
    xp = get_namespace(pixels)
    bands = xp.stack([pixels[::4, ::4, band].astype(xp.float32) for band in range(3)])
    is_coloured = bands.max(axis=0) - bands.min(axis=0) >= MIN_COLOUR_RANGE
    return xp.mean(to_float(is_coloured)) >= MIN_COLOURED_FRACTION


def fit_quality_check(
    photos: Sequence[Photo],
    read: Callable[[Photo], Image],
    preprocessing: Preprocessing = QUALITY_PREPROCESSING,
) -> dict[str, bytes]:
    """Return the `QUALITY_FILES` of a model that is fitted on `photos`.

    `preprocessing` must be the one at which the model runs the check, since blur depends on scale.
    """
    checker = QualityChecker({})

    def compute_photo_margins(photo: Photo) -> Array | None:
        try:
            return checker.compute_frame_margins(read(photo), preprocessing)
        except ImageError:  # the caller's fit reports unreadable photos
            return None

    indices = np.random.default_rng(0).permutation(len(photos))[:MAX_SAMPLE_SIZE]
    results = map_in_threads(compute_photo_margins, (photos[index] for index in indices))
    thresholds = {}
    if margins := [result for result in results if result is not None]:
        # The headroom grows with the margin.
        values = (2 * np.quantile(margins, TRAINING_QUANTILE, 0) + 2).clip(MIN_FITTED_THRESHOLD)
        thresholds = dict(zip(QUALITY_ISSUES, values.astype(float).round(1).tolist(), strict=True))
    content = QualityThresholds(thresholds=thresholds).model_dump_json().encode()
    return {QUALITY_THRESHOLDS_FILE: content, QUALITY_NETWORK_FILE: checker.graph}
