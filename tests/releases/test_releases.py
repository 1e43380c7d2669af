"""The files of each release still load, give the same predictions, and resume without rework."""

import json
import tarfile
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import leafscope
from leafscope.datasets import read_dataset
from leafscope.web.app import create_app
from leafscope.web.middleware import RequestLimits
from leafscope.web.projects import Workspace

VERSIONS = sorted(p.name.removesuffix(".tar.xz") for p in Path(__file__).parent.glob("*.tar.xz"))
TOLERANCE = 2e-3  # relative and absolute; ONNX Runtime's kernels differ between processors


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """Unpack a release's archive into the working directory, and return its recorded outputs."""
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LEAFSCOPE_CACHE", str(tmp_path / "cache"))
    return json.loads(Path("expected.json").read_text())


def select_releases(first_version):
    return pytest.mark.parametrize(
        "release", VERSIONS[VERSIONS.index(first_version) :], indirect=True
    )


def assert_contains(actual, expected, path="result"):
    """Later releases may add keys and reword `advice`."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"advice"}:
            assert_contains(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=TOLERANCE, abs=TOLERANCE), path
    else:
        assert actual == expected, path


@select_releases("0.1.0")
def test_stored_models_give_the_recorded_predictions(release, run_cli):
    commands = [command for command in release if not command.startswith("survey")]
    assert commands
    for command in commands:
        status, output, error = run_cli(*command.split())
        assert status == 0, error
        assert_contains(json.loads(output), release[command], command)


@select_releases("0.2.0")
def test_survey_resumes(release, run_cli, request):
    (command,) = (command for command in release if command.startswith("survey"))
    version = request.node.callspec.params["release"]
    # Before 0.6.0 no ledger recorded whether the user had edited a result file.
    if has_no_ledger := version < "0.6.0":
        Path("survey/photos.csv").write_text("my notes")
    status, output, error = run_cli(*command.split())
    assert status == 0, error
    result = json.loads(output)
    assert result["photos"] == release[command]["photos"]
    assert_contains(result["incidence"], release[command]["incidence"])
    if has_no_ledger:
        assert Path("survey/previous-results/photos.csv").read_text() == "my notes"
    # Before 0.5.0 the manifest, and so the cache key, had other fields.
    if version >= "0.5.0":
        assert result["diagnosed"] == 0


@select_releases("0.2.0")
def test_label_store_keeps_every_label(release):
    assert leafscope.label("workspace/photos/figs").export("again.csv") == 20
    assert Path("again.csv").read_text() == Path("labels.csv").read_text()


@select_releases("0.2.0")
def test_workspace_opens(release):
    app = create_app([leafscope.load("fast")], Workspace(Path("workspace")), None, RequestLimits())
    client = TestClient(app, base_url="http://127.0.0.1")
    assert client.get("/api/projects").json() == ["figs"]
    assert "taught" in client.get("/api/models").text


@select_releases("0.3.0")
def test_generator_and_its_images_open(release):
    pytest.importorskip("lightning")
    assert len(read_dataset("generated", synthetic=True).split("all")) == 2
    options = {"fewest": 1, "most": 1, "gate": False, "log": lambda _: None}
    report = leafscope.synth.generate("lab", model="generator", out="again", **options)
    assert [row["kept"] for row in report["classes"]] == [1, 1]


@select_releases("0.3.0")
def test_study_resumes_without_training(release):
    pytest.importorskip("lightning")
    expected = json.loads(Path("study/study.json").read_text())["tables"][0]["rows"][0]["figures"]
    result = leafscope.study("study.yaml", out="study", log=lambda _: None).to_dict()
    assert_contains(result["tables"][0]["rows"][0]["figures"], expected)
    assert len(list(Path("study/runs").iterdir())) == 1 and not Path("cache").exists()
