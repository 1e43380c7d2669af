"""Background bias: whether a classifier can predict the class from the background alone."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leafscope.auditing.features import AuditFeatures
from leafscope.auditing.results import BackgroundBiasTest
from leafscope.auditing.samples import AuditSample
from leafscope.core.types import Array
from leafscope.knowledge.labels import LabelMatcher, get_crop, load_catalogue
from leafscope.metrics.intervals import estimate_metric
from leafscope.metrics.ranking import compute_auroc

MIN_PHOTOS, MAX_PHOTOS = 10, 150  # per class; more photos would hardly narrow the interval
# Diseased plants share fields and dates, so even a sound data set scores somewhat above 0.5.
MIN_AUROC = 0.85
MIN_AUROC_LOWER_BOUND = 0.75


def select_background_photos(
    samples: Sequence[AuditSample], features: Sequence[AuditFeatures], groups: Sequence[list[int]]
) -> dict[str, list[int]]:
    """Return the indices of single-class photos that show background, for each large enough class.

    One photo represents each of the near-duplicate `groups`, so that no copy leaks across folds.
    """
    indices = defaultdict(list)
    for index, *_ in random.Random(0).sample(groups, len(groups)):
        labels = samples[index].photo.labels
        if len(labels) == 1 and features[index].background_statistics is not None:
            indices[labels[0]].append(index)
    classes = sorted(label for label in indices if len(indices[label]) >= MIN_PHOTOS)
    return {label: indices[label][:MAX_PHOTOS] for label in classes}


def measure_background_bias(
    indices: Mapping[str, Sequence[int]], features: Sequence[AuditFeatures]
) -> list[BackgroundBiasTest]:
    """Test all classes, then each crop's classes, among which the crop cannot explain the bias.

    Args:
        indices: The result of `select_background_photos`.
        features: The features that `indices` refers to.
    """
    match_catalogue = LabelMatcher(load_catalogue())
    crops = defaultdict(list)
    for label in indices:
        crops[get_crop(label) or get_crop(match_catalogue(label))].append(label)
    subsets: dict[str | None, list[str]] = {None: list(indices)}
    subsets |= {crop: labels for crop, labels in crops.items() if crop and len(crops) > 1}
    return [
        _test_classes(crop, {label: [features[i] for i in indices[label]] for label in labels})
        for crop, labels in subsets.items()
        if len(labels) > 1
    ]


def _test_classes(crop: str | None, classes: dict[str, list[AuditFeatures]]) -> BackgroundBiasTest:
    inputs = np.array([item.background_statistics for items in classes.values() for item in items])
    targets = np.repeat(np.arange(len(classes)), list(map(len, classes.values())))
    classifier = LogisticRegression(class_weight="balanced", max_iter=1000)
    pipeline = make_pipeline(StandardScaler(), classifier)
    # For a classifier, `cv=5` means five stratified folds.
    scores = cross_val_predict(pipeline, inputs, targets, cv=5, method="predict_proba")
    auroc = estimate_metric(lambda i: _compute_macro_auroc(targets[i], scores[i]), len(targets))
    assert auroc
    return BackgroundBiasTest(
        crop=crop,
        classes=tuple(classes),
        photos=len(targets),
        auroc=auroc["value"],
        interval=auroc["interval"],
        balanced_accuracy=recall_score(targets, scores.argmax(axis=1), average="macro"),
        found=auroc["value"] >= MIN_AUROC and auroc["interval"][0] >= MIN_AUROC_LOWER_BOUND,
    )


def _compute_macro_auroc(targets: Array, scores: Array) -> float:
    """Return the mean one-versus-rest AUROC over the classes that occur in `targets`."""
    aurocs = [compute_auroc(targets == index, scores[:, index]) for index in np.unique(targets)]
    return float(np.mean(aurocs))
