"""Scenarios whose outputs are pinned. They use only public interfaces, on a few real photos."""

import contextlib
import csv
import io
import json
import os
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import onnxruntime
import typer
from fastapi.testclient import TestClient
from PIL import Image, ImageFilter

import leafscope
from leafscope.cli.app import app, main
from leafscope.web.app import create_app
from leafscope.web.middleware import RequestLimits
from leafscope.web.projects import Workspace

PLANTDOC_INDICES = (3, 40, 77, 151, 180, 206)
COMMANDS = {
    "field": [
        "diagnose photos --json --csv out/leaves.csv",
        "diagnose photos/valid_0151.jpg --json --crop tomato --min-score 0.2",
        "diagnose masks/images --json --severity",
    ],
    "fast": [
        "diagnose photos --json --model fast",
        "evaluate plantdoc --split valid --model fast --json",
        "survey photos --model fast --out out/survey --json",
    ],
    "fewshot": [
        "teach beans --out out/beans --crop bean --json",
        "diagnose queries photos/valid_0151.jpg --json --model out/beans",
        "export queries --model out/beans --out out/beans.onnx",
    ],
    "fewshot_added": [
        "teach beans --out out/both --crop bean --add --json",
        "diagnose queries photos/valid_0151.jpg --json --model out/both",
    ],
    "anomaly": [
        "anomaly fit beans/healthy --out out/model",
        "anomaly score queries --model out/model --json --csv out/scores.csv",
    ],
    "severity": [
        "severity measure masks/images --dpi 300 --json --table trial.csv --out out/trial",
        "severity fit masks --out out/model",
        "severity measure masks/images --model out/model --json --csv out/leaves.csv",
    ],
    "exploration": [
        "cluster beans --json --csv out/clusters.csv",
        "audit beans --json",
        "label beans --next 3",
    ],
    "export": ["export photos --model fast --out out/fast.onnx"],
    "export_field": ["export photos/valid_0151.jpg --model field --out out/field.onnx"],
}


def copy_files(paths, directory):
    Path(directory).mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copyfile(path, Path(directory, path.name))


def write_inputs(data_directory):
    """Copy training and validation photos into the working directory."""
    valid = data_directory / "plantdoc/valid"
    photos = [valid / f"images/valid_{index:04}.jpg" for index in PLANTDOC_INDICES]
    copy_files(photos, "photos")
    copy_files(photos, "plantdoc/valid/images")
    copy_files([valid / f"labels/{path.stem}.txt" for path in photos], "plantdoc/valid/labels")
    lines = (data_directory / "plantdoc/data.yaml").read_text().splitlines()
    kept_lines = [line for line in lines if not line.startswith(("train:", "test:", "path:"))]
    Path("plantdoc/data.yaml").write_text("\n".join(kept_lines))
    image = Image.open("photos/valid_0151.jpg")
    image.convert("L").save("photos/grey.png")
    image.filter(ImageFilter.GaussianBlur(6)).save("photos/blurred.png")
    Image.new("RGB", (300, 200), "steelblue").save("photos/blank.png")
    for directory in (data_directory / "beans/train").iterdir():
        copy_files(sorted(directory.iterdir())[:6], f"beans/{directory.name}")
        copy_files([min((data_directory / "beans/valid" / directory.name).iterdir())], "queries")
    for name in ("images", "masks"):
        paths = sorted((data_directory / "coffee-masks/train" / name).iterdir())[:6]
        copy_files(paths, f"masks/{name}")
    rows = [
        f"masks/images/{name},{index // 2},{'ab'[index // 4]},{7 * (index % 2)}"
        for index, name in enumerate(sorted(os.listdir("masks/images")))
    ]
    Path("trial.csv").write_text("\n".join(["photo,plant,treatment,day", *rows]))


def parse_cell(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def summarise_file(path):
    """Return the content of a table or JSON file, or the structure of a binary one."""
    if path.suffix in (".json", ".geojson"):
        content = json.loads(path.read_text())
        return content | {"sha256": sorted(content["sha256"])} if "sha256" in content else content
    if path.suffix == ".csv":
        rows = csv.reader(path.read_text("utf-8-sig").splitlines())
        return [[parse_cell(cell) for cell in row] for row in rows]
    if path.suffix == ".npz":
        return {name: f"{a.dtype}, {a.ndim} axes" for name, a in sorted(np.load(path).items())}
    if path.name == "survey.sqlite":
        with contextlib.closing(sqlite3.connect(path)) as connection:
            return [key for (key,) in connection.execute("SELECT DISTINCT recipe FROM results")]
    if path.suffix == ".onnx" and path.parent.name == "out":
        return run_exported_graph(path)
    return None


def run_exported_graph(path):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs() if output.name != "resized"]
    outputs = {}
    for photo in ("photos/valid_0151.jpg", "photos/grey.png", min(Path("queries").iterdir())):
        values = session.run(names, {"pixels": np.asarray(Image.open(photo).convert("RGB"))})
        outputs[str(photo)] = {n: value.tolist() for n, value in zip(names, values, strict=True)}
    return outputs


def run_commands(commands):
    """Return the JSON lines that `commands` print and a summary of each file that they write."""
    outputs = {}
    for command in commands:
        with contextlib.redirect_stdout(io.StringIO()) as stdout:
            try:
                main(command.split())
            except SystemExit as stop:
                assert stop.code == 0, command
        lines = stdout.getvalue().splitlines()
        outputs[command] = [json.loads(line) for line in lines if line.startswith("{")]
    # The names of rendered images contain a hash of the photo's absolute path.
    paths = [path for path in Path("out").rglob("[!.]*.*") if path.suffix not in (".jpg", ".png")]
    return outputs | {path.as_posix(): summarise_file(path) for path in sorted(paths)}


def describe_command(command):
    if hasattr(command, "commands"):
        return {name: describe_command(child) for name, child in command.commands.items()}
    return [
        f"{' '.join(p.opts + p.secondary_opts) if p.opts[0][0] == '-' else 'ARGUMENT'}"
        f" = {p.default!r}{', required' * p.required}{', repeatable' * p.multiple}"
        for p in command.params
    ]


def describe_interfaces():
    """Return the flags and defaults of each command, each route, and sample HTTP responses."""
    server = create_app(
        [leafscope.load("fast")], Workspace(Path("workspace")), None, RequestLimits()
    )
    routes = {
        f"{method} {path}": [
            route["operationId"],
            *(p["name"] for p in route.get("parameters", ())),
        ]
        for path, methods in server.openapi()["paths"].items()
        for method, route in methods.items()
    }
    client = TestClient(server, base_url="http://127.0.0.1")
    files = {"photo": ("rust.jpg", Path("photos/valid_0151.jpg").read_bytes())}
    return {
        "commands": describe_command(typer.main.get_command(app)),
        "routes": routes,
        "diagnose": client.post("/api/diagnose?severity=true", files=files).json(),
        "inspect": sorted(client.post("/api/inspect", files=files).json()),
    }


def run_scenario(name, data_directory):
    """Run a scenario in the working directory, which must be empty, and return its outputs."""
    write_inputs(data_directory)
    outputs = describe_interfaces() if name == "interfaces" else run_commands(COMMANDS[name])
    return json.loads(json.dumps(outputs).replace(Path.cwd().as_posix(), "."))


SCENARIO_NAMES = [*COMMANDS, "interfaces"]
