"""Augmentation of a baseline's training examples."""

from dataclasses import replace

import numpy as np
from cartoons import draw_leaf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leafscope.baselines.config import create_baseline_config
from leafscope.baselines.dataset import BaselineDataset
from leafscope.core.types import Boxes, Sample
from leafscope.datasets import read_dataset
from leafscope.imaging.geometry import compute_iou
from leafscope.training.sampling import get_batch_positions, get_shuffled_indices


def load_example(sample, position=0):
    dataset = BaselineDataset([sample], ["a"], create_baseline_config("yolov3", side=96), 0)
    return dataset.load_batch(range(position, position + 1))


@given(st.integers(0, 10_000))
def test_boxes_follow_the_augmented_pixels(overfit_dataset, position):
    image, box = draw_leaf(np.random.default_rng(0), False)
    sample = Sample(overfit_dataset / "train/images/0.png", image.size, Boxes(box, ("a",)))
    batch = load_example(sample, position)
    leaf_box = Image.fromarray((batch.pixels[0, ..., 0] < 70).numpy()).getbbox()
    assert compute_iou(np.array([leaf_box]), batch.boxes[0].numpy())[0, 0] > 0.7


def test_unlabelled_leaves_in_a_synthetic_scene_are_blurred(field_dataset):
    real = read_dataset(field_dataset).split("train")[0]
    real = replace(real, boxes=Boxes([0, 0, 9, 9], ("a",)))
    real_edge, synthetic_edge = (
        load_example(sample).pixels[0, 25:70, 25:70].float().diff(dim=1).abs().max()
        for sample in (real, replace(real, synthetic=True))
    )
    assert synthetic_edge < 15 and real_edge > 50


@given(st.integers(1, 30), st.integers(1, 4), st.integers(0, 5))
def test_processes_split_an_epoch_without_overlap(count, world_size, seed):
    positions = (get_batch_positions(count, 1, rank, world_size) for rank in range(world_size))
    indices = [index for part in positions for index in get_shuffled_indices(count, seed, part)]
    assert sorted(indices) == list(range(count))
