import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from anomaly.leaves import generate_leaf

import leafscope
from leafscope import anomaly
from leafscope.core.errors import DatasetError, ModelError
from leafscope.inference import bundle

JSON_KEYS = "schema source width height model status score threshold anomalous cue scores reason"
JSON_KEYS += " advice spot"
CSV_COLUMNS = "source status score threshold anomalous cue x y error reason"


@pytest.fixture(scope="module")
def stack_model_directory(stacks, stand_in_directory, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / "stacks"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(bundle, "BUNDLE_DIRECTORY", stand_in_directory)
        anomaly.fit(stacks / "fit", out=directory)
    return directory


@pytest.fixture(scope="module")
def stack_model(stack_model_directory):
    return anomaly.load(stack_model_directory)


def test_score_writes_json_csv_and_heat_maps(
    stacks, stack_model_directory, run_cli, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(stacks / "test/diseased/26.tif", "=1+1.tif")
    photos = ["=1+1.tif", "missing.tif", stacks / "test/healthy/20.tif"]
    options = "--model", stack_model_directory, "--json", "--csv", "scores.csv", "--out", "out"
    status, stdout, _ = run_cli("anomaly", "score", *photos, *options)
    diseased, missing, healthy = map(json.loads, stdout.splitlines())
    assert status == 1
    assert list(healthy) == JSON_KEYS.split() and list(missing) == [*healthy, "error"]
    assert diseased["anomalous"] is True
    assert diseased["score"] > diseased["threshold"] > healthy["score"]
    assert [missing[key] for key in ("status", "score", "error")] == ["error", None, "no such file"]
    assert healthy == anomaly.score(photos[2], model=stack_model_directory).to_dict()
    with open("scores.csv", newline="") as file:
        row = next(csv.DictReader(file))
    assert list(row) == CSV_COLUMNS.split()
    assert (row["source"], [int(row["x"]), int(row["y"])]) == ("'=1+1.tif", diseased["spot"])
    assert len(list(tmp_path.glob("out/*.jpg"))) == 3
    assert (tmp_path / "out/ranking.leafscope.jpg").exists()


def test_table_is_sorted_by_score(stacks, stack_model_directory, run_cli):
    status, stdout, _ = run_cli(
        "anomaly", "score", stacks / "test", "--model", stack_model_directory
    )
    assert status == 0 and stdout.rindex("diseased/") < stdout.index("healthy/")


def test_photo_has_the_same_score_alone_and_in_a_batch(stacks, stack_model):
    batch = anomaly.score(stacks / "test", model=stack_model)
    assert anomaly.score(batch[7].source, model=stack_model) == batch[7]


@pytest.fixture(scope="module")
def training_results(stacks, stack_model):
    return anomaly.score(stacks / "fit", model=stack_model, false_alarm=0.5)


def test_training_photo_is_not_compared_with_itself(stack_model, training_results):
    held_out_scores = stack_model.spec.healthy_scores[: 20 - len(stack_model.spec.suspects)]
    assert {result.score for result in training_results} >= set(held_out_scores)


def test_false_alarm_rate_can_be_changed_when_scoring(training_results):
    # At a rate of 0.5, the tolerance limit of 20 scores is their eighth highest.
    assert sum(result.anomalous for result in training_results) == 7


@pytest.mark.integration
def test_evaluate_reports_by_grade(stacks, stack_model_directory, run_cli, tmp_path):
    rows = [
        f"{path};{'batch a' if 'healthy' in path.parts else '<b>spot'};{int(path.stem) // 29 + 1}"
        for path in sorted(stacks.glob("test/*/*"))
    ]
    mislabelled = f"{stacks / 'fit/0.tif'};<b>spot;"
    table = tmp_path / "labels.csv"
    table.write_text("\n".join(["Path;Label;Severity grade", *rows]))
    with pytest.raises(DatasetError, match="--healthy"):
        leafscope.evaluate(table, model=stack_model_directory)
    options = "--model", stack_model_directory, "--healthy", "Batch A", "--json", "--out"
    status, stdout, _ = run_cli("evaluate", table, *options, tmp_path / "correct")
    report = json.loads(stdout)
    assert status == 0 and report["metrics"]["auroc"]["value"] == 1
    grades = [(row["grade"], row["recall"]["photos"]) for row in report["grades"]]
    assert grades == [("1", 3), ("2", 3)]
    auroc_by_component = {curve["score"]: curve["auroc"]["value"] for curve in report["roc"]}
    assert auroc_by_component["spectrum"] == 1 > auroc_by_component["colour"]
    page = (tmp_path / "correct/report.html").read_text("utf-8")
    assert "&lt;b&gt;spot" in page and "<b>spot" not in page
    assert "<title>stacks, spectrum</title>" in page

    table.write_text("\n".join(["Path;Label;Severity grade", rows[0], rows[-1], mislabelled]))
    assert run_cli("evaluate", table, *options, tmp_path / "mislabelled")[0] == 0
    assert "fit/0.tif" in (tmp_path / "mislabelled/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "magic"], "the methods are: patches, ano-ae-s3"),
        (["--false-alarm", "5"], "write 0.05 for 5%"),
        (["--epochs", "3"], "settings of the ano-ae methods"),
        (["--method", "ano-ae", "--side", "100"], "multiple of 8"),
        (["--method", "ano-ae", "--epochs", "0"], "epochs=0"),
        (["--method", "ano-ae", "--score", "s_y"], "not 's_y'"),
    ],
)
def test_invalid_option_is_rejected_before_fitting(stacks, run_cli, tmp_path, options, message):
    status, _, stderr = run_cli("anomaly", "fit", stacks / "fit", "--out", tmp_path / "m", *options)
    assert status == 2 and message in stderr and not (tmp_path / "m").exists()


def test_duplicates_count_as_one_photo(stand_in_bundle, tmp_path):
    with pytest.raises(DatasetError, match="at least 5 different photos.*found 1"):
        anomaly.fit([generate_leaf(0)] * 6, out=tmp_path)


def test_wrong_model_kind_error_names_the_right_command(stacks, stack_model_directory):
    with pytest.raises(ModelError, match="leafscope anomaly score"):
        leafscope.load(stack_model_directory)
    with pytest.raises(ModelError, match="leafscope diagnose"):
        anomaly.load("field")
    with pytest.raises(ModelError, match="--overwrite"):
        anomaly.fit(stacks / "fit", out=stack_model_directory)


@pytest.mark.integration
def test_fitting_scoring_and_clustering_do_not_import_torch(tmp_path):
    np.save(tmp_path / "leaves.npy", [generate_leaf(seed)[..., 3] for seed in range(6)])
    program = (
        "import sys, numpy, leafscope; leaves = list(numpy.load('leaves.npy'));"
        "leafscope.anomaly.fit(leaves, out='m').score(leaves[0]).plot();"
        "leafscope.cluster(leaves); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
