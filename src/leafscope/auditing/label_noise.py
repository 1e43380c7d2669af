"""Label noise detection: labels that a cross-validated classifier confidently contradicts."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leafscope.auditing.features import MAX_CELLS, AuditFeatures
from leafscope.auditing.results import SuspectedMislabel
from leafscope.auditing.samples import AuditSample
from leafscope.core.types import Array, Sample
from leafscope.imaging.geometry import compute_areas, rescale_boxes

FOLD_COUNT = 5
MIN_PROBABILITY_RATIO = 10  # of the predicted label to the annotated label
MIN_PROBABILITY = 0.5  # of the predicted label
MIN_BOX_CELLS = 2  # the embedding of a smaller box mostly describes its surroundings
_COMPONENT_COUNT = 128
_BATCH_SIZE = 2000


def find_mislabels(
    samples: Sequence[AuditSample], features: Sequence[AuditFeatures], groups: Sequence[list[int]]
) -> tuple[list[SuspectedMislabel], int]:
    """Return the suspected mislabels, most confident first, and the number of labels checked.

    Args:
        samples: The samples to check.
        features: The features of each sample.
        groups: The near-duplicate groups, as indices into `samples`.
    """
    leaves = [
        (samples[photo_index].sample.labels[box_index], group_index, photo_index, box_index)
        for group_index, group in enumerate(groups)
        for photo_index in group
        for box_index in _select_large_boxes(samples[photo_index].sample)
    ]
    group_counts = Counter(label for label, _ in {leaf[:2] for leaf in leaves})
    classes = sorted(label for label, count in group_counts.items() if count >= FOLD_COUNT)
    if len(classes) < 2:
        return [], 0
    leaves = [leaf for leaf in leaves if group_counts[leaf[0]] >= FOLD_COUNT]
    labels, group_indices, photo_indices, box_indices = zip(*leaves, strict=True)
    inputs = _reduce_dimensions([features[photo].embeddings[box] for *_, photo, box in leaves])
    targets = np.searchsorted(classes, labels)
    classifier = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    # Near-duplicates share a fold; otherwise each would confirm the other's label.
    folds = StratifiedGroupKFold(FOLD_COUNT, shuffle=True, random_state=0)
    probabilities = cross_val_predict(
        classifier, inputs, targets, groups=group_indices, cv=folds, method="predict_proba"
    )
    annotated, top = probabilities[np.arange(len(targets)), targets], probabilities.max(axis=1)
    flagged = np.flatnonzero((top >= MIN_PROBABILITY_RATIO * annotated) & (top >= MIN_PROBABILITY))
    mislabels = [
        SuspectedMislabel(
            **samples[photo_indices[index]].get_annotation(box_indices[index]).model_dump(),
            label_probability=round(float(annotated[index]), 4),
            model_label=classes[probabilities[index].argmax()],
            model_probability=round(float(top[index]), 4),
        )
        for index in sorted(flagged, key=lambda index: annotated[index] / top[index])
    ]
    return mislabels, len(leaves)


def _select_large_boxes(sample: Sample) -> list[int]:
    """Return the indices of the boxes to check; an image-level label has index 0."""
    if sample.boxes is None:
        return [0]
    area_fractions = compute_areas(rescale_boxes(sample.boxes.xyxy, sample.size, (1, 1)))
    return [int(index) for index in np.flatnonzero(area_fractions * MAX_CELLS >= MIN_BOX_CELLS)]


def _reduce_dimensions(embeddings: Sequence[Array]) -> Array:
    """Apply PCA, and scale to a mean squared norm of 1 so that one penalty suits any data set."""
    subset = np.array(embeddings[:: -(-len(embeddings) // _BATCH_SIZE)], np.float32)
    pca = PCA(min(_COMPONENT_COUNT, *subset.shape), random_state=0)
    pipeline = make_pipeline(StandardScaler(), pca).fit(subset)
    batches = (embeddings[i : i + _BATCH_SIZE] for i in range(0, len(embeddings), _BATCH_SIZE))
    points = np.vstack([pipeline.transform(np.array(batch, np.float32)) for batch in batches])
    return np.asarray(points / np.sqrt((points**2).sum(axis=1).mean()).clip(1e-6))
