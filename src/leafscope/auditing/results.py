"""The result of an audit.

The field names of these models are the keys of `audit --json` and `report.json`: never rename or
reorder them. Photos are identified by their path relative to the data set's root.
"""

from collections import Counter
from typing import Any, Literal, NamedTuple

from leafscope.core.types import Box
from leafscope.inference.model_directory import FrozenModel

SCHEMA_VERSION = 1

DuplicateKind = Literal["identical", "resaved", "mirrored", "rotated", "cropped", "retouched"]


class AuditPhoto(FrozenModel):
    """A photo with its split and its distinct labels."""

    path: str
    split: str
    labels: tuple[str, ...]


class DuplicateGroup(FrozenModel):
    """Near-duplicates of one image. `kinds` are the ways in which they differ."""

    photos: tuple[AuditPhoto, ...]
    kinds: tuple[DuplicateKind, ...]
    across_splits: bool


class AuditAnnotation(FrozenModel):
    """The label of one box, or of the whole photo if `box` is None."""

    path: str
    split: str
    label: str
    box: Box | None = None


class LabelConflict(FrozenModel):
    """Two labels for one leaf: in two near-duplicates, or in two boxes of one photo."""

    first: AuditAnnotation
    second: AuditAnnotation


class SuspectedMislabel(AuditAnnotation):
    """An annotation that a classifier contradicts. Both probabilities are cross-validated."""

    label_probability: float
    model_label: str
    model_probability: float


class BackgroundBiasTest(FrozenModel):
    """How well the background alone predicts the class.

    Attributes:
        crop: The crop whose classes are compared, or None for all classes.
        classes: The compared classes.
        photos: The number of photos used.
        auroc: The mean one-versus-rest AUROC over `classes`.
        interval: The 95% confidence interval of `auroc`.
        balanced_accuracy: The mean recall over `classes`.
        found: The bias exceeds the reporting thresholds.
    """

    crop: str | None
    classes: tuple[str, ...]
    photos: int
    auroc: float
    interval: tuple[float, float]
    balanced_accuracy: float
    found: bool


class ClassCount(FrozenModel):
    """The size of a class by split. `labels` counts boxes, or photos if there are no boxes."""

    name: str
    photos: dict[str, int]
    labels: dict[str, int]
    missing_from: tuple[str, ...]
    rare: bool


class AuditProblem(FrozenModel):
    """An invalid file or box. `failed` means that `subject` could not be read at all."""

    problem: str
    subject: str
    detail: str = ""
    failed: bool = False


class CheckSummary(NamedTuple):
    """One line of the summary. `finding_count` is None if the data set is too small to check."""

    title: str
    finding_count: int | None
    remark: str


class AuditResult(FrozenModel):
    """Every finding of an audit.

    Attributes:
        dataset: The data set's name.
        layout: The detected layout.
        photos: The photo count of each split.
        labels_checked: The number of labels tested for noise, which excludes very small boxes
            and classes.
        twins: The near-duplicate groups; those that span splits come first.
        conflicts: The leaves that have two different labels.
        suspects: The suspected mislabels, most confident first.
        shortcuts: The background bias tests: over all classes, then within each crop.
        classes: The class sizes, largest first.
        problems: The invalid files and boxes.
    """

    dataset: str
    layout: str
    photos: dict[str, int]
    labels_checked: int
    twins: tuple[DuplicateGroup, ...]
    conflicts: tuple[LabelConflict, ...]
    suspects: tuple[SuspectedMislabel, ...]
    shortcuts: tuple[BackgroundBiasTest, ...]
    classes: tuple[ClassCount, ...]
    problems: tuple[AuditProblem, ...]

    def to_dict(self) -> dict[str, Any]:
        """Return the findings as `leafscope audit --json` prints them."""
        return {"schema": SCHEMA_VERSION, **self.model_dump(mode="json")}

    @property
    def checks(self) -> dict[str, CheckSummary]:
        """The summary of each check, by its anchor in the HTML report."""
        across_count = sum(group.across_splits for group in self.twins)
        within_count = len(self.twins) - across_count
        label_count = sum(sum(counts.labels.values()) for counts in self.classes)
        mislabel_count = len(self.suspects) if self.labels_checked else None
        coverage = f"{self.labels_checked:,} of {label_count:,} labels checked"
        bias_count, bias_remark = None, "too few classes with photos that show a background"
        if self.shortcuts:
            bias_count = sum(test.found for test in self.shortcuts)
            bias_remark = f"AUROC {self.shortcuts[0].auroc:.2f} over all classes; 0.5 is chance"
        sizes = [sum(counts.photos.values()) for counts in self.classes] or [0]
        size_range = f"from {min(sizes):,} to {max(sizes):,} photos per class"
        missing_count = sum(bool(counts.missing_from) for counts in self.classes)
        failures = f"unreadable files: {sum(problem.failed for problem in self.problems)}"
        summaries = {
            "across": ("Near-duplicates across splits", across_count, self._describe_leakage()),
            "within": ("Near-duplicates within a split", within_count, "groups of photos"),
            "conflicts": ("Conflicting labels", len(self.conflicts), "one leaf, two labels"),
            "suspects": ("Suspected mislabels", mislabel_count, coverage),
            "shortcuts": ("Background bias", bias_count, bias_remark),
            "rare": ("Rare classes", sum(counts.rare for counts in self.classes), size_range),
            "missing": ("Classes missing from a split", missing_count, f"of {len(self.classes)}"),
            "problems": ("Invalid files and boxes", len(self.problems), failures),
        }
        return {name: CheckSummary(*summary) for name, summary in summaries.items()}

    def _describe_leakage(self) -> str:
        """State how many photos of each other split have a near-duplicate in `train`."""
        group_splits = [[photo.split for photo in group.photos] for group in self.twins]
        leaked = Counter(split for splits in group_splits if "train" in splits for split in splits)
        splits = [split for split in self.photos if split != "train" and leaked[split]]
        counts = " and ".join(f"{leaked[s]} of {self.photos[s]:,} {s}" for s in splits)
        return f"{counts} photos are in train" if splits else "groups of photos"
