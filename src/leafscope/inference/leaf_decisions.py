"""The rules that turn a leaf's scores into `healthy`, `diseased` or `uncertain`.

They lie below `diagnosis` because `severity` also applies them, to check its own measurements.
"""

from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Literal, NamedTuple, cast

import numpy as np
from pydantic import NonNegativeFloat

from leafscope.core.errors import UsageError
from leafscope.core.types import Array, Box
from leafscope.inference import findings
from leafscope.inference.arrays import AnyArray, get_namespace, multiply_matrices, to_float
from leafscope.inference.findings import (
    NO_CROP,
    NO_REASON,
    REASON_CODES,
    Candidate,
    Leaf,
    PhotoIssue,
)
from leafscope.inference.heads import LeafScores
from leafscope.inference.model_directory import FrozenModel
from leafscope.knowledge.labels import CROP_SYNONYMS, get_crop, is_healthy, list_crops

MAX_CANDIDATES = 5
MIN_CROP_PROBABILITY = 0.02  # total for the labels of the crop that the user specified
UNKNOWN_CROP_FAMILIARITY = -2.0  # below it, an unknown crop is likelier than a confused known one
PRESENCE_THRESHOLD = 0.5  # the probability from which a leaf has an additional condition
MAX_PHOTO_ISSUE_CONFIDENCE = 0.25  # for a photo that must be retaken

LabelTier = Literal["cross_source", "single_source", "lab_only"]
"""The evidence for a label: checked on a source that was left out of training, learnt from field
photos but not checked on another source, or learnt from lab photos only."""


class Thresholds(FrozenModel):
    """A model's decision thresholds; docs/models.md describes how each is calibrated."""

    has_leaf: float = 0.5
    leaf_score: float = 0.3
    confidence: float = 0.5
    familiarity: float = 0.0
    healthy_below: float = 0.5
    diseased_above: float = 0.5
    abnormal_above: float = 0.8
    single_source_confidence: float | None = None
    lab_only_confidence: float | None = None
    familiarity_with_crop: float = UNKNOWN_CROP_FAMILIARITY
    crop_confidence: float | None = None
    crop_familiarity: float = 0.0
    normal_below: float | None = None
    crop_exponent: NonNegativeFloat = 0.0
    label_confidences: dict[str, float] = {}
    tile_below: NonNegativeFloat = 0.0

    def get_confidence(self, label: str, tier: LabelTier | None) -> float:
        """Return the minimum probability of the top label `label`, whose tier is `tier`."""
        by_tier = {
            "single_source": self.single_source_confidence,
            "lab_only": self.lab_only_confidence,
        }
        confidence = self.label_confidences.get(label, by_tier.get(tier or ""))
        return self.confidence if confidence is None else confidence


class LeafDecisions(NamedTuple):
    """The decisions for n leaves.

    Attributes:
        status: Status codes (n,).
        reason: Reason codes (n,); `NO_REASON` unless the status is uncertain.
        abnormal: Whether each leaf is clearly diseased although no label fits, (n,).
        probabilities: Class probabilities (n, labels), reduced by any failed check.
        presence: Multi-label probabilities (n, labels), reduced likewise; 0 for healthy labels.
        crop_index: Indices (n,) into `DecisionRules.crops`; `NO_CROP` where the crop is unknown.
        health: Status codes (n,) that say whether each leaf is diseased, whatever its label.
    """

    status: AnyArray
    reason: AnyArray
    abnormal: AnyArray
    probabilities: AnyArray
    presence: AnyArray = None
    crop_index: AnyArray = None
    health: AnyArray = None


