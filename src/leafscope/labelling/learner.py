"""A few-shot head fitted to the labels so far, which selects queries and proposes labels."""

from collections.abc import Iterator, Mapping

import numpy as np

from leafscope.diagnosis.predictors.fewshot import SYMPTOM_THRESHOLD
from leafscope.fewshot import evaluation
from leafscope.fewshot.examples import FewShotExamples
from leafscope.fewshot.fitting import FewShotFitResult, fit_head
from leafscope.fewshot.normalisation import fit_normaliser
from leafscope.inference.arrays import apply_linear
from leafscope.inference.bundle import EncoderBundle
from leafscope.inference.embeddings import LeafEmbeddings
from leafscope.inference.findings import NO_REASON
from leafscope.inference.heads import LeafScores
from leafscope.inference.leaf_decisions import DecisionRules, Thresholds
from leafscope.knowledge.labels import is_healthy
from leafscope.labelling.sampling import COLD_START_LABELS, QueryReason, select_queries

Prediction = tuple[tuple[str, ...], float | None, bool]
"""A leaf's conditions, the main one's probability, and whether the decision rules accept it."""


class EmbeddingPool:
    """The `embeddings` of every photo's main leaf, and their normalised `points`."""

    def __init__(self, embeddings: LeafEmbeddings, bundle: EncoderBundle) -> None:
        self.embeddings, self.normaliser = embeddings, fit_normaliser(embeddings.values, bundle)
        self.points = self.normaliser(embeddings.values)


class ActiveLearner:
    """A model of the conditions in `labels_by_row`, where a skipped row of `pool` has none.

    Attributes:
        labels: The classes so far.
        fit_result: None until two classes have each been the main condition of a photo.
        accuracy: The cross-validated accuracy, if there is a fit. The labelled photos are the hard
            cases, so it is pessimistic.
    """

    def __init__(self, pool: EmbeddingPool, labels_by_row: Mapping[int, tuple[str, ...]]) -> None:
        self._pool, self._is_queried = pool, np.isin(range(len(pool.points)), list(labels_by_row))
        rows = np.array([row for row, labels in labels_by_row.items() if labels], int)
        row_labels, is_upright = [labels_by_row[row] for row in rows], np.ones(len(rows), bool)
        examples = FewShotExamples(pool.embeddings[rows], row_labels, rows, is_upright)
        self.labels = sorted({label for labels in row_labels for label in labels})
        self.fit_result: FewShotFitResult | None = None
        self.accuracy: float | None = None
        if len(set(examples.main_labels)) >= 2:
            self.fit_result = fit_head(examples, self.labels, is_healthy, pool.normaliser)
            predictions = evaluation.predict_labels(self.fit_result.probabilities, self.labels)
            self.accuracy = evaluation.compute_accuracy(examples, predictions)

    def select_queries(self, count: int) -> list[tuple[int, QueryReason]]:
        """Return up to `count` rows to label next, each with the reason for its selection."""
        points, result, margins = self._pool.points, self.fit_result, None
        if result and len(result.probabilities) >= COLD_START_LABELS:
            logits = np.sort(apply_linear(points, result.head.class_weights), axis=1)
            margins = (logits[:, -1] - logits[:, -2]) / result.logit_scale
        symptom = self._pool.embeddings.symptom
        return select_queries(points, symptom, self._is_queried, margins, count)

    def predict_labels(self, rows: list[int]) -> Iterator[Prediction]:
        """Yield a prediction for each of `rows`; an empty one if there is no fit yet."""
        if not self.fit_result:
            yield from [((), None, False)] * len(rows)
            return
        head, threshold = self.fit_result.head, self.fit_result.confidence_threshold
        rules = DecisionRules(self.labels, Thresholds(confidence=threshold))
        probabilities, presence, distances = head.classify_points(self._pool.points[rows])
        # Without a healthy class, a leaf must show a symptom. Otherwise 0.5 suits either status.
        has_symptom = self._pool.embeddings.symptom[rows] > SYMPTOM_THRESHOLD
        disease_probability = np.where(rules.healthy_mask.any(), 0.5, has_symptom)
        scores = LeafScores(probabilities, disease_probability, familiarity=1 - distances)
        reasons = rules.decide_leaves(np.ones(len(rows)), scores, np.asarray(NO_REASON)).reason
        for index, label_index in enumerate(probabilities.argmax(axis=1)):
            row_presence = None if presence is None else presence[index]
            main, *others = rules.list_labels(label_index, row_presence)
            confidence = round(float(probabilities[index, label_index]), 3)
            yield (main, *sorted(others)), confidence, bool(reasons[index] == NO_REASON)
