"""`synth compose`."""

import json

import numpy as np
import pytest
from baselines.fixtures import NO_LOG
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as coco_masks

import leafscope
from leafscope.core.errors import DatasetError
from leafscope.core.types import Boxes
from leafscope.datasets import read_dataset
from leafscope.diagnosis.training.base_model import BaseNetworks
from leafscope.imaging.segmentation.colour_mask import extract_leaf_rgba, segment_leaf_by_colour
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.model_directory import DETECTOR_FILE
from leafscope.synth.scenes import compose_scene
from leafscope.training.augmentation import TrainingView


@pytest.fixture(scope="module")
def scenes_directory(lab_dataset, field_dataset, tmp_path_factory):
    out = tmp_path_factory.mktemp("composed") / "scenes"
    leafscope.synth.compose(lab_dataset, backgrounds=field_dataset, out=out, count=6, **NO_LOG)
    return out


def test_scene_boxes_and_masks_agree(scenes_directory):
    document = json.loads((scenes_directory / "annotations.json").read_text())
    for leaf in document["annotations"]:
        assert coco_masks.toBbox(leaf["segmentation"]).tolist() == leaf["bbox"]
    samples = read_dataset(scenes_directory, synthetic=True).split("all")
    assert len(samples) == 6 and all(sample.synthetic and sample.boxes for sample in samples)


@given(st.integers(0, 1000), st.integers(0, 7), st.integers(30, 200))
def test_boxes_enclose_the_pasted_leaves(seed, box_count, width):
    rng = np.random.default_rng(seed)
    corners = rng.random((box_count, 2)) * (width - 20, 80)
    xyxy = np.hstack([corners, corners + rng.uniform(2, 20, (box_count, 2))])
    view = TrainingView(np.full((100, width, 3), 120, np.uint8), Boxes(xyxy, ("old",) * box_count))
    pixels = np.full((60, 60, 3), 200, np.uint8)
    pixels[10:50, 20:40] = 30, 160, 20
    leaf = extract_leaf_rgba(pixels, segment_leaf_by_colour(pixels))
    scene = compose_scene(view, lambda: (leaf, "new"), rng)
    assert set(scene.boxes.labels) == {"new"}
    is_green = scene.pixels[..., 1] > scene.pixels[..., 2] + 20.0
    assert is_green[scene.instance_map > 0].mean() > 0.95
    for instance, box in enumerate(scene.boxes.xyxy, start=1):
        assert Image.fromarray(scene.instance_map == instance).getbbox() == tuple(box)


def test_mask_replaces_colour_segmentation(field_dataset, tmp_path):
    for name, colour in (("leaves", (20, 30, 250)), ("masks", 0)):
        (tmp_path / name / "blue").mkdir(parents=True)
        image = Image.new("RGB" if colour else "L", (64, 64), colour)
        image.paste(colour or 1, (16, 16, 48, 48))
        image.save(tmp_path / name / "blue/one.png")
    options = {"backgrounds": field_dataset, "out": tmp_path / "out", "count": 1} | NO_LOG
    with pytest.raises(DatasetError, match="--masks"):
        leafscope.synth.compose(tmp_path / "leaves", **options)
    counts = leafscope.synth.compose(tmp_path / "leaves", masks=tmp_path / "masks", **options)
    assert counts == {"blue": 1}


@pytest.mark.integration
@pytest.mark.usefixtures("stand_in_encoder")
def test_scenes_train_the_classifier_but_not_the_detector(
    field_dataset, scenes_directory, tmp_path
):
    bundle = load_encoder_bundle()
    # The stand-in detector has no weights to start from.
    files = {name: graph for name, graph in bundle.files.items() if name != DETECTOR_FILE}
    base = BaseNetworks(files, preprocessing=bundle.preprocessing)

    def train_model(name, synthetic):
        options = {"base": base, "views": 1, "epochs": 1, "synthetic": synthetic}
        return leafscope.train(field_dataset, out=tmp_path / name, **options, **NO_LOG).spec.sha256

    control, with_scenes = train_model("control", []), train_model("scenes", [scenes_directory])
    assert with_scenes["finder.onnx"] == control["finder.onnx"]
    assert with_scenes["namer.onnx"] != control["namer.onnx"]
