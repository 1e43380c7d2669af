"""Training, saving and loading of the baselines."""

import json
from functools import cache

import numpy as np
import pytest
import timm
import torch
from baselines.fixtures import NO_LOG
from cartoons import draw_leaf
from PIL import Image

import leafscope
from leafscope.baselines.dataset import BaselineDataset
from leafscope.baselines.methods import METHODS
from leafscope.core.errors import DatasetError, ModelError, UsageError
from leafscope.datasets.lesion_boxes import compute_lesion_boxes
from leafscope.metrics.average_precision import AveragePrecision
from leafscope.training import trainer

integration, slow = pytest.mark.integration, pytest.mark.slow
CLASSIFIERS = [name for name, method in METHODS.items() if method.kind == "classifier"]
DETECTORS = [name for name in METHODS if name not in CLASSIFIERS]
TINY_MODEL = "test_resnet"


def train_baseline(dataset, out, method=TINY_MODEL, **options):
    """Train at a tiny size. An option of None restores the preset's value."""
    defaults = {"preset": "small", "from_scratch": True, "side": 64, "batch": 4, "steps": 2}
    defaults |= {"backbone": TINY_MODEL, "width": 32} if method in DETECTORS else {}
    defaults |= {"side": 96} if method == "inception-v3" else {}
    options = {name: value for name, value in (defaults | options).items() if value is not None}
    return leafscope.train(dataset, out=out, method=method, **NO_LOG, **options)


def measure_metric(model, dataset, name):
    return leafscope.evaluate(dataset, model=model).summary["metrics"][name]["value"]


def assert_saved_model_predicts(model, directory, dataset, run_cli):
    photo = dataset / "test/images/1.png"
    status, output, _ = run_cli("diagnose", photo, "--model", directory, "--json")
    result = json.loads(output)
    assert status == 0 and result == model.diagnose(str(photo)).to_dict()
    assert result["status"] == "uncertain", "eight leaves cannot justify a confidence threshold"
    assert result["leaves"] and result["label"] in ("fig___healthy", "fig___=spots")
    for leaf in result["leaves"]:
        assert 0 <= leaf["box"][0] <= leaf["box"][2] <= 240
    assert len(model.explain_photo(photo)[1]) == len(result["leaves"])
    assert model.spec.baseline.method in (directory / "README.md").read_text()


@pytest.mark.usefixtures("small_second_stage")
@pytest.mark.parametrize(
    "method",
    [TINY_MODEL, "timm/test_vit", *(pytest.param(name, marks=integration) for name in DETECTORS)],
)
def test_every_method_lowers_its_loss_and_predicts(
    method, overfit_dataset, tmp_path, run_cli, monkeypatch
):
    # With the same batch at every step, only a change of the weights can lower the loss.
    load_batch = cache(BaselineDataset.load_batch)
    monkeypatch.setattr(BaselineDataset, "load_batch", lambda self, _: load_batch(self, range(2)))
    model = train_baseline(overfit_dataset, tmp_path / "model", method, steps=10)
    training = model.spec.baseline.training
    assert training["last_loss"] < 0.8 * training["first_loss"]
    assert_saved_model_predicts(model, tmp_path / "model", overfit_dataset, run_cli)


@slow
@pytest.mark.parametrize("method", METHODS)
def test_every_paper_preset_trains_and_predicts(method, overfit_dataset, tmp_path, run_cli):
    options = {"preset": "paper", "backbone": None, "width": None, "batch": 2, "side": 128}
    model = train_baseline(overfit_dataset, tmp_path / "model", method, **options)
    assert_saved_model_predicts(model, tmp_path / "model", overfit_dataset, run_cli)


