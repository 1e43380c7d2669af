import numpy as np
import pytest
from imaging.capture_factory import FOUR_BANDS, LEAF_SPECTRUM, create_scene

from leafscope.imaging.bands.stack import create_image
from leafscope.imaging.segmentation.nir_mask import segment_leaves_by_nir


@pytest.mark.parametrize("targets", [False, True])
@pytest.mark.parametrize("margin", [0, 8])
@pytest.mark.parametrize("bands", [slice(None), slice(3, 4)])
def test_mask_includes_leaf_and_lesion_and_excludes_targets(targets, margin, bands):
    pixels, leaf = create_scene(targets=targets)
    pixels[:margin] = 0
    mask = segment_leaves_by_nir(create_image(pixels[..., bands], FOUR_BANDS[0][bands]))
    assert (mask & leaf).sum() / (mask | leaf).sum() > 0.97
    assert mask[82, 154] and not mask[:, :50].any()


def test_dim_leaf_is_segmented_beside_a_large_white_target():
    pixels, leaf = create_scene()
    pixels[leaf] *= 0.4
    pixels[10:170, 5:70] = 0.99
    mask = segment_leaves_by_nir(create_image(pixels, *FOUR_BANDS))
    assert (mask & leaf).sum() / (mask | leaf).sum() > 0.95


@pytest.mark.parametrize("bands", [slice(None), slice(3, 4)])
def test_square_leaf_sample_is_not_classified_as_a_target(bands):
    pixels = np.full((90, 90, 4), 0.04, np.float32)
    pixels[20:70, 20:70] = LEAF_SPECTRUM
    mask = segment_leaves_by_nir(create_image(pixels[..., bands], FOUR_BANDS[0][bands]))
    assert mask.sum() == pytest.approx(2500, rel=0.09)


def test_target_is_excluded_when_nir_has_a_higher_gain():
    pixels, leaf = create_scene(targets=True)
    mask = segment_leaves_by_nir(create_image(pixels * [0.3, 0.3, 0.3, 1], *FOUR_BANDS))
    assert (mask & leaf).sum() / (mask | leaf).sum() > 0.97


def test_mask_is_none_without_nir_or_a_dark_background():
    pixels, _ = create_scene()
    assert segment_leaves_by_nir(create_image(pixels[..., :3], FOUR_BANDS[0][:3])) is None
    noise = np.random.default_rng(0).normal(0.4, 0.1, (90, 90, 1))
    on_white = np.where(create_scene()[1][..., None], 0.45, 0.95)
    for nir in (noise, np.zeros((9, 9, 1)), np.ones((9, 9, 1)), on_white):
        assert segment_leaves_by_nir(create_image(nir, ["nir"])) is None
