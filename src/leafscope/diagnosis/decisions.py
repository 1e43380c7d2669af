"""The rules that combine the decisions for a photo's leaves into one for the photo.

`decide_has_leaf` and `decide_photo` work on arrays, so NumPy executes them and ndonnx traces them.
The rules for a single leaf are in `inference.leaf_decisions`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leafscope.core.errors import UsageError
from leafscope.diagnosis.results import Diagnosis
from leafscope.inference import findings
from leafscope.inference.arrays import AnyArray, get_namespace, to_float
from leafscope.inference.findings import NO_CROP, NO_REASON, REASON_CODES, Candidate, Leaf
from leafscope.inference.leaf_decisions import MAX_CANDIDATES, LeafDecisions, Thresholds
from leafscope.knowledge.labels import is_healthy

# A quality issue also lowers the leaf probability. If a photo with one has a clear box, this
# fraction of the `has_leaf` threshold is enough to ask for a retake instead of returning `no_leaf`.
HAS_LEAF_FRACTION = 0.06


class PhotoDecision(NamedTuple):
    """The decision for a photo. All fields but `probabilities` are scalar arrays.

    Attributes:
        status: The status code.
        reason: The reason code that applies if the status is uncertain.
        abnormal: Whether the photo is uncertain and has an abnormal leaf.
        probabilities: The score-weighted mean (labels,) over the leaves that decide the status.
        leaf_index: Unless the status is uncertain, the most confident leaf with the photo's label.
        crop_index: The index of the photo's crop, as in `LeafDecisions`.
        health: The status code that says whether the photo shows disease, whatever its label.
    """

    status: AnyArray
    reason: AnyArray
    abnormal: AnyArray
    probabilities: AnyArray
    leaf_index: AnyArray
    crop_index: AnyArray
    health: AnyArray


def decide_has_leaf(
    leaf_probability: AnyArray, best_score: AnyArray, issue_code: AnyArray, thresholds: Thresholds
) -> AnyArray:
    """Return whether a photo shows a leaf, given its best box score and its photo issue's code."""
    # The codes of the quality issues follow that of `no_colour`.
    is_degraded = (issue_code > REASON_CODES["no_colour"]) & (best_score >= thresholds.leaf_score)
    is_plausible = leaf_probability >= HAS_LEAF_FRACTION * thresholds.has_leaf
    return (leaf_probability >= thresholds.has_leaf) | (is_degraded & is_plausible)


