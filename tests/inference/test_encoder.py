import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from inference.stand_in_bundle import substitute_bundle

from leafscope.diagnosis.manifest import ModelSpec
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.encoder import OnnxEncoder, Preprocessing
from leafscope.inference.heads import HeadNetworks
from leafscope.inference.model_directory import (
    ENCODER_FILE,
    SHIPPED_DIRECTORY,
    read_model_directory,
)


@given(st.tuples(st.integers(1, 9000), st.integers(1, 9000)))
def test_grid_uses_the_cell_limit_and_keeps_the_aspect_ratio(size):
    compute_grid_size = Preprocessing(cells=441).compute_grid_size
    columns, rows = compute_grid_size(np.array(size))
    assert 420 <= columns * rows <= 441
    assert tuple(compute_grid_size(np.array(size[::-1]))) == (rows, columns)
    if max(size) <= 4 * min(size):
        assert abs(np.log(columns / rows * size[1] / size[0])) < 0.15


def test_shipped_spec_is_derived_from_the_manifest_and_the_graph():
    bundle = load_encoder_bundle()
    spec = bundle.spec
    assert (spec.patch_size, spec.max_cells, spec.block_channels) == (14, 441, 384)
    assert spec.sha256 == bundle.manifest.sha256[ENCODER_FILE]
    assert bundle is load_encoder_bundle()
    expected, _ = read_model_directory(SHIPPED_DIRECTORY / "field", ModelSpec)
    assert ModelSpec.from_bundle(bundle).model_dump_json() == expected.model_dump_json()


@pytest.mark.parametrize("truncated", [False, True])
def test_heads_accept_an_encoder_of_another_width_and_patch_size(truncated, monkeypatch, tmp_path):
    bundle = substitute_bundle(monkeypatch, tmp_path, block_channels=24, patch_size=6)
    assert (bundle.spec.patch_size, bundle.spec.block_channels) == (6, 24)
    assert bundle.known_leaves[0].shape[1] == 6 * 24
    encoder = bundle.create_encoder(threads=1, max_cells=64)
    if truncated:
        encoder = OnnxEncoder(bundle.truncate_encoder(), encoder.preprocessing, 1, truncated=True)
    pixels = encoder.preprocessing(np.full((90, 90, 3), (40, 160, 40), np.uint8))
    features = encoder.encode_image(pixels)
    assert features.patches.shape == (8, 8, 48 if truncated else 96)
    assert encoder.spec.block_channels == features.block_channels == 24
    assert HeadNetworks(bundle.files, 1).predict_tissue(features).leaf.min() > 0.9