class DecisionRules:
    """Applies one model's thresholds to all its labels, or to those of `crop`.

    `tiers` selects each label's confidence threshold; a label that it lacks uses `confidence`.

    Attributes:
        labels: The labels that can be predicted.
        healthy_mask: Whether each of `labels` is healthy.
        crops: All the model's crops, sorted.
    """

    def __init__(
        self,
        labels: Sequence[str],
        thresholds: Thresholds,
        crop: str | None = None,
        is_healthy: Callable[[str], bool] = is_healthy,
        tiers: Mapping[str, LabelTier] = {},
    ) -> None:
        self._thresholds, self._is_class_agnostic = thresholds, len(labels) == 1
        # Specifying the crop resolves confusion between known crops, such as potato and tomato.
        self._min_familiarity = (
            thresholds.familiarity if crop is None else thresholds.familiarity_with_crop
        )
        self._columns = np.array(range(len(labels)) if crop is None else _find_crop(crop, labels))
        self.labels = [labels[column] for column in self._columns]
        self.crops, self._has_crop = list_crops(labels), crop is not None
        indices = {name: index for index, name in enumerate(self.crops)}
        self._crop_indices = np.array([indices.get(get_crop(x), NO_CROP) for x in labels], np.int64)
        self.healthy_mask = np.array([is_healthy(label) for label in self.labels])
        self._min_confidence = np.array(
            [thresholds.get_confidence(x, tiers.get(x)) for x in self.labels]
        )

    def decide_leaves(
        self, box_scores: AnyArray, scores: LeafScores, issue_code: AnyArray
    ) -> LeafDecisions:
        """Decide each leaf's status. NumPy executes this method and ndonnx traces it.

        Args:
            box_scores: Detection scores (n,), with the best box first.
            scores: The classifier's output for those boxes, over all the model's labels.
            issue_code: A scalar array: the reason code of a photo issue, or `NO_REASON`.
        """
        xp, thresholds = get_namespace(box_scores), self._thresholds
        all_probabilities, columns = to_float(scores.probabilities), xp.asarray(self._columns)
        presence = None if scores.presence is None else xp.take(scores.presence, columns, axis=1)
        scores = scores._replace(
            probabilities=xp.take(all_probabilities, columns, axis=1), presence=presence
        )
        label_index, reason, probabilities, presence = self._check_labels(
            box_scores, scores, issue_code, self._min_familiarity
        )
        is_answered = reason == NO_REASON
        has_healthy_label = xp.take(xp.asarray(self.healthy_mask), label_index)
        status = xp.where(has_healthy_label, xp.asarray(findings.HEALTHY), findings.DISEASED)
        status = xp.where(is_answered, status, findings.UNCERTAIN)
        # The codes after `weak_box` concern the leaf itself, not its box or the photo.
        is_unexplained = reason > REASON_CODES["weak_box"]
        abnormal = is_unexplained & (scores.disease_probability >= thresholds.abnormal_above)

        health = status
        if thresholds.normal_below is not None:
            # A leaf that fails the health check of a healthy label is never called healthy.
            normal_below = min(thresholds.normal_below, thresholds.healthy_below)
            is_normal = has_healthy_label & (scores.disease_probability < normal_below)
            health = xp.where(is_unexplained & is_normal, findings.HEALTHY, health)
        health = xp.where(abnormal, findings.DISEASED, health)

        label_crops = xp.asarray(self._crop_indices[self._columns])
        crop_index = xp.where(is_answered, xp.take(label_crops, label_index), NO_CROP)
        if thresholds.crop_confidence is not None:
            best_crop, crop_probability = self._find_best_crop(all_probabilities)
            is_sure = crop_probability >= thresholds.crop_confidence
            is_sure = is_sure & (scores.familiarity >= thresholds.crop_familiarity)
            crop_index = xp.where(is_unexplained & is_sure, best_crop, crop_index)
            if not self._has_crop:
                is_needed = ~is_sure & self._is_resolved_by_crop(
                    box_scores, scores, issue_code, reason, best_crop
                )
                reason = xp.where(is_needed, REASON_CODES["crop_needed"], reason)
        return LeafDecisions(status, reason, abnormal, probabilities, presence, crop_index, health)

    def _check_labels(
        self, box_scores: AnyArray, scores: LeafScores, issue_code: AnyArray, min_familiarity: float
    ) -> tuple[AnyArray, AnyArray, AnyArray, AnyArray]:
        """Check each leaf's top label; `scores` has a column for each of `self.labels`.

        Returns:
            The label index (n,), and `reason`, `probabilities` and `presence` of `LeafDecisions`.
        """
        xp, thresholds = get_namespace(box_scores), self._thresholds
        disease_probability, familiarity = scores.disease_probability, scores.familiarity
        healthy_mask = xp.asarray(self.healthy_mask)
        crop_probability = scores.probabilities.sum(axis=1)
        probabilities = scores.probabilities / xp.maximum(crop_probability, 1e-30)[:, None]
        label_index = xp.argmax(probabilities, axis=1)
        has_healthy_label = xp.take(healthy_mask, label_index)

        # Each support is at least 1 if its check passes, and approaches 0 the worse it fails.
        crop_support = crop_probability / MIN_CROP_PROBABILITY
        healthy_support = (1 - disease_probability) / max(1 - thresholds.healthy_below, 1e-30)
        diseased_support = disease_probability / max(thresholds.diseased_above, 1e-30)
        health_support = xp.where(has_healthy_label, healthy_support, diseased_support)
        # Evidence for a class outside the labels reduces the probability of them all.
        scale = xp.exp(xp.minimum(familiarity - UNKNOWN_CROP_FAMILIARITY, 0.0))
        scale = xp.minimum(scale, xp.minimum(crop_support, health_support))
        if thresholds.crop_exponent:
            # A leaf that looks like another crop is also less likely to get the right condition.
            scale = scale * xp.minimum(crop_probability, 1.0) ** thresholds.crop_exponent
        has_issue = issue_code != NO_REASON
        scale = xp.where(has_issue, xp.minimum(scale, MAX_PHOTO_ISSUE_CONFIDENCE), scale)
        probabilities = probabilities * (box_scores if self._is_class_agnostic else scale)[:, None]
        confidence, presence = probabilities.max(axis=1), None
        if scores.presence is not None:
            presence = scale[:, None] * scores.presence * to_float(~healthy_mask)
            # Two diseases on one leaf split the class probability, although each may be certain.
            is_label = label_index[:, None] == xp.arange(len(self.labels))
            confidence = xp.maximum(confidence, (presence * to_float(is_label)).max(axis=1))

        min_confidence = xp.take(to_float(xp.asarray(self._min_confidence)), label_index)

        # In ascending order of priority: a later failed check replaces an earlier one.
        reason = xp.full_like(label_index, NO_REASON)
        is_weak_box = box_scores < thresholds.leaf_score
        if not self._is_class_agnostic:
            # The best box always counts, because a close-up has no leaf edges and scores low.
            is_weak_box = is_weak_box & (xp.arange(xp.ones_like(label_index).sum()) > 0)
        for has_failed, code in (
            (confidence < min_confidence, REASON_CODES["low_confidence"]),
            (health_support < 1, REASON_CODES["may_be_healthy"]),
            ((health_support < 1) & has_healthy_label, REASON_CODES["may_be_sick"]),
            (crop_support < 1, REASON_CODES["other_crop"]),
            (familiarity < min_familiarity, REASON_CODES["unfamiliar"]),
            (has_issue, issue_code),
            (xp.asarray(self._is_class_agnostic), REASON_CODES["not_named"]),
            (is_weak_box, REASON_CODES["weak_box"]),
        ):
            reason = xp.where(has_failed, code, reason)
        return label_index, reason, probabilities, presence

    def _find_best_crop(self, probabilities: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Return the index (n,) and the probability (n,) of each leaf's most probable crop.

        `probabilities` covers all the model's labels. Those without a crop count as `NO_CROP`.
        """
        xp = get_namespace(probabilities)
        is_member = self._crop_indices[:, None] == np.arange(NO_CROP, len(self.crops))
        totals = multiply_matrices(probabilities, to_float(xp.asarray(is_member)))
        return xp.argmax(totals, axis=1) + NO_CROP, totals.max(axis=1)

    def _is_resolved_by_crop(
        self,
        box_scores: AnyArray,
        scores: LeafScores,
        issue_code: AnyArray,
        reason: AnyArray,
        crop_index: AnyArray,
    ) -> AnyArray:
        """Return whether each uncertain leaf (n,) would be answered given the crop `crop_index`."""
        xp = get_namespace(box_scores)
        in_crop = to_float(xp.asarray(self._crop_indices) == crop_index[:, None])
        restricted = scores._replace(probabilities=scores.probabilities * in_crop)
        _, reason_with_crop, _, _ = self._check_labels(
            box_scores, restricted, issue_code, self._thresholds.familiarity_with_crop
        )
        # A failed health check is a second doubt, and the photo's status depends on its reason.
        is_replaceable = reason == REASON_CODES["low_confidence"]
        is_replaceable = is_replaceable | (reason == REASON_CODES["unfamiliar"])
        return is_replaceable & (crop_index != NO_CROP) & (reason_with_crop == NO_REASON)

    def build_leaves(
        self, xyxy: Array, box_scores: Array, scores: LeafScores, issue: PhotoIssue | None = None
    ) -> tuple[Leaf, ...]:
        """Apply `decide_leaves`, and return a `Leaf` with rounded values for each box."""
        decisions = self.decide_leaves(box_scores, scores, np.asarray(REASON_CODES[issue]))
        rankings = np.argsort(-decisions.probabilities, kind="stable")[:, :MAX_CANDIDATES]
        leaves = []
        for index, ranking in enumerate(rankings.tolist()):
            status = cast(findings.LeafStatus, findings.STATUSES[decisions.status[index]])
            rounded = (float(f"{p:.4g}") for p in decisions.probabilities[index, ranking].tolist())
            presence = None if decisions.presence is None else decisions.presence[index]
            leaf = Leaf(
                box=cast(Box, tuple(round(edge, 1) for edge in xyxy[index].tolist())),
                score=round(float(box_scores[index]), 4),
                status=status,
                candidates=tuple(map(Candidate, (self.labels[i] for i in ranking), rounded)),
                conditions=self.list_labels(ranking[0], presence) if status == "diseased" else (),
                reason=findings.REASONS[decisions.reason[index]],
                abnormal=bool(decisions.abnormal[index]),
                crop=[*self.crops, None][decisions.crop_index[index]],
                health=findings.HEALTH_VALUES[decisions.health[index]],
            )
            leaves.append(leaf)
        return tuple(leaves)

    def list_labels(self, label_index: int, presence: Array | None) -> tuple[str, ...]:
        """Return a leaf's main label and, unless that is healthy, its additional diseases.

        `presence` (labels,) has the multi-label probabilities, by which the diseases are sorted.
        """
        indices = [label_index]
        if presence is not None and not self.healthy_mask[label_index]:
            is_present = (presence >= PRESENCE_THRESHOLD) & ~self.healthy_mask
            indices += [index for index in np.argsort(-presence) if is_present[index]]
        return tuple(dict.fromkeys(self.labels[index] for index in indices))


def _find_crop(crop: str, labels: Sequence[str]) -> list[int]:
    """Return the indices of the labels of `crop` or, failing that, of its synonym."""
    label_crops, name = [get_crop(label).casefold() for label in labels], crop.strip().casefold()
    name = name if name in label_crops else CROP_SYNONYMS.get(name, name)
    if not name or name not in label_crops:
        known_crops = ", ".join(list_crops(labels)) or "none by name"
        matches = get_close_matches(name, sorted(set(label_crops) - {""}), n=1, cutoff=0.75)
        hint = f" (did you mean '{matches[0]}'?)" if matches else ""
        raise UsageError(
            f"the model does not know the crop '{crop}'{hint}; it knows: {known_crops}"
        )
    return [index for index, label_crop in enumerate(label_crops) if label_crop == name]
