"""The keys `crop` and `health`, and the reason `crop_needed`."""

from collections import Counter

import numpy as np
import pytest

from leafscope.diagnosis.csv_rows import build_leaf_rows, list_columns
from leafscope.diagnosis.decisions import aggregate_leaves, pool
from leafscope.diagnosis.results import Diagnosis
from leafscope.inference.heads import LeafScores
from leafscope.inference.leaf_decisions import DecisionRules, Thresholds

LABELS = ["rice/blast", "rice/healthy", "rice/tungro", "tomato/blight", "tomato/healthy"]
BASE_THRESHOLDS = Thresholds(confidence=0.7, healthy_below=0.3, familiarity=1)
THRESHOLDS = BASE_THRESHOLDS.model_copy(
    update={"crop_confidence": 0.9, "normal_below": 0.1, "familiarity_with_crop": -1}
)

# Class probabilities, disease probability and familiarity.
BLAST = [0.96, 0.01, 0.01, 0.01, 0.01], 0.95, 2
HEALTHY_RICE = [0.01, 0.96, 0.01, 0.01, 0.01], 0.05, 2
DISEASED_RICE = [0.5, 0, 0.48, 0.02, 0], 0.95, 2
UNCERTAIN_TOMATO = [0, 0, 0, 0.55, 0.45], 0.6, 2
BLAST_OR_BLIGHT = [0.55, 0, 0.05, 0.4, 0], 0.95, 2
UNKNOWN_HEALTHY = [0.01, 0.96, 0.01, 0.01, 0.01], 0.05, -3
UNKNOWN_DISEASED = [0.96, 0.01, 0.01, 0.01, 0.01], 0.95, -3
UNKNOWN = [0.01, 0.96, 0.01, 0.01, 0.01], 0.2, -3


def diagnose_leaves(
    *leaves, crop=None, issue=None, thresholds=THRESHOLDS, box_scores=None, labels=LABELS
):
    scores = LeafScores(*map(np.array, zip(*leaves, strict=True)))
    xyxy = np.tile([0.0, 0, 9, 9], (len(leaves), 1))
    box_scores = np.array(box_scores or [0.9] * len(leaves))
    built = DecisionRules(labels, thresholds, crop).build_leaves(xyxy, box_scores, scores, issue)
    return aggregate_leaves(Diagnosis(source="a", model="m", status="no_leaf"), built)


@pytest.mark.parametrize(
    ("leaf", "crop", "expected"),
    [
        (BLAST, None, (None, "rice", "diseased")),
        (HEALTHY_RICE, None, (None, "rice", "healthy")),
        (DISEASED_RICE, None, ("low_confidence", "rice", "diseased")),
        (DISEASED_RICE, "rice", ("low_confidence", "rice", "diseased")),
        (UNCERTAIN_TOMATO, None, ("low_confidence", "tomato", None)),
        (UNCERTAIN_TOMATO, "rice", ("other_crop", "tomato", None)),
        (BLAST_OR_BLIGHT, None, ("crop_needed", None, "diseased")),
        (BLAST_OR_BLIGHT, "rice", (None, "rice", "diseased")),
        ((*BLAST[:2], 0.5), None, ("unfamiliar", "rice", "diseased")),
        ((*BLAST[:2], -0.5), None, ("crop_needed", None, "diseased")),
        (UNKNOWN_HEALTHY, None, ("unfamiliar", None, "healthy")),
        (UNKNOWN_DISEASED, "rice", ("unfamiliar", None, "diseased")),
        (UNKNOWN, None, ("unfamiliar", None, None)),
        ((BLAST[0], 0.05, -3), None, ("unfamiliar", None, None)),
    ],
)
def test_reason_crop_and_health_of_one_leaf(leaf, crop, expected):
    photo = diagnose_leaves(leaf, crop=crop)
    for finding in (photo, *photo.leaves, pool([photo])):
        assert (finding.reason, finding.crop, finding.health) == expected


def test_default_thresholds_give_only_the_implied_values():
    leaves = BLAST, DISEASED_RICE, BLAST_OR_BLIGHT, UNKNOWN_HEALTHY
    photo = diagnose_leaves(*leaves, thresholds=BASE_THRESHOLDS)
    assert [(leaf.reason, leaf.crop, leaf.health) for leaf in photo.leaves] == [
        (None, "rice", "diseased"),
        ("low_confidence", None, "diseased"),
        ("low_confidence", None, "diseased"),
        ("unfamiliar", None, None),
    ]


