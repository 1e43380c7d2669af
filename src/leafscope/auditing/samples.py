"""The samples of all splits as one list, which the checks index."""

from typing import NamedTuple

from leafscope.auditing.results import AuditAnnotation, AuditPhoto
from leafscope.core.types import Sample
from leafscope.datasets import Dataset
from leafscope.datasets.notes import format_relative_path


class AuditSample(NamedTuple):
    """A sample with its split and its `path` relative to the data set's root."""

    path: str
    split: str
    sample: Sample

    @property
    def photo(self) -> AuditPhoto:
        """The sample as the audit's output describes it."""
        labels = tuple(sorted(set(self.sample.labels)))
        return AuditPhoto(path=self.path, split=self.split, labels=labels)

    def get_annotation(self, index: int) -> AuditAnnotation:
        """Return the annotation of box `index`; for a photo without boxes, `index` must be 0."""
        label, box = self.sample.labels[index], None
        if self.sample.boxes is not None:
            x0, y0, x1, y1 = (round(float(value), 1) for value in self.sample.boxes.xyxy[index])
            box = x0, y0, x1, y1
        return AuditAnnotation(path=self.path, split=self.split, label=label, box=box)


def list_audit_samples(dataset: Dataset) -> list[AuditSample]:
    """Return the samples of every split, in split order."""
    return [
        AuditSample(format_relative_path(dataset.root, sample.path), split, sample)
        for split, samples in dataset.splits.items()
        for sample in samples
    ]
