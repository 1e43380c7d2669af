from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from leafscope.core.types import Boxes, Sample
from leafscope.inference.leaf_decisions import Thresholds
from leafscope.training.examples import EncodedExample
from leafscope.training.sources import DataSource

torch = pytest.importorskip("torch", reason="needs the train extra")

from leafscope.diagnosis.training import folds, pooling  # noqa: E402
from leafscope.diagnosis.training.abstention import AnswerTable, fit_label_confidences  # noqa: E402
from leafscope.diagnosis.training.classifier_training import balance_label_weights  # noqa: E402
from leafscope.diagnosis.training.validation import CachedPrediction, ValidationSet  # noqa: E402


def create_source(name, setting, **counts):
    labels = [key.replace("_", "/") for key, count in counts.items() for _ in range(count)]
    return DataSource(name, setting, tuple(Sample(Path(name), (9, 9), label=x) for x in labels))


SOURCES = [
    create_source("north", "field", fig_healthy=20, fig_rust=20, oak_rust=3),
    create_source("south", "field", fig_healthy=20, fig_rust=20),
    create_source("east", "field", elm_healthy=20, elm_spots=20),
    create_source("bench", "lab", oak_rust=20, oak_mildew=20),
]


def test_each_source_is_left_out_once_and_apart_from_those_with_its_labels():
    source_folds = folds.create_source_folds(SOURCES)
    assert sorted(x for fold in source_folds for x in fold.sources) == sorted(
        s.name for s in SOURCES
    )
    assert not any({"north", "south"} <= {*fold.sources} for fold in source_folds)
    (east_fold,) = (fold for fold in source_folds if "east" in fold.sources)
    assert {"elm/healthy", "elm/spots"} <= east_fold.labels and "fig/rust" not in east_fold.labels


def test_a_label_is_cross_source_only_with_enough_photos_in_two_sources():
    tiers = folds.assign_tiers(SOURCES, folds.create_source_folds(SOURCES))
    assert tiers["fig/rust"] == "cross_source" and tiers["oak/mildew"] == "lab_only"
    assert tiers["elm/spots"] == "single_source"
    assert tiers["oak/rust"] == "lab_only"  # three field photos are no evidence


def test_one_field_source_gives_no_source_folds_and_no_cross_source_label():
    sources = [SOURCES[0], create_source("bench", "lab", fig_healthy=20, fig_rust=20)]
    assert folds.create_source_folds(sources) == []
    assert folds.assign_tiers(sources, [])["fig/rust"] == "single_source"


def test_a_large_source_does_not_outweigh_a_smaller_one_within_a_label():
    groups = np.repeat([0, 1, 2], [2000, 200, 200])
    labels, ones = np.repeat([0, 0, 1], [2000, 200, 200]), np.ones(2400)
    totals = np.bincount(groups, balance_label_weights(groups, labels, ones, ones))
    assert totals[0] == pytest.approx(totals[1])
    assert (totals[0] + totals[1]) / totals[2] == pytest.approx(2**0.5)


def test_a_photo_is_answered_by_its_most_familiar_leaf_that_passes_its_tier():
    table = AnswerTable(
        weights=np.full(4, 0.25),
        photo_index=np.array([0, 0, 1]),
        tier_index=np.array([1, 0, 0]),
        confidence=np.array([0.7, 0.6, 0.9]),
        familiarity=np.array([3.0, 1.0, -1.0]),
        is_correct=np.array([0.0, 1.0, 1.0]),
    )
    levels = np.array([-2.0, 0.0, 2.0])
    answered, correct = table.measure_answers([0.5, 0.5, 0.5], levels)
    assert answered.tolist() == [0.5, 0.25, 0.25] and correct.tolist() == [0.25, 0, 0]
    answered, correct = table.measure_answers([0.5, 0.8, 0.8], levels)
    assert answered.tolist() == correct.tolist() == [0.5, 0.25, 0]


def test_only_a_label_that_is_too_often_wrong_gets_a_higher_confidence():
    labels = "fig/rust", "fig/spots", "fig/scab"
    classifier = SimpleNamespace(apply_calibration=lambda *outputs: outputs)

    def create_predictions(predicted, true, confidence, count):
        probabilities = [confidence if x == predicted else (1 - confidence) / 2 for x in labels]
        outputs = torch.tensor([probabilities]), torch.ones(1), torch.ones(1)
        boxes = np.array([[0.0, 0, 1, 1]]), np.ones(1)
        return [CachedPrediction((true,), "north", classifier, *boxes, *outputs)] * count

    photos = [
        *create_predictions("fig/rust", "fig/rust", 0.9, 20),
        *create_predictions("fig/rust", "fig/spots", 0.71, 15),
        *create_predictions("fig/spots", "fig/spots", 0.6, 8),
        *create_predictions("fig/spots", "fig/rust", 0.6, 2),
        *create_predictions("fig/scab", "fig/rust", 0.96, 6),
    ]
    expected = {"fig/rust": 0.725, "fig/scab": 0.99}
    assert fit_label_confidences(labels, photos, Thresholds()) == expected


def test_a_source_whose_labels_trained_the_encoder_is_never_counted_as_left_out():
    boxes = Boxes(np.ones((1, 4)), ("fig/rust",))
    examples = [EncodedExample(None, 0, Path(), (4, 4), boxes, 1, x) for x in ("north", "south")]
    validation = ValidationSet(examples, [], None, 0.3, labelled_sources={"north"})
    assert validation.select_excluded(folds.Fold(sources=["north", "south"])) == examples[1:]


def test_one_lesion_cell_outweighs_its_leaf_and_the_background_is_ignored():
    class FakeTissueHead(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = torch.nn.Buffer(torch.zeros(2))

        def forward(self, cells):
            return cells[:, 0], 10 * cells[:, 1] - 5

    cells = torch.tensor([[0.0, 0]] * 50 + [[1, 0]] * 49 + [[1, 1]])
    factors = pooling.compute_tissue_factors(FakeTissueHead(), cells)
    leaf_mean, lesion_mean = pooling.pool_appearance(cells, torch.ones(1, 100), factors).reshape(
        2, 2
    )
    assert leaf_mean[0] > 0.95 and leaf_mean[1] < 0.03 and lesion_mean[1] > 0.95
