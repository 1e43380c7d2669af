"""Runs each recipe for two steps on generated images."""

import importlib
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cartoons import write_boxed_dataset, write_no_leaf_dataset, write_single_leaf_dataset
from inference.stand_in_bundle import substitute_bundle
from PIL import Image

import leafscope
from leafscope.datasets import read_dataset
from leafscope.inference.bundle import KNOWN_LEAVES_FILE, TISSUE_SUBDIRECTORY, EncoderBundle
from leafscope.inference.model_directory import ENCODER_FILE, SHIPPED_DIRECTORY, TISSUE_HEAD_FILE
from leafscope.inference.session import OnnxSession

torch = pytest.importorskip("torch", reason="needs the train extra")

import timm  # noqa: E402
from safetensors.torch import save_file  # noqa: E402

from leafscope.diagnosis.training import classifier_training, distillation  # noqa: E402
from leafscope.training.encoders import dinov2  # noqa: E402
from leafscope.training.onnx_export import read_weights  # noqa: E402

RECIPES = Path(__file__).parents[2] / "recipes"
CLASS_NAMES = ["fig___healthy", "fig___spots"]

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """The directory DATA of the recipes. Two of the lab photos have leaf masks."""
    root = tmp_path_factory.mktemp("data")
    for seed, (split, count) in enumerate([("train", 4), ("valid", 2)]):
        write_boxed_dataset(root / "plantdoc" / split, CLASS_NAMES, count, seed)
        write_single_leaf_dataset(root / "plantvillage" / split, CLASS_NAMES, count, seed + 2)
    for path in (root / "plantvillage").glob("train/*/[01].png"):
        mask_path = root / "plantvillage-leaf-masks" / path.relative_to(root / "plantvillage")
        mask_path.parent.mkdir(parents=True)
        Image.fromarray(np.asarray(Image.open(path))[..., 2] < 100).save(mask_path)
    # A photo with a small leaf on soil, from which backgrounds are cropped.
    soil = np.random.default_rng(0).uniform(0.5, 1, (300, 400, 1)) * (160, 110, 80)
    soil[:30, :40] = 40, 130, 40
    Image.fromarray(soil.astype(np.uint8)).save(root / "plantdoc/train/images/soil.png")
    (root / "plantdoc/train/labels/soil.txt").write_text("0 0.05 0.05 0.1 0.1")
    return root


