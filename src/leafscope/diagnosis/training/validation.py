"""Diagnosis of cached photos with a leaf classifier that is not exported yet."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from torch import Tensor

from leafscope.core.types import Array
from leafscope.diagnosis.decisions import aggregate_leaves
from leafscope.diagnosis.results import Diagnosis
from leafscope.diagnosis.training.classifier import LeafClassifier
from leafscope.diagnosis.training.folds import Fold
from leafscope.inference.heads import Detections, HeadNetworks, LeafScores
from leafscope.inference.leaf_decisions import DecisionRules, LabelTier
from leafscope.inference.workers import map_in_threads
from leafscope.training.examples import EncodedExample
from leafscope.training.feature_cache import read_features

MAX_PHOTOS_PER_GROUP = 40  # of one label in one source, among those that a fold leaves out
_EMPTY_DIAGNOSIS = Diagnosis(source="", model="", status="no_leaf")


@dataclass(frozen=True)
class CachedPrediction:
    """A classifier's raw outputs for boxes of one photo. Its calibration may still change.

    `tiers` are those that the classifier's own training sources support.
    """

    true_labels: tuple[str, ...]
    source_name: str
    classifier: LeafClassifier
    xyxy: Array
    scores: Array
    logits: Tensor
    disease_probability: Tensor
    familiarity_inputs: Tensor
    tiers: Mapping[str, LabelTier] = field(default_factory=dict)

    @property
    def leaf_weights(self) -> Array:
        """Weights in proportion to the box scores, so that each photo has a total of 1."""
        return np.asarray((self.scores + 1e-6) / (self.scores + 1e-6).sum())

    def compute_leaf_scores(self) -> LeafScores:
        """Apply the classifier's current calibration."""
        raw = self.logits, self.disease_probability, self.familiarity_inputs
        return LeafScores(*(output.numpy() for output in self.classifier.apply_calibration(*raw)))

    def diagnose_photo(self, rules: DecisionRules) -> Diagnosis:
        """Apply the classifier's current calibration and `rules`."""
        leaves = rules.build_leaves(self.xyxy, self.scores, self.compute_leaf_scores())
        return aggregate_leaves(_EMPTY_DIAGNOSIS, leaves)


Predictions = Sequence[CachedPrediction]


class ValidationSet:
    """Validation photos, and the unaugmented training photos that validate what a fold leaves out.

    Attributes:
        examples: The validation photos of the field sources.
        labelled_sources: The sources whose labels trained the encoder, so no fold can hide them.
    """

    def __init__(
        self,
        valid: Sequence[EncodedExample],
        others: Sequence[EncodedExample],
        networks: HeadNetworks,
        leaf_score: float,
        labelled_sources: Collection[str] = (),
    ) -> None:
        self.labelled_sources = labelled_sources
        self.examples = [example for example in valid if example.boxes]
        self._others = [example for example in others if example.boxes and example.view_index == 0]
        self._detect_leaves = cache(lambda x: networks.detect_leaves(read_features(x), leaf_score))

    def predict_true_boxes(
        self, classifier: LeafClassifier, examples: Iterable[EncodedExample]
    ) -> list[CachedPrediction]:
        """Classify the annotated or proposed boxes of `examples`."""

        def predict_photo(example: EncodedExample) -> CachedPrediction:
            boxes = Detections(example.boxes.xyxy, np.ones(len(example.boxes)))
            return _predict_boxes(classifier, example, boxes)

        return list(map_in_threads(predict_photo, examples))

    def predict_detections(
        self, classifier: LeafClassifier, examples: Iterable[EncodedExample]
    ) -> list[CachedPrediction]:
        """Classify the leaves that the detector finds in `examples`."""

        def predict_photo(example: EncodedExample) -> CachedPrediction:
            return _predict_boxes(classifier, example, self._detect_leaves(example.features))

        return list(map_in_threads(predict_photo, examples))

    def select_included(self, fold: Fold) -> list[EncodedExample]:
        """Return the validation photos of the sources and labels that `fold` keeps."""
        examples = (e for e in self.examples if e.source_name not in fold.sources)
        return [e for e in examples if set(e.boxes.labels).isdisjoint(fold.labels)]

    def select_excluded(self, fold: Fold) -> list[EncodedExample]:
        """Return photos of the sources that `fold` leaves out, or with only its labels."""
        groups = defaultdict(list)
        examples = (*self.examples, *self._others)
        for example in (e for e in examples if e.source_name not in self.labelled_sources):
            if example.source_name in fold.sources or {*example.boxes.labels} <= {*fold.labels}:
                groups[example.source_name, example.boxes.labels[0]].append(example)
        return [example for group in groups.values() for example in group[:MAX_PHOTOS_PER_GROUP]]


def _predict_boxes(
    classifier: LeafClassifier, example: EncodedExample, detections: Detections
) -> CachedPrediction:
    features = read_features(example.features)
    arrays = features.patches, features.summary, detections.xyxy
    inputs = (torch.from_numpy(array[None]) for array in arrays)
    logits, disease_probability, familiarity_inputs = classifier.predict_raw(*inputs)
    outputs = logits, disease_probability, familiarity_inputs
    truth = example.boxes.labels, example.source_name
    return CachedPrediction(*truth, classifier, *detections, *outputs)
