import tracemalloc

import numpy as np
import pytest

from leafscope.core.errors import UsageError
from leafscope.diagnosis.decisions import aggregate_leaves, pool
from leafscope.diagnosis.results import Diagnosis
from leafscope.inference.findings import PHOTO_ISSUES
from leafscope.inference.heads import LeafScores
from leafscope.inference.leaf_decisions import DecisionRules, Thresholds

LABELS = ["blueberry/healthy", "maize/rust", "tomato/blight", "tomato/healthy"]
THRESHOLDS = Thresholds(confidence=0.6, healthy_below=0.3, diseased_above=0.5, abnormal_above=0.8)
BLANK = Diagnosis(source="a", model="m", status="no_leaf")


def create_leaf(label, disease_probability, probability=0.94, familiarity=1.0, score=0.9):
    """Return a leaf's detection score, followed by its row of each `LeafScores` field."""
    probabilities = [probability if name == label else (1 - probability) / 3 for name in LABELS]
    return score, probabilities, disease_probability, familiarity


def diagnose_leaves(*leaves, crop=None, min_score=None, issue=None, tiers=None, **thresholds):
    box_scores, *scores = map(np.array, zip(*leaves, strict=True))
    rules = DecisionRules(LABELS, THRESHOLDS.model_copy(update=thresholds), crop, tiers=tiers or {})
    xyxy = np.tile([0.0, 0, 9, 9], (len(leaves), 1))
    built_leaves = rules.build_leaves(xyxy, box_scores, LeafScores(*scores), issue)
    return aggregate_leaves(BLANK, built_leaves, min_score)


HEALTHY_LEAF = create_leaf("tomato/healthy", 0.05)


def test_one_diseased_leaf_makes_the_photo_diseased():
    assert diagnose_leaves(HEALTHY_LEAF, HEALTHY_LEAF).status == "healthy"
    diseased_leaf = create_leaf("tomato/blight", 0.9, score=0.4)
    result = diagnose_leaves(HEALTHY_LEAF, HEALTHY_LEAF, diseased_leaf)
    assert (result.status, result.label, result.confidence) == ("diseased", "tomato/blight", 0.94)


def test_every_disease_in_a_photo_is_listed():
    rust_leaf, blight_leaf = create_leaf("maize/rust", 0.9), create_leaf("tomato/blight", 0.9)
    result = diagnose_leaves(rust_leaf, blight_leaf, blight_leaf)
    assert result.conditions == ("tomato/blight", "maize/rust")


@pytest.mark.parametrize("crop", [None, "blueberry"])
def test_a_diseased_leaf_of_a_crop_with_only_a_healthy_label_is_abnormal(crop):
    result = diagnose_leaves(create_leaf("blueberry/healthy", 0.95), crop=crop)
    assert (result.status, result.abnormal, result.conditions) == ("uncertain", True, ())
    assert result.headline == "Abnormal, cause unknown"
    assert result.confidence < 0.2


def test_a_healthy_leaf_of_a_crop_with_only_disease_labels_is_uncertain():
    result = diagnose_leaves(create_leaf("maize/rust", 0.1))
    assert (result.status, result.reason, result.abnormal) == ("uncertain", "may_be_healthy", False)


def test_an_unknown_crop_is_uncertain_and_the_advice_names_teach():
    result = diagnose_leaves(create_leaf("tomato/healthy", 0.05, familiarity=-4))
    assert (result.status, result.label) == ("uncertain", "tomato/healthy")
    assert result.confidence < 0.2 and "teach" in result.advice


@pytest.mark.parametrize("min_score", [None, 0.8])
def test_a_possibly_diseased_leaf_prevents_the_status_healthy(min_score):
    uncertain_leaf = create_leaf("tomato/blight", 0.7, probability=0.5, score=0.5)
    result = diagnose_leaves(HEALTHY_LEAF, HEALTHY_LEAF, uncertain_leaf, min_score=min_score)
    assert result.status == "uncertain"


def test_weak_boxes_are_listed_but_do_not_affect_the_status():
    weak_leaf = create_leaf("maize/rust", 0.99, score=0.05)
    result = diagnose_leaves(HEALTHY_LEAF, weak_leaf, min_score=0.01)
    assert result.status == "healthy"
    assert [leaf.reason for leaf in result.leaves] == [None, "weak_box"]


def test_min_score_filters_the_leaves_but_cannot_hide_a_disease():
    diseased_leaf = create_leaf("maize/rust", 0.99, score=0.5)
    result = diagnose_leaves(HEALTHY_LEAF, diseased_leaf, min_score=0.8)
    assert (result.status, [leaf.status for leaf in result.leaves]) == ("diseased", ["healthy"])


def test_crop_restricts_the_candidates():
    ambiguous_leaf = (0.9, [0.0, 0.5, 0.45, 0.05], 0.9, 1.0)
    assert diagnose_leaves(ambiguous_leaf).status == "uncertain"
    result = diagnose_leaves(ambiguous_leaf, crop=" Tomato")
    assert (result.label, result.confidence, len(result.candidates)) == ("tomato/blight", 0.9, 2)


def test_crop_overrides_slightly_low_familiarity_but_not_very_low():
    low, very_low = (create_leaf("tomato/blight", 0.9, familiarity=value) for value in (-1, -3))
    result = diagnose_leaves(low)
    assert (result.reason, result.confidence) == ("unfamiliar", 0.94)
    assert diagnose_leaves(low, crop="tomato").status == "diseased"
    assert diagnose_leaves(very_low, crop="tomato").reason == "unfamiliar"


