"""A changed cache key retrains users' studies.

The keys are those of release 0.6.0, or of 0.9.0 if they depend on a shipped model.
"""

from unittest.mock import Mock

import numpy as np
import pytest
from pydantic import BaseModel

from leafscope.baselines.backbone import InitialWeights
from leafscope.baselines.cache_keys import serialise_key_fields
from leafscope.baselines.config import create_baseline_config
from leafscope.baselines.fitting import BaselineJob
from leafscope.core.files import hash_bytes
from leafscope.core.types import Boxes, Sample
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.studies.arms import StudyArms
from leafscope.studies.config import StudyConfig, StudyMethod
from leafscope.studies.records import MANIFEST_KEY_FIELDS, ExperimentRunner
from leafscope.training.sources import DataSource
from leafscope.training.trainer import Hardware

# For the paper preset and the small preset.
BASELINE_KEYS = {
    "plantdiseasenet": ["880113ffd888c260", "6397e5f6b4cd52c3"],
    "alexnet": ["25c702b999af71e8", "807d557a29f3ab0f"],
    "vgg19": ["43d7709599ed7e6f", "e4e47c02dbddbc59"],
    "inception-v3": ["4d127d48fdbd56b5", "843b433b8decfddc"],
    "densenet201": ["7fabe810af471e7d", "d18e8f8211cf4465"],
    "resnet152": ["e3a4c95128d4bf58", "abce9eec106f1337"],
    "faster-rcnn": ["d03c17c66ef21f96", "83e1515dbabeb19d"],
    "faster-rcnn-fpn": ["25580af6e02270df", "ff5f8ed13386c618"],
    "faster-rcnn-tdm": ["cf85c8cbc395b1f2", "d58e8fd0114dcdd4"],
    "yolov3": ["44f221e4868c98af", "3a5f56db6e753302"],
    "ssd513": ["c188e8e50fdef676", "2eaee0a567d81f69"],
    "retinanet": ["af8fa62b252b8b62", "aa02ac6d14e46854"],
    "timm/resnet18": ["ab803f3803532b78", "ee1b8a50a34ebee6"],
}


@pytest.fixture
def sources(tmp_path):
    """A field and a lab source. Their files are text, since an image encoder's output may vary."""

    def write_sample(setting, split, label):
        (path := tmp_path / f"{setting}-{split}-{label}").write_text(path.name)
        if setting == "lab":
            return Sample(path, (8, 8), label=label)
        return Sample(path, (8, 8), Boxes(np.array([[1.0, 2, 3, 4]]), (label,)))

    def write_source(setting):
        names = "train", "valid", "test"
        splits = (tuple(write_sample(setting, name, label) for label in "ab") for name in names)
        return DataSource(setting, setting, *splits)

    return [write_source("field"), write_source("lab")]


def create_runner(directory, field, **settings):
    config = StudyConfig(field=directory, preset="small", **settings)
    return ExperimentRunner(config, field, directory, directory, Hardware(), None, print)


@pytest.mark.parametrize("method", BASELINE_KEYS)
def test_baseline_keys_of_the_presets(method, sources):
    configs = (create_baseline_config(method, preset) for preset in ("paper", "small"))
    jobs = (BaselineJob(config, sources[:1], InitialWeights(), 0, Hardware()) for config in configs)
    assert [job.cache_key for job in jobs] == BASELINE_KEYS[method]


def test_baseline_key_with_custom_settings(sources, tmp_path):
    (path := tmp_path / "weights.pth").write_text("weights")
    config = create_baseline_config("yolov3", rate=1e-5, epochs=3, target="leaves")
    job = BaselineJob(config, sources, InitialWeights(path), 7, Hardware("bf16-mixed"))
    assert job.cache_key == "27f1fcbf5f8c5d1f"


def test_existing_records_are_found(sources, tmp_path):
    names = ["leafscope-371a0ef97e", "resnet18-62c930361a", "yolov3-e2cc4cc262"]
    names += ["field-51630a417a", "fast-d66527c85b"]
    for name in names:
        (tmp_path / "runs" / name).mkdir(parents=True)
        (tmp_path / "runs" / name / "record.json").write_text(f'{{"name": "{name}"}}')
    runner, splits = create_runner(tmp_path, sources[0]), {"Field test": sources[0].test}
    grid_search = StudyMethod(method="resnet18", rate=[1e-3, 2e-3])
    records = [
        runner.run_classification(StudyMethod(method="leafscope"), sources, 1, splits),
        runner.run_classification(grid_search, sources, 1, splits),
        runner.run_end_to_end(StudyMethod(method="yolov3"), "leaves", 1),
        runner.run_pretrained("field"),
        runner.run_pretrained("fast"),
    ]
    assert [record["name"] for record in records] == names


@pytest.mark.parametrize("revision, expected", [(1, "35680a3e5399d38b"), (2, "730fbf8d5fc2512a")])
def test_key_of_a_multispectral_fewshot_manifest(revision, expected):
    camera = {"full_scale": 4095, "revision": revision}
    reader = {"camera": camera, "bands": ["red", "nir"], "min_pixels": 64}
    row = {"label": "é", "photos": 4, "recall": 1, "mistaken_for": None, "needs_more": False}
    taught = {"classes": [row], "photos": 4, "accuracy": 1, "interval": [0.5, 1], "reader": reader}
    spec = ModelSpec(name="taught", labels=["é"], licence="none", taught=taught)
    assert hash_bytes(serialise_key_fields(spec, MANIFEST_KEY_FIELDS).encode())[:16] == expected


def test_existing_synthetic_directories_are_found(sources, tmp_path, monkeypatch):
    (generator := tmp_path / "gan").mkdir()
    (generator / "manifest.json").write_text("{}")
    (generator / "generator.onnx").write_text("graph")
    directories = [
        tmp_path / "synthetic" / name for name in ("gan-be18de5d5f", "scenes-2df95e6d4e")
    ]
    for directory in directories:
        directory.mkdir(parents=True)
        (directory / "report.json").write_text("{}")
    read_sources = Mock(return_value=sources[1:])
    monkeypatch.setattr("leafscope.training.sources.read_synthetic_sources", read_sources)
    monkeypatch.setattr("leafscope.studies.arms.GeneratorModel", Mock())
    synthetic = {"gan": {"generator": generator}, "scenes": {"scenes": 5}}
    arms = StudyArms(create_runner(tmp_path, sources[0], synthetic=synthetic), sources[1])
    for name in synthetic:
        arms.list_sources(name, 1.0, 0)
    assert [call.args[0] for call in read_sources.call_args_list] == directories


def test_new_field_enters_a_key_only_when_set():
    class Part(BaseModel):
        added: int = 0
        size: float = 1

    class Settings(BaseModel):
        parts: tuple[Part, ...] = ()
        default_parts: tuple[Part, ...] = (Part(),)
        name: str = "a"

    fields = {"": "name parts default_parts", "parts": "size", "default_parts": "size"}
    assert serialise_key_fields(Settings(parts=[Part(), Part(added=2)]), fields) == (
        '{"name":"a","parts":[{"size":1.0},{"size":1.0,"added":2}],"default_parts":[{"size":1.0}]}'
    )
