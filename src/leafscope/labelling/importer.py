"""Computes the changes that importing a data set's labels makes to a label store."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from leafscope.core.errors import DatasetError
from leafscope.datasets import Dataset
from leafscope.labelling.annotations import create_annotation, get_photo_labels
from leafscope.labelling.image_index import ImageIndex
from leafscope.labelling.store import PhotoAnnotation


def compute_changes(
    data: Dataset, index: ImageIndex, stored: Mapping[str, PhotoAnnotation]
) -> tuple[dict[str, PhotoAnnotation], Counter[str]]:
    """Return the annotations to record by photo key, and the number of photos per outcome."""
    imported: defaultdict[str, set[PhotoAnnotation]] = defaultdict(set)
    for sample in (sample for samples in data.splits.values() for sample in samples):
        imported[index.find_key(sample.path)].add(create_annotation(sample))
    if imported.keys().isdisjoint(index.paths):
        raise DatasetError(f"none of the photos of {data.name} is in {index.root}")
    test_keys = index.test_keys | {index.find_key(s.path) for s in data.splits.get("test", ())}
    # Unchanged photos are recorded too, so that every import is a step that can be undone.
    changes = {key: stored[key] for key in imported if key in stored}
    counts: Counter[str] = Counter()
    for key, (annotation, *conflicts) in imported.items():
        if key in test_keys:
            outcome = "left out, as they are for testing"
            if key in index.paths:
                changes.setdefault(key, ())  # marks it as skipped, so that it is never queried
        elif key not in index.paths:
            outcome = "not in this directory"
        elif conflicts:
            outcome = "with two different labels"
        elif not annotation:
            outcome = "with no box"
        elif stored.get(key) and _is_redundant(annotation, stored[key], data.layout, index, key):
            outcome = "unchanged"
        else:
            outcome, changes[key] = "changed" if stored.get(key) else "new", annotation
        counts[outcome] += 1
    return changes, counts


def _is_redundant(
    new: PhotoAnnotation, old: PhotoAnnotation, layout: str, index: ImageIndex, key: str
) -> bool:
    """Return whether `new` is what exporting `old` in `layout` gives.

    A layout without boxes or secondary conditions must not erase them, and a box that the model
    detected must not be recorded as a person's.
    """
    if new[0].box is None:
        labels = get_photo_labels(old)
        return new[0].labels == (labels[:1] if layout == "class folders" else labels)
    if old[0].box is None and [leaf.labels for leaf in new] == [old[0].labels]:
        detected = index.embed_photos([key]).values()
        return any(np.allclose(leaf.box, new[0].box, atol=0.5) for leaf in detected)
    return new == old
