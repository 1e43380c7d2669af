"""Record what a release stores, written by that release's own code from generated images.

    python tests/releases/build_fixtures.py COMMIT

writes tests/releases/VERSION.tar.xz. Run it once for each release; never rewrite an archive.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

import numpy as np
from PIL import Image

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS))

from cartoons import (  # noqa: E402
    write_boxed_dataset,
    write_single_leaf_dataset,  # noqa: E402
)
from releases.stand_ins import install_stand_ins  # noqa: E402

CLASS_NAMES = ["fig___healthy", "fig___spots"]
PHOTO = "lab/valid/fig___spots/1.png"
STUDY_CONFIG = """\
field: field
lab: lab
preset: small
arms: lab
classifiers: {method: test_resnet, from_scratch: true, side: 64, batch: 4, steps: 2}
"""
# The first release that had it, the command that stores it, and the command that uses it.
ARTIFACTS = {
    "taught": ("0.2.0", "teach lab", "diagnose"),
    "extended": ("0.2.0", "teach lab --add", "diagnose"),
    "anomaly": ("0.2.0", "anomaly fit lab/train/fig___healthy", "anomaly score"),
    "autoencoder": (
        "0.2.0",
        "anomaly fit lab/train/fig___healthy --method ano-ae-s3 --side 32 --epochs 1",
        "anomaly score",
    ),
    "segmenter": ("0.2.0", "severity fit masks", "severity measure"),
    "generator": (
        "0.3.0",
        "synth train lab --method dcgan --preset small --width 32 --batch 4 --steps 2",
        None,
    ),
}


def write_inputs(directory):
    for seed, (split, count) in enumerate({"train": 20, "valid": 4, "test": 4}.items()):
        write_single_leaf_dataset(directory / "lab" / split, CLASS_NAMES, count, seed)
        write_boxed_dataset(directory / "field" / split, CLASS_NAMES, count // 2, seed + 3)
    for name in ("images", "masks"):
        (directory / "masks" / name).mkdir(parents=True)
    for index in range(6):
        source = directory / f"lab/train/{CLASS_NAMES[index % 2]}/{index}.png"
        shutil.copy(source, directory / "masks/images")
        red, green, blue = np.moveaxis(np.asarray(Image.open(source)), 2, 0)
        codes = (blue < 100).astype(np.uint8) * (1 + (red > green)).astype(np.uint8)
        Image.fromarray(codes).save(directory / f"masks/masks/{index}.png")
    (directory / "study.yaml").write_text(STUDY_CONFIG)
    for path in directory.rglob("*.png"):
        os.utime(path, (1e9, 1e9))  # whole seconds, which an archive keeps exactly


def write_artifacts(version, source_directory, directory):
    environment = os.environ | {
        "PYTHONPATH": str(source_directory / "src"),
        "LEAFSCOPE_CACHE": str(source_directory / "cache"),
    }

    def run_command(arguments):
        command = [sys.executable, "-m", "leafscope", *arguments.split()]
        options = {"cwd": directory, "env": environment, "stdout": subprocess.PIPE, "check": True}
        return subprocess.run(command, **options).stdout

    def has_release(first_version):
        return [*map(int, version.split("."))] >= [*map(int, first_version.split("."))]

    # `train` writes the same kind of directory as the shipped one.
    shutil.copytree(source_directory / "src/leafscope/models/field", directory / "trained")
    uses = {"trained": "diagnose"}
    for name, (first_version, store_command, use_command) in ARTIFACTS.items():
        if has_release(first_version):
            run_command(f"{store_command} --out {name}")
            uses |= {name: use_command} if use_command else {}
    commands = [f"{command} {PHOTO} --model {name} --json" for name, command in uses.items()]
    if has_release("0.2.0"):
        shutil.copytree(directory / "lab/train", directory / "workspace/photos/figs")
        shutil.copytree(directory / "taught", directory / "workspace/models/figs-1")
        run_command("label workspace/photos/figs --import lab/train --export labels.csv")
        commands.append("survey lab/valid --model taught --out survey --json")
    if has_release("0.3.0"):
        shutil.rmtree(directory / "generator.progress")
        run_command(
            "synth generate lab --model generator --out generated --fewest 1 --most 1 --no-gate"
        )
        run_command("study study.yaml --out study")
        (baseline_path,) = directory.glob("study/runs/*/model")
        commands.append(f"diagnose {PHOTO} --model {baseline_path.relative_to(directory)} --json")
    outputs = {command: json.loads(run_command(command)) for command in commands}
    (directory / "expected.json").write_text(json.dumps(outputs, indent=1))


def build_archive(commit):
    with tempfile.TemporaryDirectory() as temporary_path:
        source_directory, directory = Path(temporary_path, "source"), Path(temporary_path, "stored")
        content = subprocess.check_output(["git", "archive", commit], cwd=TESTS.parent)
        with tarfile.open(fileobj=io.BytesIO(content)) as archive:
            archive.extractall(source_directory, filter="data")
        project = tomllib.loads((source_directory / "pyproject.toml").read_text())["project"]
        install_stand_ins(source_directory / "src/leafscope/models")
        write_inputs(directory)
        write_artifacts(project["version"], source_directory, directory)
        with tarfile.open(TESTS / f"releases/{project['version']}.tar.xz", "x:xz") as archive:
            archive.add(directory, ".")


if __name__ == "__main__":
    build_archive(sys.argv[1])
