"""Statuses, reason codes and the result for one leaf, which diagnosis and severity both use."""

from dataclasses import asdict
from typing import Annotated, Any, Literal, get_args

from pydantic import ConfigDict, Field, computed_field
from pydantic.dataclasses import dataclass

from leafscope.core.types import Box
from leafscope.knowledge.labels import describe, get_crop

Health = Literal["healthy", "diseased"]
LeafStatus = Literal[Health, "uncertain"]
Status = Literal[LeafStatus, "no_leaf", "error"]
QualityIssue = Literal["colour_cast", "underexposed", "overexposed", "blurred"]
PhotoIssue = Literal["no_colour", QualityIssue]
LeafIssue = Literal[
    "unfamiliar", "other_crop", "may_be_sick", "may_be_healthy", "low_confidence", "crop_needed"
]
Reason = Literal[PhotoIssue, "weak_box", LeafIssue, "not_named", "few_diseased_leaves"]
Probability = Annotated[float, Field(ge=0, le=1)]

PHOTO_ISSUES: tuple[PhotoIssue, ...] = get_args(PhotoIssue)
"""The reasons that require a new photo; the predicted label is then unreliable."""

# In arrays, a status or a reason is represented by its code: its index in these tuples. The
# decision rules rely on the order of the reasons.
STATUSES: tuple[Status, ...] = get_args(Status)
REASONS: tuple[Reason | None, ...] = (None, *get_args(Reason))
REASON_CODES = {reason: code for code, reason in enumerate(REASONS)}
HEALTHY, DISEASED, UNCERTAIN, NO_LEAF_STATUS = range(4)
HEALTH_VALUES: tuple[Health | None, ...] = (*get_args(Health), None)  # by leaf status code
NO_CROP = -1  # the crop index for an unknown crop
NO_REASON = REASON_CODES[None]

# By `health`: the text after the crop's name, and the headline if the crop is unknown.
_UNCERTAIN_HEADLINES = {
    "diseased": ("diseased, cause unknown", "Abnormal, cause unknown"),
    "healthy": ("looks healthy", "Looks healthy, crop unknown"),
    None: ("uncertain", "Uncertain"),
}


def format_crop(crop: str) -> str:
    """Return a crop's name for display, such as `Black gram` for `black_gram`."""
    return (crop[:1].upper() + crop[1:]).replace("_", " ")


@dataclass(frozen=True)
class Candidate:
    """A label and its probability."""

    label: str
    probability: Probability


@dataclass(frozen=True)
class LeafSeverity:
    """The diseased percentage of a leaf's area, or the reason why it is withheld."""

    severity_percent: float | None = None
    lesion_count: int | None = None
    severity_reason: str | None = None

    def __str__(self) -> str:
        """Format the percentage for a caption."""
        if self.severity_percent is None:
            return "area withheld"
        return f"{self.severity_percent:.1f}% of area"


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The fields that `Leaf` and `Diagnosis` share.

    Attributes:
        status: The decision.
        candidates: The most probable labels, in descending order of probability.
        conditions: Every disease that was found with confidence.
        abnormal: Whether the leaf is clearly diseased, although no label fits.
        reason: Why the status is `uncertain`.
        crop: The crop, if it is known; it can be although the status is `uncertain`.
        health: `healthy` or `diseased`, if that is known; likewise.
    """

    status: Status
    candidates: tuple[Candidate, ...] = ()
    conditions: Annotated[tuple[str, ...], Field(description="Every disease found.")] = ()
    abnormal: Annotated[bool, Field(description="Clearly diseased, but no label fits.")] = False
    reason: Annotated[Reason | None, Field(description="Why the status is uncertain.")] = None
    crop: Annotated[str | None, Field(description="The crop, if it is known.")] = None
    health: Annotated[Health | None, Field(description="Set if known, whatever the label.")] = None

    def __post_init__(self) -> None:
        """Set the `crop` and `health` that other fields imply, since stored JSON may lack them."""
        if self.status in ("healthy", "diseased"):
            object.__setattr__(self, "crop", get_crop(self.label or "") or None)
            object.__setattr__(self, "health", self.status)
        elif self.abnormal:
            object.__setattr__(self, "health", "diseased")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def label(self) -> str | None:
        """The most probable label, even if the status is `uncertain`."""
        return self.candidates[0].label if self.candidates else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def confidence(self) -> float | None:
        """The probability of `label`."""
        return self.candidates[0].probability if self.candidates else None

    @property
    def headline(self) -> str:
        """A short description for display, such as the disease's common name."""
        if self.status == "uncertain":
            with_crop, without_crop = _UNCERTAIN_HEADLINES[self.health]
            return f"{format_crop(self.crop)}, {with_crop}" if self.crop else without_crop
        if self.label is None:
            return "No leaf found" if self.status == "no_leaf" else "Could not be read"
        return ", ".join(describe(label).name for label in self.conditions or [self.label])

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation."""
        candidates = [{"label": c.label, "probability": c.probability} for c in self.candidates]
        return {
            "status": self.status,
            "label": self.label,
            "confidence": self.confidence,
            "conditions": list(self.conditions),
            "abnormal": self.abnormal,
            "reason": self.reason,
            "crop": self.crop,
            "health": self.health,
            "candidates": candidates,
        }


@dataclass(frozen=True, kw_only=True, config=ConfigDict(allow_inf_nan=False))
class Leaf(Finding):
    """The result for one detected leaf.

    Attributes:
        box: x0, y0, x1, y1 in pixels of the upright photo.
        score: The detector's probability that the box is a leaf.
        severity_percent: The diseased percentage of the leaf's area, if it was measured.
        lesion_count: The number of lesions, if severity was measured.
        severity_reason: Why the severity is withheld.
    """

    status: LeafStatus
    candidates: Annotated[tuple[Candidate, ...], Field(min_length=1)]
    box: Annotated[Box, Field(description="x0, y0, x1, y1 in pixels of the upright photo.")]
    score: Annotated[Probability, Field(description="The probability that the box is a leaf.")]
    severity_percent: float | None = None
    lesion_count: int | None = None
    severity_reason: Annotated[str | None, Field(description="Why severity is withheld.")] = None

    @property
    def severity(self) -> LeafSeverity | None:
        """The severity fields together, or None if severity was not requested."""
        values = self.severity_percent, self.lesion_count, self.severity_reason
        return None if values == (None, None, None) else LeafSeverity(*values)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON representation; it has the severity keys only if they were requested."""
        severity = asdict(self.severity) if self.severity else {}
        return {"box": list(self.box), "score": self.score, **super().to_dict(), **severity}
