import hashlib

import numpy as np
from inference.stand_in_bundle import substitute_bundle

from leafscope.training.feature_cache import FeatureCache, read_features


def test_key_consists_of_the_encoder_and_the_pixels(tmp_path, monkeypatch):
    encoder = substitute_bundle(monkeypatch, tmp_path).create_encoder(threads=1)
    cache = FeatureCache(tmp_path, encoder)
    pixels = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)
    path, expected = cache.store_features(pixels), encoder.encode_image(pixels).patches
    key = hashlib.sha256(b"(32, 48, 3)" + pixels.tobytes()).hexdigest()
    assert path == tmp_path / f"features-1-{encoder.spec.sha256[:16]}/{key[:2]}/{key[2:32]}.npz"
    assert np.allclose(read_features(path).patches, expected, atol=np.ptp(expected) / 255)
    pixels[0, 0, 0] ^= 1
    assert cache.store_features(pixels) != path
