"""A model's predictions for each labelled photo."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leafscope.core.errors import ImageError
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Sample
from leafscope.diagnosis.evaluation.class_matching import ClassMatcher
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.predictors.base import Predictor
from leafscope.diagnosis.results import Diagnosis
from leafscope.diagnosis.tiling import Tiles
from leafscope.inference.findings import Leaf
from leafscope.inference.heads import MIN_BOX_SCORE
from leafscope.knowledge.labels import NO_LEAF

ANSWERED_STATUSES = ("healthy", "diseased")


@dataclass(frozen=True)
class DiagnosisOutcome:
    """The ground truth and the predictions for one photo.

    Attributes:
        is_diseased: Whether any of `sample.labels` is a disease.
        diagnosis: The result with default settings.
        proposals: Every detected leaf, down to `MIN_BOX_SCORE`.
        classifications: The result for each of `sample.labels`: on its true box if there is one,
            and otherwise for the whole photo.
        diagnosis_given_crop: The result with the photo's true crop, from the same encoder pass;
            None if its classes name no crop of the model.
    """

    sample: Sample
    is_diseased: bool
    diagnosis: Diagnosis
    proposals: tuple[Leaf, ...]
    classifications: tuple[Leaf | Diagnosis, ...]
    diagnosis_given_crop: Diagnosis | None = None


def collect_outcomes(
    model: Model, samples: Sequence[Sample], progress: ProgressCallback, tiles: Tiles = "auto"
) -> tuple[list[DiagnosisOutcome], list[str]]:
    """Return the outcomes, and a note for each photo that could not be read."""
    rules, spec, matcher = model.get_rules(), model.spec, ClassMatcher(model.spec)

    def predict_sample(sample: Sample, predictor: Predictor) -> DiagnosisOutcome | str:
        try:
            analysis = model.analyse_photo(sample.path, predictor, tiles)
        except ImageError as error:
            return f"Skipped {sample.path}: {error}"
        apply_rules = model.prepare_diagnosis(sample.path, analysis)
        diagnosis = apply_rules(rules)
        is_diseased = not all(label == NO_LEAF or spec.is_healthy(label) for label in sample.labels)
        given_crop = None
        if crop_counts := Counter(filter(None, map(matcher.find_known_crop, sample.labels))):
            given_crop = apply_rules(model.get_rules(crop_counts.most_common(1)[0][0]))
        outcome = DiagnosisOutcome(sample, is_diseased, diagnosis, (), (diagnosis,), given_crop)
        if (boxes := sample.boxes) is None:
            return outcome
        proposals = true_leaves = tuple[Leaf, ...]()
        # A baseline has no leaf-presence head: its `no_leaf` only means that every score is low.
        if diagnosis.status != "no_leaf" or spec.baseline:
            detections = analysis.detect_leaves(MIN_BOX_SCORE)
            proposals = model.classify_leaves(analysis, rules, *detections)
        if boxes and not spec.is_class_agnostic:
            true_leaves = model.classify_leaves(analysis, rules, boxes.xyxy, np.ones(len(boxes)))
        return replace(outcome, proposals=proposals, classifications=true_leaves)

    stream = model.workers.map_items(samples, predict_sample)
    results = list(progress(stream, len(samples), "Evaluating"))
    outcomes = [result for result in results if isinstance(result, DiagnosisOutcome)]
    return outcomes, [result for result in results if isinstance(result, str)]
