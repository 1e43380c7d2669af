"""`study`, from its configuration file to its tables."""

import csv
import json

import pytest
import yaml
from baselines.fixtures import NO_LOG

import leafscope
from leafscope.core.errors import DatasetError
from leafscope.datasets import read_dataset
from leafscope.studies.arms import sample_by_class

TINY_CLASSIFIER = {"from_scratch": True, "side": 64, "batch": 4, "steps": 2}
TINY_DETECTOR = TINY_CLASSIFIER | {"backbone": "test_resnet", "width": 32}


@pytest.fixture
def write_config(field_dataset, lab_dataset, tmp_path):
    def write_file(**values):
        values = {"field": str(field_dataset), "lab": str(lab_dataset), "preset": "small"} | values
        (path := tmp_path / "study.yaml").write_text(yaml.safe_dump(values))
        return path

    return write_file


@pytest.mark.integration
@pytest.mark.usefixtures("stand_in_encoder", "small_second_stage")
def test_study_runs_every_experiment_and_resumes(
    write_config, lab_dataset, tmp_path, run_cli, monkeypatch
):
    monkeypatch.setattr("leafscope.training.trainer.DEFAULT_VALIDATION_COUNT", 1)
    monkeypatch.setattr("leafscope.studies.records.TIMED_PHOTO_COUNT", 1)
    monkeypatch.setattr("leafscope.metrics.intervals.RESAMPLE_COUNT", 20)
    options = {"method": "dcgan", "width": 32, "batch": 4, "steps": 2}
    leafscope.synth.train(lab_dataset, out=tmp_path / "gan", **options, **NO_LOG)
    classifier = {"method": "test_resnet"} | TINY_CLASSIFIER
    path = write_config(
        classifiers=[classifier | {"name": "=<b>", "rate": [1e-3, 2e-3]}],
        synthetic={
            "gan": {"generator": "gan", "gate": False, "fewest": 2, "most": 2},
            "scenes": {"scenes": 3},
        },
        shares=0.5,
        detectors=[{"method": "ssd513"} | TINY_DETECTOR],
        two_stage=[{"method": "plantdiseasenet"} | TINY_DETECTOR, classifier],
        models="fast",
    )
    status, output, _ = run_cli("study", path, "--out", tmp_path / "out")
    assert status == 0 and "| =<b> | lab+field+scenes | 50% |" in output
    result = json.loads((tmp_path / "out/study.json").read_text())
    arms, detectors, stages = (table["rows"] for table in result["tables"])
    assert ["Gain, test" in row["figures"] for row in arms] == [False, False, True, True]
    assert ["Disease mAP50" in row["figures"] for row in detectors[:2]] == [True, False]
    assert [row["about"]["Method"] for row in stages] == ["plantdiseasenet", "test_resnet", "fast"]
    assert result["gates"]["gan"]["share_kept"] == 1
    assert "=&lt;b&gt;" in (tmp_path / "out/study.html").read_text(encoding="utf-8")
    with (tmp_path / "out/study.csv").open() as file:
        assert next(csv.DictReader(file))["method"] == "'=<b>"
    assert [
        (tmp_path / "out/study.md").read_text().count(f"| {columns} |")
        for columns in (
            "Method | Trained on | Field photos | Lab valid | Field valid | Field test | "
            "Gain, valid | Gain, test | ms a photo | Training",
            "Method | Trained for | Disease mAP50 | Disease precision | Leaf AP50 | Leaf precision",
            "Method | Reads | Photo top-1 | Top-1 on true boxes | Disease mAP50",
        )
    ] == [1, 1, 1]

    monkeypatch.setattr("leafscope.studies.records.fit_baseline", None)
    resumed = leafscope.study(path, out=tmp_path / "out", **NO_LOG).to_dict()["tables"][0]["rows"]
    assert [row["figures"] for row in resumed] == [row["figures"] for row in arms]


@pytest.mark.integration
@pytest.mark.usefixtures("stand_in_encoder")
def test_leafscope_classifier_learns_from_lab_photos_alone(write_config, tmp_path):
    path = write_config(classifiers={"method": "leafscope", "foliage": True}, arms="lab")
    (row,) = leafscope.study(path, out=tmp_path / "out", **NO_LOG).tables[0].rows
    assert row.metrics["Field test"]["value"] == 1


def test_arm_rejects_scenes_of_photos_outside_its_fraction(
    write_config, field_dataset, lab_dataset, tmp_path
):
    options = {"backgrounds": field_dataset, "out": tmp_path / "scenes", "count": 2}
    leafscope.synth.compose(lab_dataset, **options, **NO_LOG)
    synthetic = {"custom": {"folder": "scenes"}}
    path = write_config(classifiers="leafscope", synthetic=synthetic, arms="custom", shares=0.2)
    with pytest.raises(DatasetError, match="8 photos that are outside the 20%"):
        leafscope.study(path, out=tmp_path / "out", **NO_LOG)


def test_fraction_keeps_every_class(field_dataset):
    samples = read_dataset(field_dataset).split("train")
    subsets = [sample_by_class(samples, 0.01, seed) for seed in range(4)]
    assert all(len({sample.labels for sample in subset}) == len(subset) == 2 for subset in subsets)
    assert len(set(subsets)) > 1 and sample_by_class(samples, 1, 3) == samples


@pytest.mark.parametrize(
    "values, message",
    [
        ({}, "no classifiers"),
        ({"classifier": "resnet18"}, "classifier: Extra"),
        ({"classifiers": "yolov3"}, "not a classifier"),
        ({"classifiers": "resnet18", "arms": "gan"}, "an arm is"),
        ({"classifiers": ["resnet18", "resnet18"]}, "listed twice"),
        ({"detectors": "resnet18"}, "takes a detector"),
        ({"detectors": [{"method": "yolov3", "stepz": 3}]}, "stepz"),
        ({"detectors": "yolov3", "lab": "absent"}, "there is no"),
        ({"detectors": "yolov3", "models": "absent"}, "neither a shipped model"),
    ],
)
def test_invalid_config_fails_before_training(values, message, write_config, tmp_path, run_cli):
    status, _, errors = run_cli("study", write_config(**values), "--out", tmp_path / "out")
    assert status == 2 and message in errors and not (tmp_path / "out").exists()