def decide_photo(
    box_scores: AnyArray, label_index: AnyArray, leaves: LeafDecisions, healthy_mask: AnyArray
) -> PhotoDecision:
    """Decide a photo's status: diseased if any leaf is, healthy only if no leaf may be diseased.

    Args:
        box_scores: Detection scores (n,).
        label_index: Each leaf's most probable label (n,).
        leaves: Their decisions, with `probabilities` set to 0 for all but a leaf's candidates.
        healthy_mask: Whether each label is healthy.
    """
    xp, reason = get_namespace(box_scores), leaves.reason
    is_diseased, is_clear = leaves.status == findings.DISEASED, reason != REASON_CODES["weak_box"]
    any_diseased = is_diseased.any()
    is_label = label_index[:, None] == xp.arange(healthy_mask.shape[0])
    # If any leaf is diseased, only the main labels of the diseased leaves count.
    weights = (box_scores + 1e-6) * to_float(is_diseased | (is_clear & ~any_diseased))
    weights = weights[:, None] / xp.maximum(weights.sum(), 1e-30)
    pooled = xp.where(is_label | ~any_diseased, weights * leaves.probabilities, 0.0).sum(axis=0)

    status = xp.where(any_diseased, xp.asarray(findings.DISEASED), findings.HEALTHY)
    agrees = (leaves.status == status) & (label_index == xp.argmax(pooled))
    leaf_index = xp.argmax(xp.where(agrees, leaves.probabilities.max(axis=1), -1.0))
    # The health check overrides a leaf's label in both directions.
    is_suspect = ~xp.take(healthy_mask, label_index) & (reason != REASON_CODES["may_be_healthy"])
    is_suspect = is_clear & (is_suspect | leaves.abnormal | (reason == REASON_CODES["may_be_sick"]))
    is_uncertain = ~any_diseased & (is_suspect.any() | ~agrees.any())

    # The photo gets the most frequent reason of the suspect leaves, or else of all clear leaves.
    votes = (is_suspect | (is_clear & ~is_suspect.any())) & (reason != NO_REASON)
    is_vote = (reason[:, None] == xp.arange(len(findings.REASONS))) & votes[:, None]
    vote_counts = xp.take(to_float(is_vote).sum(axis=0), reason) * to_float(votes)
    top_reason = xp.take(reason, xp.argmax(vote_counts, keepdims=True))[0]
    top_reason = xp.where(votes.any(), top_reason, REASON_CODES["low_confidence"])
    status = xp.where(is_uncertain, findings.UNCERTAIN, status)
    abnormal = is_uncertain & (is_clear & leaves.abnormal).any()

    is_normal = is_clear.any() & ~(is_clear & (leaves.health != findings.HEALTHY)).any()
    health = xp.where(is_uncertain & is_normal, findings.HEALTHY, status)
    health = xp.where(abnormal, findings.DISEASED, health)
    label_crop = xp.take(leaves.crop_index, leaf_index[None])[0]
    crop_index = xp.where(is_uncertain, _find_common_crop(leaves.crop_index, is_clear), label_crop)
    return PhotoDecision(status, top_reason, abnormal, pooled, leaf_index, crop_index, health)


def _find_common_crop(crop_index: AnyArray, is_clear: AnyArray) -> AnyArray:
    """Return the crop of at least half of the clear leaves, unless any leaf has another crop."""
    xp, candidate = get_namespace(crop_index), crop_index.max()
    is_candidate = crop_index == candidate
    is_common = 2 * to_float(is_candidate).sum() >= to_float(is_clear).sum()
    has_conflict = (~is_candidate & (crop_index != NO_CROP)).any()
    return xp.where(is_common & ~has_conflict, candidate, NO_CROP)


def aggregate_leaves(
    blank: Diagnosis,
    leaves: Sequence[Leaf],
    min_score: float | None = None,
    is_healthy: Callable[[str], bool] = is_healthy,
) -> Diagnosis:
    """Return `blank` with the decision for `leaves`, listing those that reach `min_score`.

    It applies `decide_photo` to the rounded values in `leaves`, which must not be empty.
    """
    diseased = [leaf for leaf in leaves if leaf.status == "diseased"]
    clear = [leaf for leaf in leaves if leaf.reason != "weak_box"]
    # Labels with equal probabilities are ranked in this order.
    main_labels = [leaf.candidates[0].label for leaf in diseased]
    ranked_labels = dict.fromkeys(main_labels or [c.label for x in clear for c in x.candidates])
    labels = [*ranked_labels | dict.fromkeys(c.label for x in leaves for c in x.candidates)]
    crops = [*dict.fromkeys(leaf.crop for leaf in leaves if leaf.crop)]
    decision = _decide_from_leaves(leaves, labels, crops, is_healthy)
    pooled = dict(zip(ranked_labels, decision.probabilities.tolist(), strict=False))
    ranking = sorted(pooled, key=pooled.__getitem__, reverse=True)

    status, reason = findings.STATUSES[decision.status], None
    candidates = leaves[int(decision.leaf_index)].candidates
    if status == "uncertain":
        reason = findings.REASONS[decision.reason]
        candidates = tuple(Candidate(x, round(pooled[x], 4)) for x in ranking[:MAX_CANDIDATES])
    conditions = [*ranking, *(x for leaf in diseased for x in leaf.conditions)] if diseased else []
    return replace(
        blank,
        status=status,
        candidates=candidates,
        conditions=tuple(dict.fromkeys(conditions)),
        abnormal=bool(decision.abnormal),
        reason=reason,
        crop=[*crops, None][decision.crop_index],
        health=findings.HEALTH_VALUES[decision.health],
        leaves=tuple(leaf for leaf in leaves if leaf.score >= (min_score or 0)),
    )


