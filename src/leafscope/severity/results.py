"""The severity of one photo and of each of its leaves."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Any, Literal

import numpy as np
import PIL.Image
from scipy import ndimage

from leafscope.core.errors import ImageError
from leafscope.core.types import MASK_LEAF, MASK_LESION, Array, Box, Image, Size
from leafscope.imaging.drawing.annotation import PLOT_PIXELS, BoxAnnotation, annotate_image
from leafscope.imaging.geometry import compute_instance_boxes, resize_pixels, scale_size
from leafscope.knowledge.advice import get_advice
from leafscope.severity.checks import CheckScores, SeverityReason
from leafscope.severity.regions import compute_cell_area, resample_map, rescale_window
from leafscope.trials.measurements import SeverityMeasurement

SCHEMA_VERSION = 1
MASK_PALETTE = (0, 0, 0, 0, 176, 0, 255, 0, 0)
CONTOUR_COLOURS = {MASK_LEAF: (0, 170, 255), MASK_LESION: (255, 0, 220)}
# Of a photo's leaf area. Withheld leaves are often the most diseased, so they must be a small part.
MIN_MEASURED_FRACTION = 0.8

SeverityStatus = Literal["measured", "partial", "withheld", "no_leaf", "error"]


@dataclass(frozen=True, eq=False)
class LeafSegmentation:
    """The mask of one leaf. Boxes and areas are in full-size pixels of the photo.

    Attributes:
        window: The box (4,) that `codes` spans.
        codes: The mask code of each pixel of the leaf's view.
        lesion_areas: The area of each lesion, in descending order.
        scores: The scores of the reliability checks.
    """

    window: Array
    codes: Array
    lesion_areas: tuple[float, ...]
    scores: CheckScores

    @cached_property
    def area(self) -> float:
        """The leaf's area, lesions included."""
        return int(np.count_nonzero(self.codes)) * compute_cell_area(self.codes, self.window)

    @property
    def percent(self) -> float:
        """The lesions' area as a percentage of the leaf's."""
        return 100 * sum(self.lesion_areas) / self.area

    @cached_property
    def box(self) -> Box:
        """The leaf's bounding box."""
        (box,) = compute_instance_boxes(self.codes.clip(0, 1), self.window)
        return tuple(box.round(1).tolist())


def merge_masks(segmentations: Sequence[LeafSegmentation], full_size: Size, size: Size) -> Array:
    """Return the mask codes of a whole photo of `full_size`, resampled to `size`."""
    codes = np.zeros(size[::-1], np.uint8)
    for leaf in segmentations:
        x0, y0, x1, y1 = (round(edge) for edge in rescale_window(leaf.window, full_size, size))
        if x1 > x0 and y1 > y0:
            window = np.array(rescale_window(np.array([x0, y0, x1, y1]), size, full_size))
            leaf_codes = resample_map(leaf.codes, leaf.window, window, (x1 - x0, y1 - y0))
            np.maximum(codes[y0:y1, x0:x1], leaf_codes, out=codes[y0:y1, x0:x1])
    return codes


def _compute_metrics(leaves: list[LeafSegmentation], mm2_per_pixel: float | None) -> dict[str, Any]:
    """Pool `leaves`. All values are None without a leaf, and those in mm² also without a scale."""
    lesion_areas = [area for leaf in leaves for area in leaf.lesion_areas]
    leaf_area = sum(leaf.area for leaf in leaves)
    areas = {
        "leaf_area": leaf_area,
        "lesion_area": sum(lesion_areas),
        "median_lesion": median(lesion_areas) if lesion_areas else None,
        "largest_lesion": max(lesion_areas, default=None),
    }
    percent = round(100 * sum(lesion_areas) / leaf_area, 3) if leaves else None
    metrics = {"severity_percent": percent, "lesion_count": len(lesion_areas) if leaves else None}
    for unit, scale, digits in (("px", 1.0, 1), ("mm2", mm2_per_pixel, 4)):
        for key, area in areas.items():
            value = area * scale if leaves and scale and area is not None else None
            metrics[f"{key}_{unit}"] = value and round(value, digits)
    return metrics


