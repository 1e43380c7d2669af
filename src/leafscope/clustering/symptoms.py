"""The default method: a leaf embedding that depends on its symptoms and not on its shape."""

import numpy as np
from scipy.special import expit, softmax

from leafscope.anomaly.detector import AnomalyScores, average_top_cells
from leafscope.anomaly.feature_set import PatchFeatureSet
from leafscope.anomaly.patch_detector import HealthyReference
from leafscope.anomaly.patch_features import PatchFeatures
from leafscope.clustering.results import ClusterInput
from leafscope.core.types import Array
from leafscope.inference.bundle import EncoderBundle
from leafscope.inference.capture_set import MIN_PHOTOS, CaptureSet

# A leaf counts as symptomatic if it exceeds either threshold.
ANOMALY_SCORE_THRESHOLD, SYMPTOM_LOGIT_THRESHOLD = 2.5, 0.5
MAX_NUISANCE_AXES = 8
SYMPTOM_PRESENCE_WEIGHT = 2.0  # relative to the unit vector that encodes the type of symptom


def embed_symptoms(captures: CaptureSet, bundle: EncoderBundle) -> ClusterInput:
    """Embed asymptomatic leaves near the origin, and the others by their lesions' appearance."""
    feature_set = PatchFeatureSet(captures, bundle, truncated=False)
    sample, search = feature_set.sample, feature_set.search
    captures.require_min_photos(len(sample))
    # There are no labels, so the least symptomatic quarter serves as the healthy reference.
    healthy_count = max(MIN_PHOTOS, len(sample) // 4)
    healthy = sorted(sample.values(), key=_compute_symptom_logit)[:healthy_count]
    reference, _ = HealthyReference.from_features(healthy, search)
    leaves = {}
    for index, features in sample.items():
        leaves[index] = _describe_leaf(features, reference.score_features(features, search))
    for index, (features, scores) in feature_set.score_remaining(reference):
        leaves[index] = _describe_leaf(features, scores)
    leaves = dict(sorted(leaves.items()))
    probabilities = np.array([probability for probability, _ in leaves.values()], np.float32)
    vectors = np.stack([vector for _, vector in leaves.values()])

    # Project out the principal axes of asymptomatic leaves, which encode light, age and pose.
    asymptomatic = vectors[probabilities < 0.5][:1000]
    if axis_count := min(MAX_NUISANCE_AXES, len(asymptomatic) // 4):
        centred = asymptomatic - asymptomatic.mean(axis=0)
        axes = np.linalg.svd(centred, full_matrices=False)[2][:axis_count]
        vectors -= vectors @ axes.T @ axes
    vectors -= np.average(vectors, axis=0, weights=probabilities + 1e-6)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6
    embeddings = np.column_stack([np.full(len(vectors), SYMPTOM_PRESENCE_WEIGHT), vectors])
    return ClusterInput(list(leaves), embeddings * probabilities[:, None], probabilities)


def _compute_symptom_logit(features: PatchFeatures) -> float:
    all_logits = (component.symptom_logits for component in features.components.values())
    return max(average_top_cells(logits) for logits in all_logits if logits is not None)


def _describe_leaf(features: PatchFeatures, scores: AnomalyScores) -> tuple[float, Array]:
    """Return the probability that the leaf has symptoms, and its symptom-weighted features."""
    symptom_margin = _compute_symptom_logit(features) - SYMPTOM_LOGIT_THRESHOLD
    margin = max(scores.score - ANOMALY_SCORE_THRESHOLD, symptom_margin)
    # The encoder's deep blocks separate diseases far better than its shallow ones.
    vectors = [
        np.einsum("n,nc->c", softmax(view.symptom_logits), view.deep_values)
        for view in features.components.values()
        if view.deep_values is not None
    ]
    return float(expit(4 * margin)), np.concatenate(vectors)
