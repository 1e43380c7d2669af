from functools import cache

import pytest

import leafscope
from leafscope.core.files import hash_bytes
from leafscope.inference.encoder import OnnxEncoder

load_cached_model = cache(leafscope.load)
features_by_image = {}


@pytest.fixture(autouse=True)
def reuse_models(monkeypatch):
    """Load each model once, since opening its sessions takes longer than most of these tests."""
    monkeypatch.setattr("leafscope.surveying.api.load", load_cached_model)


@pytest.fixture(autouse=True)
def reuse_features(monkeypatch):
    """Encode each distinct image once, since these tests diagnose a few photos many times."""
    encode_image = OnnxEncoder.encode_image

    def encode_cached(encoder, pixels):
        key = encoder._graph, pixels.shape, hash_bytes(pixels.tobytes())
        if key not in features_by_image:
            features_by_image[key] = encode_image(encoder, pixels)
        return features_by_image[key]

    monkeypatch.setattr(OnnxEncoder, "encode_image", encode_cached)