METRIC_KEYS = tuple(_compute_metrics([], None))


@dataclass(frozen=True)
class MeasuredLeaf:
    """The severity of one leaf.

    Attributes:
        segmentation: The leaf's mask and areas.
        reason: The failed check, if any. The leaf is then withheld, and every metric is None.
        whole: False if the frame crops the leaf, so that the metrics cover its visible part only.
        mm2_per_pixel: The photo's scale, if it is known.
    """

    segmentation: LeafSegmentation = field(repr=False)
    reason: SeverityReason | None
    whole: bool
    mm2_per_pixel: float | None = None

    @property
    def severity_percent(self) -> float | None:
        """The lesions' area as a percentage of the leaf's, or None if the leaf is withheld."""
        return None if self.reason else round(self.segmentation.percent, 3)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        areas, scale = self.segmentation.lesion_areas, None if self.reason else self.mm2_per_pixel
        return {
            "box": list(self.segmentation.box),
            "reason": self.reason,
            "whole": self.whole,
            **_compute_metrics([] if self.reason else [self.segmentation], scale),
            "lesions_px": None if self.reason else [round(area, 1) for area in areas],
            "lesions_mm2": [round(area * scale, 4) for area in areas] if scale else None,
        }


@dataclass(frozen=True, kw_only=True)
class Severity:
    """The severity of one photo. Its metrics pool the leaves that were measured.

    Attributes:
        source: The photo's name.
        model: The model's name.
        width: The upright photo's width in pixels, or None if it could not be read.
        height: Its height, likewise.
        leaves: The leaves in reading order, withheld ones included.
        mm2_per_pixel: The photo's scale, if it is known.
        error: Why the photo could not be read.
        read_preview: Decodes the photo for `plot`, with at least the given number of pixels.
    """

    source: str
    model: str
    width: int | None = None
    height: int | None = None
    leaves: tuple[MeasuredLeaf, ...] = ()
    mm2_per_pixel: float | None = None
    error: str | None = None
    read_preview: Callable[[int], Image] | None = field(default=None, repr=False, compare=False)

    @property
    def status(self) -> SeverityStatus:
        """One of `measured`, `partial`, `withheld`, `no_leaf` and `error`.

        It is `withheld` if less than 80% of the leaf area passed the checks, and `partial` if
        that much passed but some leaves did not.
        """
        if not self.leaves:
            return "error" if self.error else "no_leaf"
        if not self._pooled_leaves:
            return "withheld"
        return "measured" if len(self._pooled_leaves) == len(self.leaves) else "partial"

    @property
    def severity_percent(self) -> float | None:
        """Lesion area as a percentage of leaf area, if the status is `measured` or `partial`."""
        percent: float | None = _compute_metrics(self._pooled_leaves, None)["severity_percent"]
        return percent

    @property
    def reason(self) -> SeverityReason | None:
        """The reason that accounts for the most withheld leaf area, if any is withheld."""
        areas: Counter[SeverityReason] = Counter()
        for leaf in self.leaves:
            if leaf.reason:
                areas[leaf.reason] += round(leaf.segmentation.area)
        return areas.most_common(1)[0][0] if areas else None

    @property
    def advice(self) -> str | None:
        """An explanation of `reason`, with its remedy."""
        return get_advice(self.reason)

    @property
    def headline(self) -> str:
        """A short description for display."""
        if self.severity_percent is not None:
            return f"{self.severity_percent:.1f}% of the leaf area is diseased"
        if self.reason:
            return f"Not measured: {self.reason.replace('_', ' ')}"
        return "Could not be read" if self.error else "No leaf found"

    @cached_property
    def _pooled_leaves(self) -> list[LeafSegmentation]:
        passed = [leaf.segmentation for leaf in self.leaves if not leaf.reason]
        min_area = MIN_MEASURED_FRACTION * sum(leaf.segmentation.area for leaf in self.leaves)
        return passed if sum(leaf.area for leaf in passed) >= min_area else []

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation. It has the key `error` only if there is an error."""
        return {
            "schema": SCHEMA_VERSION,
            "source": self.source,
            "width": self.width,
            "height": self.height,
            "model": self.model,
            "status": self.status,
            "reason": self.reason,
            "advice": self.advice,
            "mm2_per_pixel": self.mm2_per_pixel,
            **_compute_metrics(self._pooled_leaves, self.mm2_per_pixel),
            "leaves": [leaf.to_dict() for leaf in self.leaves],
            **({"error": self.error} if self.error else {}),
        }

    def to_measurement(self) -> SeverityMeasurement:
        """Return the input of a trial analysis, with bounds that cover the withheld leaves."""
        if not self.leaves:
            return SeverityMeasurement(None, cause="unreadable" if self.error else "no_leaf")
        percent = self.severity_percent
        withheld = [leaf.segmentation.area for leaf in self.leaves if leaf.reason]
        if percent is not None and not withheld:
            return SeverityMeasurement(percent, (percent, percent))
        total = sum(leaf.segmentation.area for leaf in self.leaves)
        lesions = sum(sum(x.segmentation.lesion_areas) for x in self.leaves if not x.reason)
        bounds = 100 * lesions / total, 100 * (lesions + sum(withheld)) / total
        if percent is None:
            return SeverityMeasurement(None, bounds, "withheld")
        return SeverityMeasurement(percent, bounds, None, len(withheld))

    def mask(self, size: Size | None = None) -> PIL.Image.Image:
        """Render the mask of all leaves, withheld ones included.

        Args:
            size: The mask's width and height; by default those of the upright photo.

        Returns:
            A palette image with 0 for background, 1 for leaf and 2 for lesion.

        Raises:
            ImageError: If the photo could not be read.
        """
        if not (self.width and self.height):
            raise ImageError(f"{self.source} has no mask: {self.error}")
        full_size, leaves = (self.width, self.height), [leaf.segmentation for leaf in self.leaves]
        image = PIL.Image.fromarray(merge_masks(leaves, full_size, size or full_size))
        image.putpalette(MASK_PALETTE)
        return image

    def plot(self, caption: bool = True) -> PIL.Image.Image:
        """Draw the contours of leaves in blue and of lesions in magenta on the photo.

        Args:
            caption: Whether to add the leaf and lesion counts and the advice below the headline.

        Returns:
            The annotated RGB image.

        Raises:
            ImageError: If the photo cannot be read.
        """
        if self.read_preview is None:
            raise ImageError(f"{self.source} cannot be drawn: {self.error}")
        image = self.read_preview(PLOT_PIXELS)
        zoom = (PLOT_PIXELS / image.full_size[0] / image.full_size[1]) ** 0.5
        size = scale_size(image.full_size, zoom)
        pixels, codes = resize_pixels(image.pixels, size).copy(), np.asarray(self.mask(size))
        # Contours lie just outside each region, so that they do not hide the lesion itself.
        for code, colour in CONTOUR_COLOURS.items():
            pixels[ndimage.maximum_filter(codes >= code, 5) & (codes < code)] = colour
        boxes = [_annotate_leaf(number, leaf) for number, leaf in enumerate(self.leaves, start=1)]
        lines = self._format_caption() if caption else []
        status = "uncertain" if self.reason else ""
        return annotate_image(Image(pixels, image.full_size), boxes, status, self.headline, lines)

    def _format_caption(self) -> list[str]:
        if not (pooled := self._pooled_leaves):
            return [self.advice or ""]
        metrics = _compute_metrics(pooled, self.mm2_per_pixel)
        text = f"Leaves measured: {len(pooled)} of {len(self.leaves)}. Lesions: {{lesion_count}}."
        if self.mm2_per_pixel:
            text += " They cover {lesion_area_mm2:.1f} of {leaf_area_mm2:.0f} square millimetres."
        return [text.format_map(metrics), self.advice or ""]


def _annotate_leaf(number: int, leaf: MeasuredLeaf) -> BoxAnnotation:
    text = "withheld" if leaf.reason else f"{leaf.severity_percent:.1f}%"
    status = "uncertain" if leaf.reason else ""
    return BoxAnnotation(leaf.segmentation.box, status, (f"{number}  {text}", str(number)))
