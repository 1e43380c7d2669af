"""The recipe of the shipped model, run for two steps per stage on generated images."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from leafscope import severity
from leafscope.inference.model_directory import locate_model
from leafscope.severity.manifest import SEGMENTER_FILE

pytestmark = pytest.mark.integration
RECIPE_PATH = Path(__file__).parents[2] / "recipes/severity.py"


def save_file(content, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else Image.fromarray(content).save(path)


def write_recipe_data(directory):
    """Write three photos of a spotted leaf on grey noise into each of the recipe's data sets."""
    y, x = np.ogrid[:240, :480]
    codes = (np.hypot(x - 100, y - 120) < 80).astype(np.uint8) + (np.hypot(x - 90, y - 110) < 12)
    colours = np.array([(0, 0, 0), (40, 140, 40), (110, 50, 20)], np.uint8)
    save_file("Apple rust leaf", directory / "plantdoc/classes.txt")
    for index in range(3):
        noise = np.random.default_rng(index).integers(90, 200, (*codes.shape, 1), np.uint8)
        pixels = np.where(codes[..., None], colours[codes], noise)
        lab_name = f"train/Apple___Cedar_apple_rust/{index}.png"
        for name, content in {
            f"coffee-masks/train/images/{index}.jpg": pixels,
            f"coffee-masks/train/masks/{index}.png": codes,
            f"plantvillage/{lab_name}": pixels,
            f"plantvillage-leaf-masks/{lab_name}": codes > 0,
            f"plantdoc/train/images/{index}.png": pixels,
            f"plantdoc/train/labels/{index}.txt": "0 0.208 0.5 0.333 0.667",
        }.items():
            save_file(content, directory / name)


def list_graph_names(model):
    """Return the input, output and weight names; folded weights have generated ones."""
    graph = pytest.importorskip("onnx").load(locate_model(model) / SEGMENTER_FILE).graph
    names = [value.name for value in (*graph.input, *graph.output, *graph.initializer)]
    return [name for name in names if not name.startswith("onnx::")]


def test_recipe_trains_exports_and_resumes(tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    create_model = partial(timm.create_model, pretrained=False)
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: create_model(name))
    monkeypatch.setattr("leafscope.severity.training.task.BATCH_SIZE", 4)
    monkeypatch.syspath_prepend(RECIPE_PATH.parent)
    recipe, data, work = runpy.run_path(str(RECIPE_PATH)), tmp_path / "data", tmp_path / "work"
    recipe["STAGES"].update({name: (2, rate) for name, (_, rate) in recipe["STAGES"].items()})
    write_recipe_data(data)
    selected = recipe["select_data"](data)
    assert [len(pool) for pool in vars(selected).values()] == [2, 3, 2, 2]

    recipe["rebuild_severity_model"](data, work)
    first_graph, graph = ((work / name / SEGMENTER_FILE).read_bytes() for name in recipe["STAGES"])
    assert first_graph != graph
    assert list_graph_names(work / "severity") == list_graph_names("severity")
    photo = data / "plantdoc/train/images/0.png"
    assert severity.measure(photo, model=work / "severity").error is None

    monkeypatch.delattr("leafscope.severity.training.task.create_training_view")
    recipe["rebuild_severity_model"](data, work)
    assert (work / "severity" / SEGMENTER_FILE).read_bytes() == graph
