"""The result of `diagnose`. It also validates and documents the JSON that `to_dict` returns."""

from collections.abc import Callable
from dataclasses import field
from typing import Annotated, Any

import PIL.Image
from pydantic import Field, TypeAdapter, computed_field
from pydantic.dataclasses import dataclass
from pydantic.json_schema import SkipJsonSchema

from leafscope.core.errors import ImageError
from leafscope.core.types import Image
from leafscope.imaging.drawing.annotation import PLOT_PIXELS, BoxAnnotation, annotate_image
from leafscope.inference.findings import PHOTO_ISSUES, Candidate, Finding, Leaf
from leafscope.knowledge.advice import get_advice
from leafscope.knowledge.labels import describe

SCHEMA_VERSION = 1

PreviewReader = Callable[[int], Image]
"""Reads a photo as 8-bit RGB, with about the given number of pixels or more."""

_OutsideJson = Annotated[SkipJsonSchema[PreviewReader | None], Field(exclude=True)]


@dataclass(frozen=True, kw_only=True)
class Diagnosis(Finding):
    """The result for one photo.

    Attributes:
        source: The photo's path, or a placeholder for a photo in memory.
        model: The model's name.
        width: The width of the upright photo in pixels.
        height: The height of the upright photo in pixels.
        leaves: The detected leaves, in descending order of score.
        tiles: The number of tiles that were analysed besides the whole frame.
        error: Why the photo could not be read, if the status is `error`.
        read_preview: Reads the photo for `plot`. It is not part of the JSON.
    """

    source: str
    model: str
    width: int | None = None
    height: int | None = None
    leaves: tuple[Leaf, ...] = ()
    tiles: Annotated[int, Field(description="Tiles analysed besides the whole frame.", ge=0)] = 0
    error: str | None = None
    read_preview: _OutsideJson = field(default=None, repr=False, compare=False)

    @staticmethod
    def from_json(text: str | bytes) -> "Diagnosis":
        """Parse and validate the JSON of `to_dict`."""
        return _ADAPTER.validate_json(text)

    @computed_field(alias="schema")  # type: ignore[prop-decorator]
    @property
    def schema_version(self) -> int:
        """The version of the JSON format."""
        return SCHEMA_VERSION

    @computed_field  # type: ignore[prop-decorator]
    @property
    def advice(self) -> str | None:
        """What the user can do about an uncertain result."""
        return get_advice(self.reason)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def diseased_fraction(self) -> float | None:
        """The diseased or abnormal fraction of `leaves`, without weak boxes; None without any."""
        flags = [leaf.health == "diseased" for leaf in self.leaves if leaf.reason != "weak_box"]
        return round(sum(flags) / len(flags), 4) if flags else None

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation; it has the key `error` only if there is one."""
        return {
            "schema": self.schema_version,
            "source": self.source,
            "width": self.width,
            "height": self.height,
            "model": self.model,
            **super().to_dict(),
            "advice": self.advice,
            "diseased_fraction": self.diseased_fraction,
            "tiles": self.tiles,
            "leaves": [leaf.to_dict() for leaf in self.leaves],
            **({"error": self.error} if self.error else {}),
        }

    def plot(self, caption: bool = True) -> PIL.Image.Image:
        """Draw the photo with a numbered box around each leaf.

        Args:
            caption: Whether to add the advice and the disease's description below the headline.

        Returns:
            The annotated image.

        Raises:
            ImageError: If the photo cannot be read, or this result has no photo attached.
        """
        if self.read_preview is None:
            cause = self.error or "no photo is attached"
            raise ImageError(f"{self.source} cannot be drawn: {cause}")
        boxes = [
            BoxAnnotation(leaf.box, leaf.status, (f"{number}  {_format_title(leaf)}", str(number)))
            for number, leaf in enumerate(self.leaves, start=1)
        ]
        image, lines = self.read_preview(PLOT_PIXELS), self._build_caption() if caption else []
        return annotate_image(image, boxes, self.status, _format_title(self), lines)

    def _build_caption(self) -> list[str]:
        lines = []
        if self.status == "uncertain":
            if self.reason not in ("not_named", *PHOTO_ISSUES):
                lines.append(f"Closest: {', '.join(map(_format_candidate, self.candidates[:2]))}.")
            lines.append(self.advice or "")
        if len(self.conditions) == 1:
            lines += describe(self.conditions[0]).notes
        numbers_by_headline: dict[str, list[str]] = {}
        severities = []
        for number, leaf in enumerate(self.leaves, start=1):
            numbers_by_headline.setdefault(leaf.headline, []).append(str(number))
            severities += [f"{number}: {leaf.severity}."] if leaf.severity else []
        groups = numbers_by_headline.items()
        if self.tiles and self.leaves:
            lines.append(f"{self.diseased_fraction or 0:.0%} of the leaves look diseased.")
            counts = (f"{name}: {len(numbers)} of {len(self.leaves)}." for name, numbers in groups)
            lines.append("   ".join(counts))
        elif len(self.leaves) > 1:
            lines.append("   ".join(f"{name}: {', '.join(numbers)}." for name, numbers in groups))
        return [*lines, "Lesions on leaf " + "   ".join(severities)] if severities else lines


_ADAPTER = TypeAdapter(Diagnosis)


def format_percent(probability: float) -> str:
    """Format a probability as a percentage of at most 99%, since no photo proves a diagnosis."""
    return f"{min(probability, 0.99):.0%}"


def _format_candidate(candidate: Candidate) -> str:
    return f"{describe(candidate.label).name} {format_percent(candidate.probability)}"


def _format_title(finding: Finding) -> str:
    if finding.status == "uncertain" or finding.confidence is None or len(finding.conditions) > 1:
        return finding.headline
    return f"{finding.headline}  {format_percent(finding.confidence)}"
