"""Cross-validated accuracy and per-class recall of a few-shot head."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from leafscope.core.types import Array
from leafscope.diagnosis.manifest import FewShotClass
from leafscope.fewshot.examples import FewShotExamples
from leafscope.inference.leaf_decisions import PRESENCE_THRESHOLD

RECOMMENDED_PHOTOS = 10
RECOMMENDED_RECALL = 0.8
KNOWN_CLASS = "a class that the model already knew"  # stored in `FewShotClass.mistaken_for`


def predict_labels(probabilities: Array, labels: Sequence[str], routing: Array | int = 1) -> Array:
    """Return each row's label. `routing` is its probability of being any of `labels`."""
    return np.where(routing > 0.5, np.array(labels, object)[probabilities.argmax(1)], KNOWN_CLASS)


def compute_accuracy(examples: FewShotExamples, predictions: Array) -> float:
    """Return the fraction of upright views whose main condition is predicted."""
    return float((predictions == examples.main_labels)[examples.is_upright].mean())


def evaluate_classes(
    examples: FewShotExamples, predictions: Array, presence: Array, labels: Sequence[str]
) -> Iterator[FewShotClass]:
    """Yield each label's recall. One that is never a main condition is measured by `presence`."""
    for column, label in enumerate(labels):
        has_label = examples.encode_labels([label])[:, 0]
        predicted = predictions[examples.is_upright & (examples.main_labels == label)].tolist()
        if not predicted:
            probabilities = presence[examples.is_upright & has_label, column]
            predicted = [label if value >= PRESENCE_THRESHOLD else None for value in probabilities]
        errors = Counter(prediction for prediction in predicted if prediction != label)
        photo_count = len(set(examples.groups[has_label]))
        recall = predicted.count(label) / len(predicted)
        yield FewShotClass(
            label=label,
            photos=photo_count,
            recall=recall,
            mistaken_for=errors.most_common(1)[0][0] if errors else None,
            needs_more=photo_count < RECOMMENDED_PHOTOS or recall < RECOMMENDED_RECALL,
        )