@slow
@pytest.mark.parametrize("method", DETECTORS)
def test_every_detector_overfits(method, overfit_dataset, tmp_path):
    # RetinaNet's head has no normalisation, and starts slowly.
    options = {
        "side": 96,
        "steps": 600 if method == "retinanet" else 200,
        "rate": 2e-3,
        "width": 64,
    }
    model = train_baseline(overfit_dataset, tmp_path / "model", method, **options)
    assert measure_metric(model, overfit_dataset, "class_map50") >= 0.9
    assert measure_metric(model, overfit_dataset, "top1") >= 0.85


@slow
def test_plantdiseasenet_overfits_with_alexnet_and_dense_layers(overfit_dataset, tmp_path):
    options = {"backbone": "alexnet", "hidden": 256, "side": 128, "steps": 200, "rate": 3e-4}
    options |= {"width": 64}
    model = train_baseline(overfit_dataset, tmp_path / "model", "plantdiseasenet", **options)
    assert measure_metric(model, overfit_dataset, "class_map50") >= 0.9


@pytest.mark.parametrize(
    "method", [TINY_MODEL, *(pytest.param(name, marks=slow) for name in CLASSIFIERS)]
)
def test_every_classifier_overfits(method, overfit_dataset, tmp_path):
    steps = 100 if method == "inception-v3" else 45
    model = train_baseline(overfit_dataset, tmp_path / "model", method, steps=steps, batch=8)
    assert measure_metric(model, overfit_dataset, "top1") == 1


@integration
def test_leaf_detector_predicts_no_disease(overfit_dataset, tmp_path, run_cli):
    options = {"target": "leaves", "steps": 40, "rate": 3e-3}
    model = train_baseline(overfit_dataset, tmp_path / "model", "ssd513", **options)
    result = model.diagnose(overfit_dataset / "test/images/1.png")
    assert (result.status, result.reason, result.abnormal) == ("uncertain", "not_named", False)
    assert [leaf.label for leaf in result.leaves] == ["leaf"]
    assert result.leaves[0].confidence == pytest.approx(result.leaves[0].score, abs=1e-3)
    arguments = "--model", tmp_path / "model", "--out", tmp_path
    assert run_cli("evaluate", overfit_dataset, *arguments)[0] == 0
    metrics = json.loads((tmp_path / "report.json").read_text())["metrics"]
    assert set(metrics) == {"leaf_ap50", "leaf_precision"} and metrics["leaf_ap50"]["value"] > 0.8


@integration
def test_infected_areas_are_learnt_from_lesion_masks(tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "valid", "test"):
        (directory := tmp_path / "masked" / split).mkdir(parents=True)
        for index in range(4):
            pixels = np.asarray(image := draw_leaf(rng, index % 2)[0])
            image.save(directory / f"{index}.png")
            codes = (pixels[..., 0] == 40) + 2 * (pixels[..., 0] == 90)
            Image.fromarray(codes.astype(np.uint8)).save(directory / f"{index}_mask.png")
    model = train_baseline(tmp_path / "masked", tmp_path / "model", "yolov3", target="areas")
    assert model.spec.labels == ("infected_area",)
    assert model.diagnose(directory / "0.png").status == "uncertain"
    summary = leafscope.evaluate(tmp_path / "masked", model=model).summary
    assert set(summary["metrics"]) == {"area_ap50", "area_precision"} and summary["photos"] == 4


def test_infected_areas_merge_adjacent_lesions_and_drop_tiny_ones():
    codes = np.ones((200, 200), np.uint8)
    codes[10:20, 10:20] = codes[10:20, 22:30] = codes[100:150, 60:90] = codes[180, 180] = 2
    expected = [[20, 20, 60, 40], [120, 200, 180, 300]]
    assert compute_lesion_boxes(codes, (400, 400)).xyxy.tolist() == expected


def test_the_papers_ap_is_mean_precision_over_classes():
    box, other_box = [0, 0, 10, 10], [50, 50, 60, 60]
    truth = [(0, box, "a", 1), (1, box, "b", 1), (1, other_box, "c", 1)]
    detections = [(0, box, "a", 0.9), (0, box, "a", 0.8), (1, other_box, "a", 0.7)]
    metric = AveragePrecision(truth, [*detections, (1, box, "b", 0.5)], 2)
    assert metric.compute_precision(np.arange(2)) == pytest.approx((1 / 3 + 1) / 2)