@pytest.mark.parametrize(("exponent", "expected"), [(0, 0.8), (0.5, 0.5657), (1, 0.4)])
def test_crop_exponent_discounts_a_leaf_that_resembles_another_crop(exponent, expected):
    leaf = 0.9, [0.2, 0.3, 0.4, 0.1], 0.9, 1.0
    result = diagnose_leaves(leaf, crop="tomato", crop_exponent=exponent)
    assert result.leaves[0].confidence == expected
    assert diagnose_leaves(leaf, crop_exponent=exponent).leaves[0].confidence == 0.4


def test_a_label_confidence_replaces_the_threshold_of_that_label_alone():
    options = {"label_confidences": {"tomato/healthy": 0.95}}
    assert diagnose_leaves(HEALTHY_LEAF, **options).reason == "low_confidence"
    assert diagnose_leaves(create_leaf("tomato/blight", 0.9), **options).status == "diseased"


def test_familiarity_with_crop_applies_only_with_a_crop():
    leaf = create_leaf("tomato/blight", 0.9, familiarity=0.5)
    assert diagnose_leaves(leaf, familiarity_with_crop=1).status == "diseased"
    assert diagnose_leaves(leaf, crop="tomato", familiarity_with_crop=1).reason == "unfamiliar"


@pytest.mark.parametrize("crop", [None, "tomato"])
@pytest.mark.parametrize(
    ("tier", "probability", "expected_reason"),
    [
        (None, 0.65, None),
        ("cross_source", 0.65, None),
        ("single_source", 0.65, "low_confidence"),
        ("single_source", 0.9, None),
        ("lab_only", 0.9, "low_confidence"),
        ("lab_only", 0.99, None),
    ],
)
def test_the_top_labels_tier_selects_the_threshold(tier, probability, expected_reason, crop):
    leaf = create_leaf("tomato/blight", 0.9, probability)
    tiers = {"maize/rust": "lab_only"} | ({"tomato/blight": tier} if tier else {})
    thresholds = {"single_source_confidence": 0.88, "lab_only_confidence": 0.98}
    assert diagnose_leaves(leaf, crop=crop, tiers=tiers, **thresholds).reason == expected_reason
    assert diagnose_leaves(leaf, crop=crop, tiers=tiers).status == "diseased"


def test_a_wrong_crop_does_not_force_a_label():
    tomato_leaf = create_leaf("tomato/blight", 0.9, probability=0.999)
    assert diagnose_leaves(tomato_leaf, crop="corn").reason == "other_crop"
    with pytest.raises(UsageError, match="knows: blueberry, maize, tomato"):
        diagnose_leaves(HEALTHY_LEAF, crop="bean")
    with pytest.raises(UsageError, match="did you mean 'tomato'"):
        diagnose_leaves(HEALTHY_LEAF, crop="Tomatoes")


@pytest.mark.parametrize("issue", PHOTO_ISSUES)
def test_a_photo_issue_overrides_every_finding(issue):
    diseased_leaf = create_leaf("tomato/blight", 0.99, probability=0.99)
    unfamiliar_leaf = create_leaf("maize/rust", 0.99, familiarity=-1)
    for leaves in ([HEALTHY_LEAF], [diseased_leaf, HEALTHY_LEAF], [unfamiliar_leaf]):
        result = diagnose_leaves(*leaves, issue=issue)
        assert result.advice and result.confidence <= 0.25
        for finding in (result, *result.leaves):
            assert (finding.status, finding.reason) == ("uncertain", issue)
            assert not finding.abnormal and not finding.conditions


def test_a_photo_with_an_issue_never_determines_a_pooled_status():
    leaves = HEALTHY_LEAF, create_leaf("tomato/blight", 0.99)
    healthy, diseased = map(diagnose_leaves, leaves)
    blurred_healthy, blurred_diseased = (diagnose_leaves(leaf, issue="blurred") for leaf in leaves)
    assert pool([blurred_healthy, blurred_healthy]).reason == "blurred"
    assert pool([blurred_healthy, healthy]).status == "healthy"
    assert pool([blurred_healthy, diseased]).status == "diseased"
    result = pool([blurred_diseased, healthy])
    assert (result.status, result.reason, result.abnormal) == ("uncertain", "blurred", False)


def test_pooling_thousands_of_photos_needs_little_memory():
    photos = [diagnose_leaves(HEALTHY_LEAF, issue="blurred")] * 2000
    tracemalloc.start()
    try:
        assert pool(photos).reason == "blurred"
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10_000_000


def test_two_diseases_on_one_leaf_are_both_listed():
    probabilities, presence = np.array([[0, 0.52, 0.48, 0]]), np.array([[0, 0.9, 0.8, 0.6]])
    rules, xyxy, ones = DecisionRules(LABELS, THRESHOLDS), np.array([[0.0, 0, 9, 9]]), np.ones(1)
    scores = LeafScores(probabilities, ones, ones)
    assert rules.build_leaves(xyxy, ones, scores)[0].reason == "low_confidence"
    leaves = rules.build_leaves(xyxy, ones, scores._replace(presence=presence))
    result = aggregate_leaves(BLANK, leaves)
    assert result.conditions == leaves[0].conditions == ("maize/rust", "tomato/blight")
