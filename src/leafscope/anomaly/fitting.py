"""Fits the default method, `patches`."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from leafscope.anomaly.detector import AnomalyScores
from leafscope.anomaly.feature_set import PatchFeatureSet
from leafscope.anomaly.patch_detector import HealthyReference
from leafscope.anomaly.patch_features import PatchFeatures
from leafscope.anomaly.thresholds import compute_outlier_threshold
from leafscope.core.files import hash_bytes
from leafscope.inference.bundle import EncoderBundle
from leafscope.inference.capture_set import CaptureSet
from leafscope.inference.session import OnnxSession


@dataclass(frozen=True)
class AnomalyFitResult:
    """The output of fitting any method.

    Attributes:
        files: The model's files, by name.
        scores: Each training photo's score, by index.
        held_out: The indices whose scores are out-of-sample.
        outlier_threshold: A score above it is too high for a healthy leaf.
        manifest_fields: The method's own fields of `AnomalySpec`.
    """

    files: dict[str, bytes]
    scores: dict[int, float]
    held_out: Collection[int]
    outlier_threshold: float
    manifest_fields: dict[str, Any] = field(default_factory=dict)

    @property
    def outliers(self) -> list[int]:
        """The indices above `outlier_threshold`, in descending order of score."""
        ranked = sorted(self.scores, key=self.scores.__getitem__, reverse=True)
        return [index for index in ranked if self.scores[index] > self.outlier_threshold]

    @property
    def healthy_scores(self) -> list[float]:
        """The sorted held-out scores. Outliers may be healthy, so they are clipped, not dropped."""
        return sorted(min(self.scores[index], self.outlier_threshold) for index in self.held_out)


def fit_patch_detector(
    captures: CaptureSet, bundle: EncoderBundle, keep_outliers: bool
) -> AnomalyFitResult:
    """Build the memory banks from a sample of `captures`, and score every distinct photo."""
    feature_set = PatchFeatureSet(captures, bundle)
    # A duplicate would count twice towards the threshold, so only the first index is kept.
    index_by_hash: dict[str, int] = {}
    for index, features in feature_set.sample.items():
        index_by_hash.setdefault(_hash_features(features), index)
    sample = {index: feature_set.sample[index] for index in index_by_hash.values()}
    captures.require_min_photos(len(sample))
    fit_reference = HealthyReference.from_features if keep_outliers else _fit_without_outliers
    reference, sample_results = fit_reference(list(sample.values()), feature_set.search)
    results = dict(zip(sample, sample_results, strict=True))
    for index, (features, result) in feature_set.score_remaining(reference):
        if index_by_hash.setdefault(_hash_features(features), index) == index:
            results[index] = result
    finds_leaves = 2 * sum(result.leaf_found for result in results.values()) > len(results)
    scores = {index: result.score for index, result in results.items()}
    threshold = math.inf if keep_outliers else compute_outlier_threshold(list(scores.values()))
    files = feature_set.files | dict(reference.to_files())
    manifest_fields = {"preprocessing": bundle.preprocessing, "finds_leaves": finds_leaves}
    return AnomalyFitResult(files, scores, scores.keys(), threshold, manifest_fields)


def _fit_without_outliers(
    photos: list[PatchFeatures], search: OnnxSession
) -> tuple[HealthyReference, list[AnomalyScores]]:
    """Return a reference fitted on the inliers alone, and the scores of all `photos`."""
    reference, results = HealthyReference.from_features(photos, search)
    threshold = compute_outlier_threshold([result.score for result in results])
    inliers = [photos[index] for index, result in enumerate(results) if result.score <= threshold]
    if len(inliers) == len(photos):
        return reference, results
    reference, inlier_results = HealthyReference.from_features(inliers, search)
    by_photo = dict(zip(inliers, inlier_results, strict=True))
    results = [by_photo.get(photo) or reference.score_features(photo, search) for photo in photos]
    return reference, results


def _hash_features(features: PatchFeatures) -> str:
    return hash_bytes(b"".join(part.values.tobytes() for part in features.components.values()))
