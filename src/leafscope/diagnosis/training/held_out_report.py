"""The model card's figures on the sources and crops that cross-validation left out."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from leafscope.diagnosis.results import Diagnosis
from leafscope.diagnosis.training.calibration import UNFAMILIAR_FRACTION
from leafscope.diagnosis.training.held_out import HeldOutPredictions, compute_photo_weights
from leafscope.diagnosis.training.validation import Predictions
from leafscope.inference.leaf_decisions import DecisionRules, Thresholds
from leafscope.knowledge.labels import is_healthy


def describe_held_out(
    held_out: HeldOutPredictions,
    labels: Sequence[str],
    thresholds: Thresholds,
    encoder_saw_labels: bool,
) -> list[str]:
    """Return paragraphs on how the thresholds were set, and what they achieve on those photos."""

    def diagnose_photos(photos: Predictions) -> list[Diagnosis]:
        tiers = {photo.classifier: photo.tiers for photo in photos}
        rules = {key: DecisionRules(labels, thresholds, tiers=x) for key, x in tiers.items()}
        return [photo.diagnose_photo(rules[photo.classifier]) for photo in photos]

    paragraphs = []
    if photos := held_out.unseen_sources:
        weights, results = compute_photo_weights(photos), diagnose_photos(photos)
        is_answered = np.array([result.status != "uncertain" for result in results])
        is_correct = [r.label in p.true_labels for r, p in zip(results, photos, strict=True)]
        is_diseased = np.array([not all(map(is_healthy, photo.true_labels)) for photo in photos])
        is_missed = is_diseased & [result.status == "healthy" for result in results]
        coverage = weights @ is_answered
        accuracy = weights @ (is_answered & is_correct) / (coverage or 1)
        miss_rate = weights @ is_missed / (weights @ is_diseased or 1)
        paragraphs.append(
            f"With their source left out of training, {coverage:.1%} of {len(photos)} photos of "
            f"known labels were answered, {accuracy:.1%} of those correctly; {miss_rate:.1%} of "
            "the diseased photos were called healthy (each source counts equally)."
        )
    for kind, photos in (
        ("crop", held_out.unknown_crops),
        ("condition", held_out.unknown_conditions),
    ):
        if photos:
            is_answered = np.array([x.status != "uncertain" for x in diagnose_photos(photos)])
            paragraphs.append(
                f"With their {kind} left out of training, "
                f"{compute_photo_weights(photos, by_crop=True) @ is_answered:.1%} of {len(photos)} "
                "photos were still answered (each crop counts equally)."
            )
    if raised := thresholds.label_confidences:
        names = ", ".join(f"`{label}` ({value})" for label, value in raised.items())
        paragraphs.append(
            "These labels were wrong too often on the validation photos, so they need a higher "
            f"confidence: {names}."
        )
    if not held_out.unknown_crops:
        paragraphs.append(
            "There were too few crops to leave any out, so abstention on an unknown crop is not "
            "measured: the 5% of validation leaves least like the training leaves "
            "count as unfamiliar."
        )
    elif encoder_saw_labels:
        paragraphs.append(
            "Leaving data out cannot show how this encoder treats a crop that it has never seen. "
            f"To be safe, at least the least familiar {UNFAMILIAR_FRACTION:.0%} of validation "
            "leaves count as unfamiliar."
        )
    return paragraphs


def measure_recall(held_out: HeldOutPredictions, labels: Sequence[str]) -> dict[str, float]:
    """Return each label's top-1 accuracy on the best leaves of left-out sources' photos."""
    outcomes = defaultdict(list)
    for photo in held_out.unseen_sources:
        predicted = labels[int(photo.logits[0].argmax())]
        outcomes[photo.true_labels[0]].append(predicted in photo.true_labels)
    return {label: fmean(values) for label, values in outcomes.items()}