@integration
@pytest.mark.usefixtures("small_second_stage")
def test_resumed_run_equals_an_uninterrupted_one(overfit_dataset, tmp_path, monkeypatch):
    def train_model(name, **options):
        return train_baseline(
            overfit_dataset, tmp_path / name, "plantdiseasenet", steps=5, **options
        )

    def interrupt_at_step_three(items, total, title):
        for item in items:
            if item == 3:
                raise KeyboardInterrupt
            yield item

    def record_steps(items, total, title):
        resumed_steps.extend(items if "step" in title else ())
        return items

    expected, resumed_steps = train_model("expected", cache=tmp_path / "other-cache"), []
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        train_model("resumed", progress=interrupt_at_step_three)
    resumed = train_model("resumed", progress=record_steps)
    assert resumed_steps == [3, 4] and resumed.spec.sha256 == expected.spec.sha256


@integration
def test_two_processes_train_the_same_model_as_one(overfit_dataset, tmp_path):
    def train_model(devices):
        # A transformer has no batch norm, so a split batch gives the same gradients.
        options = {"steps": 6, "devices": devices, "cache": tmp_path / f"cache-{devices}"}
        return train_baseline(overfit_dataset, tmp_path / f"{devices}", "test_vit", **options)

    single, distributed = train_model(1), train_model(2)
    expected, actual = (model.spec.baseline.training for model in (single, distributed))
    assert "2 processes" in actual["hardware"]
    assert actual["last_loss"] == pytest.approx(expected["last_loss"], rel=1e-3)
    photo = overfit_dataset / "test/images/0.png"
    expected_confidence = pytest.approx(single.diagnose(photo).confidence, abs=2e-3)
    assert distributed.diagnose(photo).confidence == expected_confidence


@integration
def test_mixed_precision_trains(overfit_dataset, tmp_path):
    options = {"precision": "bf16-mixed", "batch": 2}
    model = train_baseline(overfit_dataset, tmp_path / "model", "faster-rcnn-fpn", **options)
    assert model.spec.baseline.training["precision"] == "bf16-mixed"


def test_failed_download_stops_training(overfit_dataset, tmp_path, monkeypatch):
    def fail_download(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", fail_download)
    with pytest.raises(ModelError, match="no route.*--backbone-weights.*--from-scratch"):
        train_baseline(overfit_dataset, tmp_path / "model", "alexnet", from_scratch=False)
    assert not (tmp_path / "model").exists()


@integration
def test_weights_file_must_match_the_backbone(overfit_dataset, tmp_path):
    torch.save(timm.create_model(TINY_MODEL).state_dict(), path := tmp_path / "weights.pth")
    options = {"method": "yolov3", "from_scratch": False, "backbone_weights": path}
    model = train_baseline(overfit_dataset, tmp_path / "model", **options)
    assert model.spec.baseline.training["start"] == "weights.pth"
    with pytest.raises(ModelError, match="cannot load"):
        train_baseline(overfit_dataset, tmp_path / "other", backbone="test_efficientnet", **options)


def test_unusable_inputs_are_rejected(overfit_dataset, lab_dataset, tmp_path):
    with pytest.raises(DatasetError, match="needs boxes"):
        train_baseline(lab_dataset, tmp_path / "model", "yolov3")
    with pytest.raises(ModelError, match="diverged"):
        train_baseline(overfit_dataset, tmp_path / "model", rate=1e30, steps=8)
    train_baseline(lab_dataset, tmp_path / "model")
    with pytest.raises(UsageError, match="cannot be a base"):
        leafscope.train(overfit_dataset, out=tmp_path / "heads", base=tmp_path / "model")
