"""The search for the confidence and familiarity thresholds that answer the most photos."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import combinations_with_replacement
from typing import NamedTuple, get_args

import numpy as np
from scipy.stats import binom

from leafscope.core.types import Array
from leafscope.diagnosis.training.held_out import HeldOutPredictions, compute_photo_weights
from leafscope.diagnosis.training.validation import CachedPrediction, Predictions
from leafscope.inference.leaf_decisions import DecisionRules, LabelTier, Thresholds
from leafscope.knowledge.labels import get_crop
from leafscope.training.thresholds import (
    MIN_ANSWER_ACCURACY,
    THRESHOLD_GRID,
    find_confidence_threshold,
)

MAX_UNKNOWN_CROP_RATE = 0.07  # of photos that are answered
MAX_UNKNOWN_CONDITION_RATES = {False: 0.13, True: 0.15}  # without and with the crop specified
MAX_WRONG_CROP_RATE = 0.13  # of an unknown crop's photos, if the most similar crop is specified
CROP_EXPONENTS = 1.0, 0.7, 0.4, 0.0  # with 1, specifying the crop raises no confidence
LABEL_SIGNIFICANCE = 0.001  # so small, because every label is tested
FAMILIARITY_STEPS = np.arange(61) / 10
TIERS: tuple[LabelTier, ...] = get_args(LabelTier)  # from the most evidence to the least

CropSelector = Callable[[CachedPrediction], str | None]


class AnswerTable(NamedTuple):
    """The leaves that would decide their photos under the most lenient thresholds.

    `weights` has one value for each photo, and the other arrays one for each leaf.
    """

    weights: Array
    photo_index: Array
    tier_index: Array
    confidence: Array
    familiarity: Array
    is_correct: Array

    def measure_answers(self, confidences: Sequence[float], levels: Array) -> tuple[Array, Array]:
        """Return the fractions of photos answered, and answered correctly, at each of `levels`.

        `confidences` has the threshold of each tier. A photo's most familiar leaf decides it.
        """
        rows = np.flatnonzero(self.confidence >= np.take(confidences, self.tier_index))
        rows = rows[np.unique(self.photo_index[rows], return_index=True)[1]]
        answers = (self.familiarity[rows] >= levels[:, None]) * self.weights[self.photo_index[rows]]
        return answers.sum(axis=1), answers @ self.is_correct[rows]

    def check_accuracy(self, confidences: Sequence[float], levels: Array) -> tuple[Array, Array]:
        """Return the coverage at each of `levels`, and whether the answers are accurate enough."""
        coverage, correct = self.measure_answers(confidences, levels)
        # One pseudo-count of error, so that a few answers cannot justify a low threshold.
        return coverage, correct >= MIN_ANSWER_ACCURACY * (coverage + 1 / len(self.weights))


def get_true_crop(photo: CachedPrediction) -> str:
    """Return the crop of the photo's first label."""
    return get_crop(photo.true_labels[0])


