"""Converts between stored annotations and data set samples."""

from collections import Counter
from pathlib import Path

import numpy as np

from leafscope.core.types import Boxes, Sample
from leafscope.fewshot.examples import iterate_leaves
from leafscope.imaging.decoder import read_header
from leafscope.knowledge.labels import is_healthy
from leafscope.labelling.store import LeafAnnotation, PhotoAnnotation


def get_photo_labels(annotation: PhotoAnnotation) -> tuple[str, ...]:
    """Return the photo's conditions, most frequent first; healthy ones only if all are healthy."""
    counts = Counter(label for leaf in annotation for label in leaf.labels)
    labels = [label for label, _ in counts.most_common()]
    return tuple([label for label in labels if not is_healthy(label)] or labels)


def create_annotation(sample: Sample) -> PhotoAnnotation:
    """Convert `sample`. An empty list of boxes, which may mean unannotated, gives no leaves."""
    return tuple(LeafAnnotation(labels=labels, box=box) for box, labels in iterate_leaves(sample))


def create_sample(path: Path, annotation: PhotoAnnotation) -> Sample:
    """Convert the non-empty `annotation` of the photo at `path`."""
    (size, _), first = read_header(path), annotation[0]
    if first.box is None:
        return Sample(path, size, label=first.labels[0], secondary_labels=first.labels[1:])
    boxes, labels = zip(*((leaf.box, n) for leaf in annotation for n in leaf.labels), strict=True)
    return Sample(path, size, Boxes(np.array(boxes), labels))