@pytest.fixture
def work_directory(tmp_path, monkeypatch):
    """The directory WORK of the recipes, with the data set that would need a download."""
    monkeypatch.syspath_prepend(RECIPES)
    monkeypatch.setenv("LEAFSCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(classifier_training, "MIN_STEP_COUNT", 2)
    write_no_leaf_dataset(tmp_path / "no-leaf/train", 2)
    write_no_leaf_dataset(tmp_path / "no-leaf/valid", 1, seed=1)
    return tmp_path


def run_script(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    runpy.run_path(str(RECIPES / name), run_name="__main__")


def test_no_leaf_recipe(data_directory, tmp_path, monkeypatch):
    def unpack_package(command, check, cwd=None):
        if command[0] == "apt-get":
            (cwd / f"{command[-1]}_1.deb").touch()
        else:
            command[-1].mkdir()
            for name in ("wall.jpg", "tree.jpg"):
                Image.new("RGB", (60, 40)).save(command[-1] / name)

    monkeypatch.setattr(subprocess, "run", unpack_package)
    run_script(monkeypatch, "no_leaf.py", data_directory / "plantdoc", tmp_path / "no-leaf")
    kinds = [path.name.split("_")[0] for path in tmp_path.glob("no-leaf/*/no_leaf/*.jpg")]
    assert [kinds.count(kind) for kind in ("packaged", "background", "generated")] == [12, 1, 93]
    assert read_dataset(tmp_path / "no-leaf").splits.keys() == {"train", "valid"}


@pytest.fixture
def corpus_directory(data_directory, work_directory, monkeypatch):
    """The directory CORPUS, with one source of each setting; DATA gains beans and coffee."""
    corpus, root = importlib.import_module("corpus"), work_directory / "corpus"
    monkeypatch.setattr(corpus, "FIELD_SOURCES", {"orchard": ["orchard"], "grove": ["grove"]})
    monkeypatch.setattr(corpus, "LAB_SOURCES", ())
    monkeypatch.setattr(corpus, "NO_LEAF_SOURCES", ("soil",))
    classes = {root / name: CLASS_NAMES for name in ("orchard", "grove", "plantvillage_extra")}
    classes |= {data_directory / "beans": ["healthy", "bean_rust"]}
    classes |= {data_directory / "coffee": ["healthy", "rust"]}
    for seed, (split, count) in enumerate([("train", 4), ("valid", 2)]):
        for index, (path, class_names) in enumerate(classes.items(), start=2):
            if not (path / split).exists():
                write_single_leaf_dataset(path / split, class_names, count, 2 * index + seed)
        write_no_leaf_dataset(root / "soil" / split, 1, seed=seed + 2)
    shutil.copytree(work_directory / "no-leaf", work_directory / "cache/no-leaf")
    return root


def test_field_script_passes_the_corpus_to_the_recipe(tmp_path):
    for name in ("leafscope", "python"):
        (stub := tmp_path / name).write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
        stub.chmod(0o755)
    command = [RECIPES / "field.sh", "data", "work", "--exclude", "grove"]
    output = subprocess.check_output(command, env={"PATH": f"{tmp_path}:{os.defpath}"}, text=True)
    assert output.splitlines() == [str(RECIPES / "field.py"), "data", "data/corpus", *command[2:]]


def test_field_recipe_builds_an_encoder_from_a_local_file(
    data_directory, corpus_directory, work_directory, monkeypatch
):
    weights_path = work_directory / "model.safetensors"
    save_file(timm.create_model(dinov2.ARCHITECTURE).state_dict(), weights_path)
    options = "--backbone-weights", weights_path, "--exclude", "grove"
    run_script(monkeypatch, "field.py", data_directory, corpus_directory, work_directory, *options)

    model, shipped = leafscope.load(work_directory / "field"), leafscope.load("field")
    names = {each.name for each in model.spec.training_data}
    assert {"plantdoc", "orchard", "coffee_bracol", "soil"} <= names and "grove" not in names
    assert model.spec.preprocessing == shipped.spec.preprocessing
    assert model.files.keys() == shipped.files.keys()
    graph = model.files[ENCODER_FILE]
    patches, _ = OnnxSession(graph, 1)(pixels=np.zeros((1, 84, 42, 3), np.uint8))
    assert patches.shape == (1, 6, 3, 1536) and len(graph) < weights_path.stat().st_size / 3


def test_fast_recipe(data_directory, corpus_directory, work_directory, monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **_: create_model(name))  # no download
    monkeypatch.setattr(distillation, "BATCH_SIZE", 4)
    options = "--steps", 2, "--teacher", "fast"
    run_script(monkeypatch, "fast.py", data_directory, corpus_directory, work_directory, *options)
    model = leafscope.load(work_directory / "fast")
    assert model.spec.preprocessing == leafscope.load("fast").spec.preprocessing
    assert model.spec.encoder == leafscope.load("fast").spec.encoder
    assert model.files[ENCODER_FILE] != leafscope.load("fast").files[ENCODER_FILE]
    assert model.diagnose(data_directory / "plantdoc/valid/images/0.png").error is None


def test_tissue_recipe_follows_the_bundle(data_directory, work_directory, monkeypatch):
    bundle = substitute_bundle(monkeypatch, work_directory, max_cells=441)
    rebuild_head = runpy.run_path(str(RECIPES / "tissue.py"))["rebuild_tissue_head"]
    rebuild_head(data_directory, work_directory, step_count=2)
    graph = (work_directory / TISSUE_HEAD_FILE).read_bytes()
    leaf, symptom = OnnxSession(graph, 1)(cells=np.ones((5, bundle.spec.shallow_channels), "f4"))
    assert leaf.shape == symptom.shape == (5,) and np.isfinite([leaf, symptom]).all()
    shipped_graph = EncoderBundle(SHIPPED_DIRECTORY).files[TISSUE_HEAD_FILE]
    assert read_weights(graph).keys() == read_weights(shipped_graph).keys()


def test_tissue_views_are_not_reused_for_other_photos(data_directory, tmp_path, monkeypatch):
    bundle = substitute_bundle(monkeypatch, tmp_path, max_cells=441)
    recipe = runpy.run_path(str(RECIPES / "tissue.py"))
    read_samples, cache = recipe["read_training_samples"], tmp_path / "cache"
    field, lab = (read_samples(data_directory, name) for name in ("plantdoc", "plantvillage"))
    view_counts = []
    for samples in (field, field, field[::-1]):
        recipe["train_tissue_head"](samples, lab, bundle, cache, 2)
        view_counts.append(len(list(cache.rglob("*.npz"))))
    assert view_counts == [view_counts[0], view_counts[0], 2 * view_counts[0]]


def test_quality_recipe(data_directory, work_directory):
    rebuild_network = runpy.run_path(str(RECIPES / "quality.py"))["rebuild_quality_network"]
    rebuild_network(data_directory, work_directory, step_count=2)
    session = OnnxSession((work_directory / "quality.onnx").read_bytes(), 1)
    boxes, scores = np.array([[0, 0, 1, 1]], np.float32), np.ones(1, np.float32)
    (margins,) = session(pixels=np.zeros((96, 128, 3), np.uint8), boxes=boxes, scores=scores)
    assert margins.shape == (4,) and np.isfinite(margins).all()


def test_known_leaves_recipe(data_directory, corpus_directory, tmp_path, monkeypatch):
    bundle = substitute_bundle(monkeypatch, tmp_path)
    path = tmp_path / "bundle" / TISSUE_SUBDIRECTORY / KNOWN_LEAVES_FILE
    expected_width = np.load(path)["codes"].shape[1]
    run_script(monkeypatch, "known_leaves.py", data_directory, corpus_directory, path)
    embeddings, labels = bundle.known_leaves
    assert embeddings.shape == (21, expected_width)
    assert not any(label.startswith(("bean", "coffee")) for label in labels)
