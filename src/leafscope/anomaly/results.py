"""The result of scoring one photo."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
import PIL.Image

from leafscope.core.errors import ImageError
from leafscope.core.types import Array, Image
from leafscope.imaging.drawing.annotation import PLOT_PIXELS, annotate_image
from leafscope.imaging.drawing.heatmap import overlay_heatmap
from leafscope.inference.findings import QualityIssue
from leafscope.knowledge.advice import get_advice

SCHEMA_VERSION = 1
HEADLINES = {
    "anomalous": "Abnormal",
    "normal": "Like the healthy leaves",
    "uncertain": "Retake the photo",
    "no_leaf": "No leaf found",
    "error": "Could not be read",
}

AnomalyStatus = Literal["normal", "anomalous", "uncertain", "no_leaf", "error"]


@dataclass(frozen=True)
class Anomaly:
    """One photo's anomaly score.

    Attributes:
        source: The photo's path, or a placeholder for one in memory.
        status: `normal`, `anomalous`, `uncertain`, `no_leaf` or `error`.
        model: The model's name.
        threshold: A higher `score` is anomalous.
        score: The overall score; None after an error.
        cue: The score component that gave `score`, as a key of `scores`.
        scores: The score of each component.
        width: The width of the upright photo in pixels.
        height: Its height in pixels.
        reason: The photo quality issue that made the status `uncertain`.
        error: Why the photo could not be read.
        heat: A coarse grid over the photo, NaN outside the leaf, in standard deviations above the
            top cells of a typical healthy leaf. It locates anomalies; it is not a lesion mask.
        read_preview: Reads the photo as 8-bit RGB with about a given number of pixels.
    """

    source: str
    status: AnomalyStatus
    _: KW_ONLY
    model: str
    threshold: float
    score: float | None = None
    cue: str | None = None
    scores: dict[str, float] = field(default_factory=dict)
    width: int | None = None
    height: int | None = None
    reason: QualityIssue | None = None
    error: str | None = None
    heat: Array | None = field(default=None, repr=False, compare=False)
    read_preview: Callable[[int], Image] | None = field(default=None, repr=False, compare=False)

    @property
    def anomalous(self) -> bool | None:
        """Whether `score` exceeds `threshold`; None after an error or a quality issue."""
        return None if self.score is None or self.reason else self.score > self.threshold

    @property
    def advice(self) -> str | None:
        """How to correct the quality issue in `reason`."""
        return get_advice(self.reason)

    @property
    def headline(self) -> str:
        """The status as a short phrase."""
        return HEADLINES[self.status]

    @property
    def spot(self) -> tuple[int, int] | None:
        """The (x, y) centre of the highest-scoring cell, in pixels of the upright photo."""
        if self.heat is None or not (self.width and self.height):
            return None
        rows, columns = self.heat.shape
        row, column = divmod(int(np.nanargmax(self.heat)), columns)
        return int((column + 0.5) / columns * self.width), int((row + 0.5) / rows * self.height)

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `anomaly score --json` prints; `error` is omitted if unset."""
        return {
            "schema": SCHEMA_VERSION,
            "source": self.source,
            "width": self.width,
            "height": self.height,
            "model": self.model,
            "status": self.status,
            "score": self.score,
            "threshold": self.threshold,
            "anomalous": self.anomalous,
            "cue": self.cue,
            "scores": self.scores,
            "reason": self.reason,
            "advice": self.advice,
            "spot": self.spot and list(self.spot),
        } | ({"error": self.error} if self.error else {})

    def draw_heat_map(self, pixel_count: int = PLOT_PIXELS) -> Image:
        """Overlay `heat` on the photo, resized to about `pixel_count` pixels."""
        if self.heat is None or self.read_preview is None:
            raise ImageError(f"{self.source} cannot be drawn: {self.error}")
        return overlay_heatmap(self.read_preview(pixel_count), self.heat, pixel_count)

    def plot(self, caption: bool = True) -> PIL.Image.Image:
        """Draw the heat map over the photo.

        Args:
            caption: Add the status and the score below the image.

        Returns:
            An RGB image.

        Raises:
            ImageError: The photo could not be read.
        """
        image = self.draw_heat_map()
        if not caption:
            return PIL.Image.fromarray(image.pixels)
        text = f"Score {self.score:.3g}; the threshold is {self.threshold:.3g}."
        if len(self.scores) > 1:
            text += f" The cue is {self.cue}."
        return annotate_image(image, [], self.status, self.headline, [self.advice or text])
