"""The table of baselines, and the configurations built from it."""

import runpy
import tomllib

import pytest
import torch
import typer
from baselines.toy_baseline import TABLE_ENTRY

import leafscope
from leafscope.baselines.architectures.plantdiseasenet import PlantDiseaseNet
from leafscope.baselines.config import create_baseline_config
from leafscope.baselines.methods import METHODS, PRESETS, BaselineMethod
from leafscope.baselines.network import BaselineNetwork, NetworkOptions, load_network_class
from leafscope.cli import train as train_command
from leafscope.core.errors import UsageError


def test_new_baseline_needs_one_file_and_one_entry(overfit_dataset, tmp_path, run_cli, monkeypatch):
    monkeypatch.setitem(METHODS, "colours", BaselineMethod(**tomllib.loads(TABLE_ENTRY)))
    assert [create_baseline_config("colours", preset).side for preset in PRESETS] == [96, 64]
    with pytest.raises(UsageError, match="multiple of 16"):
        create_baseline_config("colours", side=100)
    with pytest.raises(UsageError, match=r"is it colours\?.*retinanet, colours"):
        create_baseline_config("colors")

    app = typer.Typer()
    app.command()(runpy.run_path(train_command.__file__)["train_model"])  # help is built on import
    (option,) = (p for p in typer.main.get_command(app).params if p.name == "method")
    assert "resnet152, colours or any timm name" in option.help

    options = "--method", "colours", "--preset", "small", "--out", tmp_path / "model"
    assert run_cli("train", overfit_dataset, *options)[0] == 0
    model = leafscope.load(tmp_path / "model")
    assert (model.spec.baseline.method, model.spec.baseline.training["steps"]) == ("colours", 8)
    assert model.diagnose(overfit_dataset / "test/images/1.png").label in model.spec.labels


@pytest.mark.parametrize("method", METHODS)
def test_every_entry_has_a_network_and_valid_presets(method):
    assert issubclass(load_network_class(method), BaselineNetwork)
    for preset in PRESETS:
        assert create_baseline_config(method, preset).kind == METHODS[method].kind


def test_plantdiseasenet_matches_the_paper():
    config = create_baseline_config("plantdiseasenet")
    assert (config.backbone, config.batch) == ("alexnet", 32)
    assert (config.rate, config.second_rate) == (0.01, 1e-3)
    factors = [config.compute_rate_factor(step, 30_000) for step in (9_999, 10_000, 20_000)]
    assert factors == pytest.approx([1, 0.1, 0.01])
    with torch.device("meta"):
        labels = ("fig/healthy", "fig/rust", "oak/healthy")
        network = PlantDiseaseNet(NetworkOptions(config, labels))
    network.pdnet1.to_empty(device="meta")
    _, coarse_features = network.backbone(torch.empty(2, 3, 288, 288, device="meta"))
    boxes, species = network.pdnet1(coarse_features)
    assert coarse_features.shape[2:] == (8, 8)
    assert boxes.shape == (2, 64, 2, 5) and species.shape[2] == 2
    layers = [
        module
        for module in network.pdnet2.modules()
        if isinstance(module, torch.nn.Linear) or getattr(module, "kernel_size", None) == (3, 3)
    ]
    assert len(layers) == 34


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["--method", "yolo3"], "is it yolov3"),
        (["--method", "yolov3", "--side", "100"], "multiple of 32"),
        (["--method", "yolov3", "--views", "2"], "no option views"),
        (["--method", "yolov3", "--backbone", "absent"], "neither alexnet nor"),
        (["--steps", "2"], "no option steps"),
        (["--method", "alexnet", "--target", "leaves"], "classes or photos"),
        (["--method", "alexnet", "--preset", "huge"], "paper, small"),
        (["--method", "alexnet", "--rate", "0"], "rate"),
        (["--method", "ssd513", "--backbone", "test_vit", "--from-scratch"], "convolutional"),
    ],
)
def test_invalid_options_are_reported(arguments, message, overfit_dataset, tmp_path, run_cli):
    status, _, errors = run_cli("train", overfit_dataset, "--out", tmp_path / "model", *arguments)
    assert status == 2 and message in errors
