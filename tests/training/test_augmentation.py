from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from leafscope.core.types import Boxes, Sample

torch = pytest.importorskip("torch", reason="needs the train extra")

from leafscope.training import augmentation  # noqa: E402


@given(seed=st.integers(0, 10**6))
def test_boxes_follow_the_pixels_through_augmentation(seed, tmp_path_factory):
    rng = np.random.default_rng(seed)
    x, y = rng.integers(0, 150, 2)
    pixels = np.zeros((360, 480, 3), np.uint8)
    pixels[y : y + 200, x : x + 300] = 255
    path = tmp_path_factory.mktemp("view") / "image.png"
    Image.fromarray(pixels).save(path)
    sample = Sample(path, (480, 360), Boxes([[x, y, x + 300, y + 200]], ("leaf",)))
    # The usual background is a blurred copy of the bright box, and would be mistaken for it.
    with patch.object(augmentation, "_create_background", lambda view: np.zeros_like(view.pixels)):
        view = augmentation.create_augmented_view(sample, [sample], rng)
    box_mask = np.zeros(view.pixels.shape[:2], bool)
    for x0, y0, x1, y1 in view.boxes.xyxy.round().astype(int):
        box_mask[y0:y1, x0:x1] = True
    assert (box_mask == (view.pixels[..., 1] > 110)).mean() > 0.97


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 900, 3), (40, 30, 3)])
def test_colour_jitter_depends_only_on_its_generator(shape):
    view = augmentation.TrainingView(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    torch_state = torch.get_rng_state()
    for seed in range(30):
        first, second = (
            augmentation.jitter_colour(view, np.random.default_rng(seed)) for _ in "12"
        )
        assert first.pixels.shape == shape and np.array_equal(first.pixels, second.pixels)
    assert torch.equal(torch.get_rng_state(), torch_state)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_rotation_is_exact_for_float_features(quarter_turns):
    features = np.random.default_rng(0).random((3, 5, 7), np.float32)
    view = augmentation.rotate_and_flip(augmentation.TrainingView(features), True, quarter_turns)
    assert np.array_equal(view.pixels, np.rot90(features[:, ::-1], quarter_turns))
