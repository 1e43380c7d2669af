"""Which classes a taught or trained model reports as healthy."""

import io

import pytest
from imaging.image_factory import create_test_image
from inference.stand_in_bundle import substitute_bundle

import leafscope
from leafscope.core.errors import UsageError
from leafscope.knowledge.healthy_classes import HealthyClassError, find_healthy_classes
from leafscope.training.sources import collect_labels, mark_healthy_classes, read_source


@pytest.fixture(scope="module", autouse=True)
def stand_in_bundle(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        yield substitute_bundle(monkeypatch, tmp_path_factory.mktemp("bundle"))


def write_dataset(directory, *classes):
    for class_index, name in enumerate(classes):
        (directory / name).mkdir(parents=True)
        for index in range(5):
            create_test_image(seed=10 * class_index + index).save(directory / name / f"{index}.jpg")
    return directory


def get_statuses(model_directory):
    spec = leafscope.load(model_directory).spec
    return {entry.label: spec.is_healthy(entry.label) for entry in spec.taught.classes}


@pytest.mark.parametrize(
    ("classes", "options", "expected"),
    [
        (["ok", "rust"], {}, {"ok"}),
        (["Apple leaf", "Apple rust leaf"], {}, {"Apple leaf"}),
        (["potato/early_blight", "Potato___Late_blight"], {}, set()),
        (["Well", "rust"], {"healthy": "well"}, {"Well"}),
        (["control", "treated", "healthy"], {"healthy": ["treated"]}, {"treated", "healthy"}),
        (["control", "rust"], {"no_healthy": True}, set()),
    ],
)
def test_options_and_names_decide_the_healthy_classes(classes, options, expected):
    assert find_healthy_classes(classes, **options) == expected


def test_contradictory_options_are_rejected():
    with pytest.raises(UsageError, match="contradicts the healthy class 'A'"):
        find_healthy_classes(["A", "B"], healthy="A", no_healthy=True)


@pytest.mark.parametrize("command", [["teach"], ["train"], ["train", "--method", "alexnet"]])
def test_unrecognised_classes_are_an_error_before_fitting(run_cli, tmp_path, command):
    dataset = write_dataset(tmp_path / "set", "A", "B")
    options = ["--from-scratch"] * ("alexnet" in command)
    status, _, stderr = run_cli(*command, dataset, "--out", tmp_path / "model", *options)
    assert status == 2 and "among: A, B." in stderr and "--no-healthy" in stderr
    assert not (tmp_path / "model").exists()


def test_terminal_prompts_for_the_healthy_class(run_cli, tmp_path, monkeypatch):
    session = leafscope.label(dataset := write_dataset(tmp_path / "set", "A", "B"))
    session.import_labels(dataset)
    with pytest.raises(HealthyClassError):
        session.teach(tmp_path / "model")
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO("\n7\n2\n"))
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    status, _, stderr = run_cli("label", dataset, "--out", tmp_path / "model")
    assert status == 0 and stderr.count("Which class is healthy?") == 3
    assert get_statuses(tmp_path / "model") == {"A": False, "B": True}


@pytest.mark.parametrize(
    ("classes", "options", "expected"),
    [
        (["good", "spot"], {"crop": "pea"}, {"pea/good": True, "pea/spot": False}),
        (["control", "B"], {"no_healthy": True}, {"B": False, "control (diseased)": False}),
        (["A", "B"], {"add": True, "crop": "tomato"}, {"tomato/A": False, "tomato/B": False}),
    ],
)
def test_taught_model_stores_each_status(tmp_path, classes, options, expected):
    leafscope.teach(write_dataset(tmp_path / "set", *classes), out=tmp_path / "model", **options)
    assert get_statuses(tmp_path / "model") == expected


def test_training_labels_carry_the_declared_status(tmp_path):
    source = read_source(write_dataset(tmp_path, "treated", "control", "rust"), "field", 0, print)
    (marked,) = mark_healthy_classes([source], "treated", no_healthy=False)
    expected = ("control (diseased)", "rust", "treated (healthy)")
    assert collect_labels([marked]) == expected
    assert {sample.label for sample in marked.valid} == set(expected)
