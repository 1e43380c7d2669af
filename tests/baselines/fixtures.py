"""Fixtures that the tests of `baselines`, `synth` and `studies` share."""

import shutil
from collections import OrderedDict
from importlib.util import find_spec

import pytest
from cartoons import write_boxed_dataset, write_single_leaf_dataset
from inference.stand_in_bundle import substitute_bundle

CLASS_NAMES = ["fig___healthy", "fig___=spots"]
NO_LOG = {"log": lambda _: None}
IGNORED_TESTS = [] if find_spec("lightning") else ["test_*.py"]


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LEAFSCOPE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def overfit_dataset(tmp_path_factory):
    """The same eight photos in every split."""
    root = tmp_path_factory.mktemp("overfit")
    write_boxed_dataset(root / "train", CLASS_NAMES, 8)
    for split in ("valid", "test"):
        shutil.copytree(root / "train", root / split)
    return root


@pytest.fixture(scope="session")
def field_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("field")
    for seed, (split, count) in enumerate({"train": 10, "valid": 4, "test": 4}.items()):
        write_boxed_dataset(root / split, CLASS_NAMES, count, seed + 1)
    return root


@pytest.fixture(scope="session")
def lab_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("lab")
    for seed, (split, count) in enumerate({"train": 14, "valid": 4}.items()):
        write_single_leaf_dataset(root / split, CLASS_NAMES, count, seed + 5)
    return root


@pytest.fixture
def stand_in_encoder(tmp_path_factory, monkeypatch):
    """Replace the encoder bundle by a tiny one."""
    substitute_bundle(monkeypatch, tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def small_second_stage(monkeypatch):
    """Replace PlantDiseaseNet's ResNet-34, which takes seconds to export and to checkpoint."""
    from torch import nn

    def create_network(num_classes, **_):
        head = nn.BatchNorm2d(64), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, num_classes)
        return nn.Sequential(OrderedDict(conv1=None, maxpool=None, head=nn.Sequential(*head)))

    module = "leafscope.baselines.architectures.plantdiseasenet"
    monkeypatch.setattr(f"{module}.resnet34", create_network)