def _decide_from_leaves(
    leaves: Sequence[Leaf],
    labels: Sequence[str],
    crops: Sequence[str],
    is_healthy: Callable[[str], bool],
) -> PhotoDecision:
    """Convert `leaves` to arrays with a column for each of `labels`, and apply `decide_photo`."""
    columns = {label: index for index, label in enumerate(labels)}
    probabilities, rows = np.zeros((len(leaves), len(labels))), []
    for row, leaf in zip(probabilities, leaves, strict=True):
        for candidate in leaf.candidates:
            row[columns[candidate.label]] = candidate.probability
        codes = findings.STATUSES.index(leaf.status), REASON_CODES[leaf.reason]
        rows.append((leaf.score, columns[leaf.candidates[0].label], *codes, leaf.abnormal))
    scores, label_index, status, reason, abnormal = map(np.array, zip(*rows, strict=True))
    crop_indices = {crop: index for index, crop in enumerate(crops)}
    crop_index = np.array([crop_indices.get(leaf.crop or "", NO_CROP) for leaf in leaves])
    health = np.array([findings.HEALTH_VALUES.index(leaf.health) for leaf in leaves])
    decisions = LeafDecisions(status, reason, abnormal, probabilities, None, crop_index, health)
    return decide_photo(scores, label_index, decisions, np.array([*map(is_healthy, labels)]))


def pool(photos: Sequence[Diagnosis], is_healthy: Callable[[str], bool] = is_healthy) -> Diagnosis:
    """Combine several photos of one plant, by the rule that combines the leaves of a photo.

    Args:
        photos: The diagnoses of the photos.
        is_healthy: Tells which labels are healthy; pass `model.spec.is_healthy` for a model whose
            healthy classes were declared by the user.

    Returns:
        A diagnosis without leaves. If no photo shows a leaf, its status is `error` if any photo
        could not be read, and otherwise `no_leaf`. If it is uncertain, it has a `crop` if any
        photo has that crop and none has another.

    Raises:
        UsageError: If `photos` is empty.
    """
    if not photos:
        raise UsageError("there are no photos to pool")
    blank = Diagnosis(source=f"{len(photos)} photos", model=photos[0].model, status="no_leaf")
    shared_fields = ("status", "candidates", "conditions", "abnormal", "reason", "crop", "health")
    leaves = [
        Leaf(box=(0, 0, 1, 1), score=1, **{name: getattr(photo, name) for name in shared_fields})
        for photo in photos
        if photo.candidates and photo.status not in ("no_leaf", "error")
    ]
    # An uncertain photo's mean label can be healthy although one of its leaves may be diseased.
    # Its own `abnormal` already accounts for theirs, and for the false alarms of a canopy.
    doubtful = (leaf for p in photos if p.status == "uncertain" for leaf in p.leaves if leaf.reason)
    leaves += [
        replace(leaf, abnormal=False, health=None) if leaf.abnormal else leaf for leaf in doubtful
    ]
    if leaves:
        pooled = aggregate_leaves(blank, leaves, None, is_healthy)
        if pooled.status == "uncertain":
            # The photos show one plant, so one of them is enough to identify the crop.
            crops = {photo.crop for photo in photos if photo.crop}
            pooled = replace(pooled, crop=crops.pop() if len(crops) == 1 else None)
        return replace(pooled, leaves=())
    errors = [photo.error for photo in photos if photo.status == "error"]
    return replace(blank, status="error", error=errors[0]) if errors else blank
