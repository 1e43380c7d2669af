"""The manual's examples run, or at least parse, and its API reference is complete."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from golden.scenarios import copy_files, write_inputs
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser

from leafscope.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These serve until stopped, train for minutes, prompt, or read a device's or a remote file.
PARSED_ONLY = re.compile(
    r"^(serve|train|study|synth) |pdnet|my-model|--classes|mp4|s3:|--targets|cubes"
)


def parse_command(arguments):
    """Raise a usage error if the command, a flag or a value is invalid."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("leafscope", arguments)


@pytest.fixture
def example_files(data, rust_photo, tmp_path, monkeypatch):
    """Create the files that the examples name, in the working directory."""
    monkeypatch.chdir(tmp_path)
    write_inputs(data)
    for name in ("leaf.jpg", "photo.jpg"):
        shutil.copyfile(rust_photo, name)
    shutil.rmtree("photos")
    Path("plantdoc").rename("my-leaves")
    Path("beans").rename("my-beans")
    shutil.copytree("my-leaves/valid", "my-leaves/test")
    Path("my-leaves/valid").rename("my-leaves/train")
    copy_files(Path("my-leaves/test/images").iterdir(), "plot-7")
    for source, names in {
        "my-beans": ["photos"],
        "my-beans/healthy": ["healthy"],
        "queries": ["new-photos", "field", "photos/new"],
        "masks/images": ["scans", "trial"],
        data / "multispectral/micasense": ["flight"],
    }.items():
        for name in names:
            shutil.copytree(source, name, copy_function=shutil.copyfile)
    for path in list(Path("flight").iterdir()):
        shutil.copyfile(path, path.with_name(path.name.replace("0000", "0001")))
    Path("my-leaves/data.yaml").write_text(
        re.sub(
            r"val: .*",
            "train: train/images\ntest: test/images",
            Path("my-leaves/data.yaml").read_text(),
        )
    )
    table = Path("trial.csv").read_text().replace("masks/images", "trial")
    Path("trial.csv").write_text(table.replace(",a,", ",Untreated,"))
    Path("plots.csv").write_text(f"photo,plot\n{min(Path('field').iterdir())},A\n")


@pytest.mark.integration
@pytest.mark.parametrize(
    "page",
    [
        p
        for p in PAGES
        if re.search("```(python|sh)\n(import|from|leafscope|pip)", p.read_text("utf-8"))
    ],
    ids=lambda p: p.name,
)
def test_examples_run(page, example_files, run_cli, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "healthy")
    if page.name == "label.md":
        assert run_cli("label", "photos", "--import", "my-beans")[0] == 0

    def evaluate_shell_block(example):
        for line in re.findall(r"(?m)^leafscope (.*)", example.parsed):
            arguments = shlex.split(line, comments=True)
            if PARSED_ONLY.search(line + " "):
                parse_command(arguments)
            else:
                status, _, error = run_cli(*arguments)
                assert status == 0, f"leafscope {line}: {error}"

    parsers = [PythonCodeBlockParser(), CodeBlockParser("sh", evaluate_shell_block)]
    examples = list(Sybil(parsers).parse(page))
    assert examples
    for example in examples:
        example.evaluate()


def test_api_reference_lists_every_public_name():
    entries = (ROOT / "tests/public_api.txt").read_text()
    expected = set(re.findall(r"(?m)^python (\S+)", entries)) - {"leafscope.imaging.camera.Camera"}
    assert set(re.findall(r"::: (\S+)", (ROOT / "docs/api.md").read_text())) == expected
