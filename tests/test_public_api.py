"""Every name in public_api.txt, which the released manual shows, still resolves."""

import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer
from cartoons import write_single_leaf_dataset
from inference.stand_in_bundle import substitute_bundle

import leafscope
from leafscope.cli.app import app
from leafscope.datasets import read_dataset
from leafscope.web.app import create_app
from leafscope.web.middleware import RequestLimits
from leafscope.web.projects import Workspace

ROOT = Path(__file__).parents[1]
ROOT_COMMAND = typer.main.get_command(app)
ENTRIES = [
    line.partition("  #")[0].split(" ", 1)
    for line in (ROOT / "tests/public_api.txt").read_text().splitlines()
    if not line.startswith("#")
]
# Functions that take `**options`, and where those are declared.
OPTION_DECLARATIONS = {
    "leafscope.train": [
        "leafscope.diagnosis.training.pipeline:train",
        "leafscope.baselines.api:train_baseline",
        "leafscope.baselines.config:BaselineConfig",
    ],
    "leafscope.synth.train": ["leafscope.synth.model:GanConfig"],
}


def list_names(kind):
    names = [name for entry_kind, name in ENTRIES if entry_kind == kind]
    assert names
    return names


def find_command(words):
    command = ROOT_COMMAND
    for word in words[1:]:
        command = command.commands[word]
    return command


def test_every_kind_of_entry_is_checked():
    kinds = {"python", "member", "keyword", "command", "flag", "script", "environment", "route"}
    assert {kind for kind, _ in ENTRIES} == kinds


def test_python_names_resolve_after_every_module_is_imported():
    pytest.importorskip("lightning")
    # Importing a submodule replaces a function of the same name in its package.
    package = Path(leafscope.__file__).parent
    for path in package.rglob("[!_]*.py"):
        import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    assert [name for name in list_names("python") if not callable(resolve_name(name))] == []


def test_keywords_are_accepted():
    pytest.importorskip("lightning")
    for entry in list_names("keyword"):
        name, keyword = re.fullmatch(r"(.+)\((\w+)=\)", entry).groups()
        names = [name.replace("load()", "Model"), *OPTION_DECLARATIONS.get(name, ())]
        assert any(keyword in inspect.signature(resolve_name(n)).parameters for n in names), entry


@pytest.mark.integration
def test_members_exist(tmp_path, rust_photo, monkeypatch):
    pytest.importorskip("lightning")
    substitute_bundle(monkeypatch, tmp_path)
    write_single_leaf_dataset(dataset := tmp_path / "set", ["fig___healthy", "fig___spots"], 12)
    anomaly_model = leafscope.anomaly.fit(dataset / "fig___healthy", out=tmp_path / "anomaly")
    diagnosis, labelling = leafscope.diagnose(rust_photo), leafscope.label(dataset)
    objects = {
        "diagnose()": diagnosis,
        "diagnose().leaves[]": diagnosis.leaves[0],
        "load()": leafscope.load(),
        "teach().spec": leafscope.teach(dataset, out=tmp_path / "taught").spec,
        "anomaly.fit()": anomaly_model,
        "anomaly.fit().score()": anomaly_model.score(rust_photo),
        "severity.measure()": leafscope.severity.measure(rust_photo),
        "cluster()": leafscope.cluster(dataset),
        "label()": labelling,
        "label().next()[]": labelling.next()[0],
        "datasets.read_dataset()": read_dataset(dataset),
        "imaging.camera.Camera()": leafscope.Camera(),
        "imaging.camera.Camera().read()": leafscope.Camera().read(rust_photo),
        "evaluate()": leafscope.evaluate(dataset, model=tmp_path / "taught"),
        "study()": inspect.signature(leafscope.study).return_annotation,
        "export()": leafscope.export("fast", out=tmp_path / "fast.onnx"),
    }
    for entry in list_names("member"):
        owner, _, attribute = entry.removeprefix("leafscope.").rpartition(".")
        assert hasattr(objects[owner], attribute), entry


def test_commands_and_flags_exist():
    assert all(find_command(entry.split()) for entry in list_names("command"))
    for entry in list_names("flag"):
        *words, flag = entry.split()
        parameters = find_command(words).params
        assert flag in {"--help", *(o for p in parameters for o in p.opts + p.secondary_opts)}, (
            entry
        )


def test_scripts_and_their_flags_exist():
    for entry in list_names("script"):
        path, *flags = entry.split()
        text = (ROOT / path).read_text()
        assert all(f'"{flag}"' in text for flag in flags), entry


def test_environment_variables_are_read():
    pytest.importorskip("lightning")
    from lightning.fabric.plugins.environments import LightningEnvironment

    parameters = [p for name in list_names("command") for p in find_command(name.split()).params]
    known = {parameter.envvar for parameter in parameters}
    known |= set(re.findall(r'"([A-Z_]+)"', inspect.getsource(LightningEnvironment)))
    assert set(list_names("environment")) <= known


def test_routes_exist(tmp_path):
    server = create_app([leafscope.load("fast")], Workspace(tmp_path), None, RequestLimits())
    paths = server.openapi()["paths"] | {server.openapi_url: {"get": {}}, "/": {"get": {}}}
    for entry in list_names("route"):
        method, path = entry.split()
        assert method.lower() in paths[path], entry


@pytest.mark.parametrize(
    ("arguments", "libraries"),
    [
        (["--help"], {"onnxruntime", "numpy"}),
        (["diagnose", "a.png", "--model", "fast"], {"torch", "ndonnx", "matplotlib", "scipy"}),
    ],
)
def test_start_up_imports_no_unneeded_library(tmp_path, arguments, libraries):
    write_single_leaf_dataset(tmp_path, ["."], 1)
    (tmp_path / "0.png").rename(tmp_path / "a.png")
    command = [sys.executable, "-X", "importtime", "-m", "leafscope", *arguments]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    imported = set(re.findall(r"\| +(\w+)$", log, re.MULTILINE))
    assert "typer" in imported and not imported & libraries
