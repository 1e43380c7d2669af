"""Active learning with the shipped encoder, and the decision rules on its proposals."""

import csv
import json

import numpy as np
import pytest
from fewshot.beans import write_bean_dataset

import leafscope
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.embeddings import LeafEmbeddings
from leafscope.labelling.learner import ActiveLearner, EmbeddingPool


@pytest.mark.parametrize(("first_label", "is_confident"), [("healthy", True), ("scab", False)])
def test_proposal_needs_a_familiar_leaf_and_a_symptom_or_healthy_class(first_label, is_confident):
    bundle, rng = load_encoder_bundle(), np.random.default_rng(0)
    known, _ = bundle.known_leaves
    # Rows 0 to 19 alternate between two clusters, and row 20 lies far from both.
    centres = known.mean(axis=0) + known.std(axis=0) * rng.normal(size=(3, known.shape[1]))
    values = centres[[0, 1] * 10 + [2]]
    values += 0.1 * known.std(axis=0) * rng.normal(size=values.shape)
    symptom = np.array([-3, 3] * 10 + [3], np.float32)
    pool = EmbeddingPool(LeafEmbeddings(values.astype(np.float32), symptom), bundle)
    learner = ActiveLearner(pool, {row: ("rust" if row % 2 else first_label,) for row in range(18)})
    asymptomatic, symptomatic, unfamiliar = learner.predict_labels([18, 19, 20])
    assert asymptomatic[::2] == ((first_label,), is_confident)
    assert symptomatic[::2] == (("rust",), True) and symptomatic[1] > 0.9
    assert unfamiliar[2] is False


@pytest.mark.integration
def test_labelling_ends_in_proposals_and_a_model(run_cli, data, tmp_path):
    directory = write_bean_dataset(data, tmp_path / "beans")
    options = directory, "--store", tmp_path / "store"
    session = leafscope.label(directory, store=tmp_path / "store")
    for _ in range(2):
        for line in run_cli("label", *options, "--next", 6)[1].splitlines():
            name = json.loads(line)["photo"]
            session.answer(name, name.split("/")[0])
    assert {query.why for query in session.next()} == {"uncertain"}
    tasks = "--propose", tmp_path / "rest.csv", "--out", tmp_path / "model", "--healthy", "control"
    assert run_cli("label", *options, *tasks)[0] == 0
    rows = list(csv.DictReader((tmp_path / "rest.csv").read_text("utf-8").splitlines()))
    assert len(rows) == 6 and {row["labelled_by"] for row in rows} == {"model"}
    assert sum(row["label"].lstrip("'") == row["path"].split("/")[-2] for row in rows) >= 5
    assert leafscope.load(tmp_path / "model").spec.taught.photos == 12
