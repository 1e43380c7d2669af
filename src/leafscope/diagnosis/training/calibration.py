"""Calibration of confidence and abstention, on photos that the classifier was not trained on."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from leafscope.core.types import Array
from leafscope.diagnosis.training.abstention import MAX_UNKNOWN_CROP_RATE, AbstentionSearch
from leafscope.diagnosis.training.classifier import LeafClassifier
from leafscope.diagnosis.training.held_out import HeldOutPredictions, compute_photo_weights
from leafscope.diagnosis.training.validation import Predictions, ValidationSet
from leafscope.inference.leaf_decisions import UNKNOWN_CROP_FAMILIARITY, LabelTier, Thresholds
from leafscope.knowledge.labels import is_healthy

UNFAMILIAR_FRACTION = 1 / 3  # for `fast`, it kept the answer rate on coffee near the maximum
CROP_CONFIDENCE = 0.9
TILE_BELOW = 0.33  # of the frame's side; in mosaics of 16 photos, leaves measure up to 0.25


def calibrate_classifier(
    classifier: LeafClassifier,
    tiers: Mapping[str, LabelTier],
    base_thresholds: Thresholds,
    validation: ValidationSet,
    held_out: HeldOutPredictions,
    encoder_saw_labels: bool,
    max_confidence: float,
) -> Thresholds:
    """Calibrate `classifier` and those of `held_out` in place, and return the thresholds.

    `tiers` has the classifier's labels in order. Photos of left-out sources, if there are any,
    count as much as all validation photos.
    """
    labels = list(tiers)
    # The others were fitted to the base model's classifier.
    kept = {"has_leaf", "leaf_score", "healthy_below", "diseased_above", "abnormal_above"}
    thresholds = Thresholds(**base_thresholds.model_dump(include=kept), tile_below=TILE_BELOW)
    own = validation.predict_true_boxes(classifier, validation.examples)
    # A detected leaf's label is known only if the whole photo has one.
    unseen = [photo for photo in held_out.unseen_sources if len(set(photo.true_labels)) == 1]
    photos, weights = _join_groups(own, unseen)
    names = [x for photo in own for x in photo.true_labels]
    names += [photo.true_labels[0] for photo in unseen for _ in photo.scores]
    targets = torch.tensor([labels.index(name) for name in names])
    logits = torch.cat([photo.logits for photo in photos])
    classifier.temperature.fill_(_fit_temperature(logits, targets, weights))
    is_diseased = np.array([not is_healthy(name) for name in names])
    if is_diseased.any() and not is_diseased.all():
        probabilities = torch.cat([photo.disease_probability for photo in photos]).numpy()
        update = _fit_health_thresholds(probabilities, is_diseased, weights)
        thresholds = thresholds.model_copy(update=update)

    own = validation.predict_detections(classifier, validation.examples)
    own = [replace(photo, tiers=tiers) for photo in own]
    weight, bias = _fit_familiarity(held_out) if held_out.unknown_crops else _fit_distance_only(own)
    classifier.familiarity_head.load_state_dict({"weight": weight, "bias": bias})
    for fold_classifier in held_out.classifiers:
        fold_classifier.copy_calibration(classifier)
    search = AbstentionSearch(labels, own, held_out, max_confidence)
    if not held_out.unknown_crops:
        return search.fit_thresholds(thresholds, 0)
    minimum = UNKNOWN_CROP_FAMILIARITY
    if encoder_saw_labels:  # it separates the excluded crops far better than it would a new one
        minimum = _compute_familiarity_quantile(own, UNFAMILIAR_FRACTION)
    thresholds = search.fit_thresholds(thresholds, minimum)
    level = _compute_familiarity_quantile(held_out.unknown_crops, 1 - MAX_UNKNOWN_CROP_RATE)
    update = {"crop_confidence": CROP_CONFIDENCE, "crop_familiarity": round(max(level, minimum), 2)}
    return thresholds.model_copy(update=update)


def _join_groups(*groups: Predictions, by_crop: bool = False) -> tuple[Predictions, Array]:
    """Return the photos, and leaf weights that sum to their number, equally for each group."""
    photos = [photo for group in groups for photo in group]
    totals = np.concatenate([compute_photo_weights(group, by_crop) for group in groups])
    weights = np.concatenate([x.leaf_weights * w for x, w in zip(photos, totals, strict=True)])
    return photos, weights * len(photos) / weights.sum()


def _compute_familiarity_quantile(photos: Predictions, quantile: float) -> float:
    values = np.concatenate([photo.compute_leaf_scores().familiarity for photo in photos])
    return _compute_quantile(values, _join_groups(photos, by_crop=True)[1], quantile)


def _fit_temperature(logits: Tensor, targets: Tensor, weights: Array) -> float:
    # Platt's smoothing, because a few correctly classified photos do not justify certainty.
    loss = torch.nn.CrossEntropyLoss(reduction="none", label_smoothing=1 / (weights.sum() + 2))

    def compute_loss(temperature: float) -> float:
        return float(loss(logits / temperature, targets).numpy() @ weights)

    return float(minimize_scalar(compute_loss, bounds=(0.3, 10)).x)


def _compute_quantile(values: Array, weights: Array, quantile: float) -> float:
    return float(np.quantile(values, quantile, weights=weights, method="inverted_cdf"))


def _fit_health_thresholds(scores: Array, is_diseased: Array, weights: Array) -> dict[str, float]:
    def fit_threshold(rows: Array, quantile: float, low: float, high: float) -> float:
        value = _compute_quantile(scores[rows], weights[rows], quantile)
        return round(min(max(value, low), high), 3)

    return {
        "healthy_below": fit_threshold(is_diseased, 0.04, 0.15, 0.5),
        "diseased_above": fit_threshold(~is_diseased, 0.9, 0.5, 0.8),
        "normal_below": fit_threshold(is_diseased, 0.02, 0.02, 0.15),
        "abnormal_above": fit_threshold(~is_diseased, 0.98, 0.8, 0.95),
    }


def _fit_familiarity(held_out: HeldOutPredictions) -> tuple[Tensor, Tensor]:
    """Return the weight and bias that map familiarity inputs to the logit of a known crop."""
    known, known_weights = _join_groups(held_out.familiar, held_out.unseen_sources)
    unknown, unknown_weights = _join_groups(held_out.unknown_crops, by_crop=True)
    weights = np.concatenate([known_weights, unknown_weights * len(known) / len(unknown)])
    inputs = torch.cat([photo.familiarity_inputs for photo in (*known, *unknown)]).numpy()
    fit = LogisticRegression().fit(inputs, np.arange(len(weights)) < len(known_weights), weights)
    return torch.tensor(fit.coef_), torch.tensor(fit.intercept_)


def _fit_distance_only(known: Predictions) -> tuple[Tensor, Tensor]:
    """Return a weight and bias that give standard deviations below the distance's 0.95 quantile."""
    distances = torch.cat([photo.familiarity_inputs[:, 1] for photo in known])
    deviation = float(distances.std(correction=0)) + 0.05
    return torch.tensor([[0, -1 / deviation, 0]]), distances.quantile(0.95)[None] / deviation
