"""The traced functions and the ONNX operators agree with their NumPy counterparts."""

from functools import cache

import ndonnx as nd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafscope.diagnosis.decisions import aggregate_leaves
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.results import Diagnosis
from leafscope.exporting import graph, operators
from leafscope.exporting.parity import matches_diagnosis
from leafscope.inference.encoder import Preprocessing
from leafscope.inference.findings import PHOTO_ISSUES, REASON_CODES
from leafscope.inference.heads import LeafScores, merge_boxes
from leafscope.inference.leaf_decisions import DecisionRules, Thresholds
from leafscope.inference.session import OnnxSession

LABELS = ("a/healthy", "a/rust", "a/spot", "b/healthy", "b/rot", "c/mould", "c/blight")
TIERS = {"a/rust": "lab_only", "b/healthy": "single_source", "b/rot": "cross_source"}
THRESHOLDS = Thresholds(confidence=0.6, healthy_below=0.3)
PARTIAL_THRESHOLDS = THRESHOLDS.model_copy(
    update={"crop_confidence": 0.8, "crop_familiarity": -0.5, "normal_below": 0.2}
    | {"single_source_confidence": 0.7, "lab_only_confidence": 0.9, "familiarity_with_crop": -1.0}
    | {"crop_exponent": 0.4, "label_confidences": {"a/spot": 0.8}}
)
PREPROCESSING = Preprocessing(cells=441)
seeds = st.integers(0, 10**6)


def compile_function(function, **inputs):
    """Trace `function` on symbolic `inputs`, and return a function that runs the graph."""
    session = OnnxSession(
        nd.build(inputs, function(**inputs), input_prefix="_").SerializeToString(), 1
    )
    return lambda **arrays: session.run_named(**{f"_{name}": arrays[name] for name in arrays})


def declare_floats(*shape):
    return nd.argument(shape=shape, dtype=nd.float32)


@cache
def compile_decisions(thresholds_json):
    thresholds = Thresholds.model_validate_json(thresholds_json)

    def trace_decisions(boxes, box_scores, issue_code, **scores):
        spec = ModelSpec(
            name="m", labels=LABELS, licence="", thresholds=thresholds, label_tiers=TIERS
        )
        model = Model(spec, {})
        inputs = boxes, box_scores, LeafScores(**scores), nd.asarray(np.float32(1)), issue_code
        return graph.trace_outputs(model, *inputs)

    return compile_function(
        trace_decisions,
        boxes=declare_floats("n", 4),
        box_scores=declare_floats("n"),
        issue_code=nd.argument(shape=(), dtype=nd.int64),
        probabilities=declare_floats("n", len(LABELS)),
        disease_probability=declare_floats("n"),
        familiarity=declare_floats("n"),
        presence=declare_floats("n", len(LABELS)),
    )


@pytest.mark.parametrize("thresholds", [THRESHOLDS, PARTIAL_THRESHOLDS])
@given(seed=seeds)
def test_traced_decisions_match_numpy(thresholds, seed):
    rng, rules = np.random.default_rng(seed), DecisionRules(LABELS, thresholds, tiers=TIERS)
    for leaf_count in rng.integers(1, 5, 25):
        inputs = {
            "probabilities": rng.dirichlet(rng.dirichlet(np.ones(7) * 0.5) + 0.02, leaf_count),
            "disease_probability": rng.beta(0.5, 0.5, leaf_count),
            "familiarity": rng.normal(2, 2.5, leaf_count),
            "presence": rng.random((leaf_count, 7)) ** 4,
            "boxes": np.arange(leaf_count)[:, None] * 10 + [0, 0, 9, 9],
            "box_scores": np.sort(rng.uniform(0.3, 1, leaf_count))[::-1],
        }
        inputs = {name: array.astype(np.float32) for name, array in inputs.items()}
        *scores, boxes, box_scores = inputs.values()
        issue = PHOTO_ISSUES[rng.integers(len(PHOTO_ISSUES))] if rng.random() < 0.1 else None
        leaves = rules.build_leaves(boxes, box_scores, LeafScores(*scores), issue)
        expected = aggregate_leaves(Diagnosis(source="", model="", status="no_leaf"), leaves)
        decide = compile_decisions(thresholds.model_dump_json())
        outputs = decide(**inputs, issue_code=np.array(REASON_CODES[issue]))
        assert matches_diagnosis(expected, outputs)
        assert list(outputs["leaf_abnormal"]) == [leaf.abnormal for leaf in leaves]


@cache
def compile_geometry():
    def trace_geometry(xyxy, scores, size):
        xyxy, scores = operators.merge_boxes(xyxy, scores, 0.3)
        return {"xyxy": xyxy, "scores": scores, "grid": PREPROCESSING.compute_grid_size(size)}

    size = nd.argument(shape=(2,), dtype=nd.int64)
    return compile_function(
        trace_geometry, xyxy=declare_floats("n", 4), scores=declare_floats("n"), size=size
    )


@given(
    seeds, st.tuples(st.integers(1, 9000), st.integers(1, 9000)), st.sampled_from([1e-4, 0.2, 1])
)
def test_box_merging_and_grid_size_match_numpy(seed, size, max_score):
    rng, size = np.random.default_rng(seed), np.array(size)
    corners = rng.uniform(0, 5, (60, 2))
    xyxy = np.hstack([corners, corners + rng.uniform(4, 6, (60, 2))], dtype=np.float32)
    scores = (max_score * rng.random(60) ** 3).astype(np.float32)
    outputs = compile_geometry()(xyxy=xyxy, scores=scores, size=size)
    expected = merge_boxes(xyxy, scores, 0.3)
    np.testing.assert_allclose(outputs["xyxy"], expected.xyxy, atol=1e-3)
    np.testing.assert_array_equal(outputs["scores"], expected.scores)
    np.testing.assert_array_equal(outputs["grid"], PREPROCESSING.compute_grid_size(size))