class AbstentionSearch:
    """Fits thresholds to `own`, the final classifier's validation photos, and to `held_out`.

    No tier's confidence exceeds `max_confidence`.
    """

    def __init__(
        self,
        labels: Sequence[str],
        own: Predictions,
        held_out: HeldOutPredictions,
        max_confidence: float,
    ) -> None:
        self._grid = [value for value in THRESHOLD_GRID if value <= max_confidence]
        self._labels, self._held_out = labels, held_out
        self._known = [photos for photos in (own, held_out.unseen_sources) if photos]

    def fit_thresholds(self, thresholds: Thresholds, min_familiarity: float) -> Thresholds:
        """Return `thresholds` with the highest coverage that meets the accuracy and both rates.

        If no confidence is accurate enough, the highest is used.
        """
        held_out = self._held_out
        levels = (
            min_familiarity + FAMILIARITY_STEPS[: None if held_out.unknown_crops else 1]
        ).round(2)
        lenient = thresholds.model_copy(update=_list_confidences([min(THRESHOLD_GRID)]))
        update = {"familiarity": levels[0], "familiarity_with_crop": levels[0]}
        lenient = lenient.model_copy(update=update)
        # Only other sources can show what a tier's evidence is worth.
        tier_count = len(TIERS) if held_out.unseen_sources else 1
        candidates = [*combinations_with_replacement(self._grid, tier_count)][::-1]
        score_levels = self._create_scorer(lenient, levels, with_crop=False)
        scores = np.array([score_levels(confidences) for confidences in candidates])
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        confidences, familiarity = candidates[row], float(levels[column])
        update = _list_confidences(confidences) | {"familiarity": familiarity}
        if held_out.unknown_crops and all(map(get_crop, self._labels)):
            update |= self._fit_crop_thresholds(lenient, confidences, levels[: column + 1])
        thresholds = thresholds.model_copy(update=update)
        label_confidences = fit_label_confidences(self._labels, self._known[0], thresholds)
        return thresholds.model_copy(update={"label_confidences": label_confidences})

    def _fit_crop_thresholds(
        self, lenient: Thresholds, confidences: Sequence[float], levels: Array
    ) -> dict[str, float]:
        """Return the thresholds that apply if the crop is specified.

        `levels` end at `familiarity`, so specifying the crop never withholds an answer of that
        crop. If no setting meets the limits, it relaxes nothing.
        """
        variants = (lenient.model_copy(update={"crop_exponent": x}) for x in CROP_EXPONENTS)
        scores = np.array([self._create_scorer(x, levels, True)(confidences) for x in variants])
        row, column = divmod(int(scores.argmax()), len(levels)) if scores.max() > 0 else (0, -1)
        level = float(levels[column])
        return {"crop_exponent": CROP_EXPONENTS[row], "familiarity_with_crop": level}

    def _create_scorer(
        self, lenient: Thresholds, levels: Array, with_crop: bool
    ) -> Callable[[Sequence[float]], Array]:
        """Return a function from the tiers' confidences to a score for each of `levels`.

        The score is the mean coverage, 0 if the accuracy is too low, and negative if too many
        unknown photos are answered.
        """
        get_rules = cache(lambda crop: DecisionRules(self._labels, lenient, crop))
        held_out = self._held_out

        def predict_crop(photo: CachedPrediction) -> str:
            return get_crop(self._labels[int(photo.logits[0].argmax())])

        def tabulate_photos(
            photos: Predictions, select: CropSelector, by_crop: bool
        ) -> AnswerTable:
            rules = [get_rules(select(photo) if with_crop else None) for photo in photos]
            return _tabulate_answers(photos, rules, compute_photo_weights(photos, by_crop))

        known = [tabulate_photos(photos, get_true_crop, False) for photos in self._known]
        crop_rate = MAX_WRONG_CROP_RATE if with_crop else MAX_UNKNOWN_CROP_RATE
        condition_rate = MAX_UNKNOWN_CONDITION_RATES[with_crop]
        unknown = [
            (tabulate_photos(photos, select, True), rate)
            for photos, select, rate in (
                (held_out.unknown_crops, predict_crop, crop_rate),
                (held_out.unknown_conditions, get_true_crop, condition_rate),
            )
            if photos
        ]

        def score_levels(confidences: Sequence[float]) -> Array:
            confidences = np.resize(confidences, len(TIERS)).tolist()
            checks = (table.check_accuracy(confidences, levels) for table in known)
            coverage, is_accurate = zip(*checks, strict=True)
            scores = np.mean(coverage, axis=0) * np.all(is_accurate, axis=0)
            for table, max_rate in unknown:
                excess = table.measure_answers(confidences, levels)[0] - max_rate
                scores = np.where(excess > 0, np.minimum(scores, 0) - excess, scores)
            return np.asarray(scores)

        return score_levels


def fit_label_confidences(
    labels: Sequence[str], photos: Predictions, thresholds: Thresholds
) -> dict[str, float]:
    """Return a higher confidence for each label whose answers are significantly too often wrong.

    The shared thresholds are accurate on average, which can hide a label with a high error rate.
    """
    rules, answers = DecisionRules(labels, thresholds, tiers=photos[0].tiers), defaultdict(list)
    for photo in photos:
        if (result := photo.diagnose_photo(rules)).status != "uncertain":
            label, confidence = result.candidates[0].label, result.candidates[0].probability
            answers[label].append((confidence, label in photo.true_labels))

    def check_answers(label: str, minimum: float = 0) -> list[bool]:
        return [is_correct for confidence, is_correct in answers[label] if confidence >= minimum]

    return {
        label: find_confidence_threshold(partial(check_answers, label)) or max(THRESHOLD_GRID)
        for label, rows in sorted(answers.items())
        if binom.cdf(sum(check_answers(label)), len(rows), MIN_ANSWER_ACCURACY) < LABEL_SIGNIFICANCE
    }


def _list_confidences(confidences: Sequence[float]) -> dict[str, float | None]:
    """Return the fields of `Thresholds` for one confidence, or for one of each tier."""
    names = "confidence", "single_source_confidence", "lab_only_confidence"
    return dict(zip(names, [*confidences, None, None], strict=False))


def _tabulate_answers(
    photos: Predictions, rules: Sequence[DecisionRules], weights: Array
) -> AnswerTable:
    rows = []
    for photo_index, (photo, photo_rules) in enumerate(zip(photos, rules, strict=True)):
        diagnosis, familiarity = (
            photo.diagnose_photo(photo_rules),
            photo.compute_leaf_scores().familiarity,
        )
        for index in np.argsort(-familiarity) if diagnosis.status != "uncertain" else ():
            if (leaf := diagnosis.leaves[index]).status == diagnosis.status:
                tier_index = TIERS.index(photo.tiers.get(leaf.label or "", TIERS[0]))
                scores = leaf.confidence, familiarity[index], leaf.label in photo.true_labels
                rows.append((photo_index, tier_index, *scores))
    columns = np.array(rows, float).reshape(-1, 5).T
    return AnswerTable(weights, *columns[:2].astype(int), *columns[2:])