@pytest.mark.parametrize("leaf", [BLAST, HEALTHY_RICE, BLAST_OR_BLIGHT])
def test_a_photo_issue_or_a_weak_box_gives_no_partial_answer(leaf):
    blurred = diagnose_leaves(leaf, issue="blurred")
    weak_leaf = diagnose_leaves(BLAST, leaf, box_scores=[0.9, 0.1]).leaves[1]
    assert (blurred.reason, weak_leaf.reason) == ("blurred", "weak_box")
    assert {(x.crop, x.health) for x in (blurred, *blurred.leaves, weak_leaf)} == {(None, None)}


def test_labels_without_a_crop_give_no_crop():
    labels = ["blast", "healthy", "tungro", "tomato/blight", "tomato/healthy"]
    photo = diagnose_leaves(BLAST, DISEASED_RICE, BLAST_OR_BLIGHT, labels=labels)
    assert [leaf.reason for leaf in photo.leaves] == [None, "low_confidence", "low_confidence"]
    assert {finding.crop for finding in (photo, *photo.leaves)} == {None}


@pytest.mark.parametrize(
    ("leaves", "expected"),
    [
        ([UNKNOWN_HEALTHY, UNKNOWN_HEALTHY], (None, "healthy")),
        ([UNKNOWN_HEALTHY, UNKNOWN], (None, None)),
        ([UNKNOWN_HEALTHY, UNKNOWN_DISEASED], (None, "diseased")),
        ([HEALTHY_RICE, UNKNOWN], ("rice", "healthy")),
        ([HEALTHY_RICE, DISEASED_RICE], ("rice", "diseased")),
        ([DISEASED_RICE, UNKNOWN], ("rice", "diseased")),
        ([DISEASED_RICE, UNCERTAIN_TOMATO], (None, "diseased")),
        ([UNCERTAIN_TOMATO, BLAST], ("rice", "diseased")),
    ],
)
def test_leaves_and_pooled_photos_combine_alike(leaves, expected):
    for result in (diagnose_leaves(*leaves), pool([diagnose_leaves(leaf) for leaf in leaves])):
        assert (result.crop, result.health) == expected


def test_a_minority_identifies_the_crop_of_a_plant_but_not_of_a_photo():
    leaves = UNCERTAIN_TOMATO, UNKNOWN, UNKNOWN
    assert diagnose_leaves(*leaves).crop is None
    assert diagnose_leaves(*leaves, box_scores=[0.9, 0.1, 0.1]).crop == "tomato"
    assert pool([diagnose_leaves(leaf) for leaf in leaves]).crop == "tomato"


def test_crop_needed_predicts_an_answer_and_changes_no_status():
    rng, reason_counts = np.random.default_rng(0), Counter()
    for _ in range(300):
        leaves = [(rng.dirichlet([0.4] * 5), rng.beta(0.5, 0.5), rng.normal(1, 2)) for _ in "ab"]
        photo, base = diagnose_leaves(*leaves), diagnose_leaves(*leaves, thresholds=BASE_THRESHOLDS)
        assert (photo.status, photo.candidates) == (base.status, base.candidates)
        leaf, crop = photo.leaves[0], "rice" if leaves[0][0][:3].sum() > 0.5 else "tomato"
        if leaf.reason in ("crop_needed", "unfamiliar", "low_confidence") and not leaf.crop:
            is_answered = diagnose_leaves(leaves[0], crop=crop).status != "uncertain"
            assert is_answered == (leaf.reason == "crop_needed")
            reason_counts[leaf.reason] += 1
    assert len(reason_counts) == 3
    assert "--crop" in diagnose_leaves(BLAST_OR_BLIGHT).advice


@pytest.mark.parametrize("has_severity", [False, True])
def test_csv_ends_with_the_partial_answers(has_severity):
    rows = build_leaf_rows(diagnose_leaves(DISEASED_RICE, UNKNOWN_HEALTHY))
    assert [[row[name] for name in list_columns(has_severity)[-5:]] for row in rows] == [
        ["rice", "diseased", "rice", "diseased", 0.5],
        ["rice", "diseased", None, "healthy", 0.5],
    ]
