"""Encoder features on disk, keyed by content, so that any run can reuse those of another."""

import os
import threading
from pathlib import Path

import numpy as np
import platformdirs

from leafscope.core.files import hash_bytes, write_atomically
from leafscope.core.types import Array
from leafscope.inference.encoder import Encoder, FeatureMap

FORMAT_VERSION = 1
# NumPy parses array headers with `ast`, which is not thread-safe in early Python 3.11 releases.
_READ_LOCK = threading.Lock()


def get_cache_directory(path: str | Path | None) -> Path:
    """Return `path`, or else $LEAFSCOPE_CACHE, or else the user's cache directory."""
    default = os.environ.get("LEAFSCOPE_CACHE") or platformdirs.user_cache_path("leafscope")
    return Path(path or default)


class FeatureCache:
    """Features of one encoder.

    A key consists of the format version, the encoder's hash, and the shape and bytes of the pixels.
    A change to the augmentation therefore changes the keys of exactly the views that it affects.
    """

    def __init__(self, directory: Path, encoder: Encoder) -> None:
        self._directory = directory / f"features-{FORMAT_VERSION}-{encoder.spec.sha256[:16]}"
        self._encoder = encoder

    def store_features(self, pixels: Array) -> Path:
        """Encode preprocessed `pixels` unless they are cached. Return the path to read."""
        key = hash_bytes(repr(pixels.shape).encode() + pixels.tobytes())
        path = self._directory / key[:2] / f"{key[2:32]}.npz"
        if not path.exists():
            features = self._encoder.encode_image(pixels)
            # Eight bits with a scale for each channel are far finer than the encoder's rounding.
            low = features.patches.min(axis=(0, 1))
            step = np.maximum(features.patches.max(axis=(0, 1)) - low, 1e-6) / 255
            levels = ((features.patches - low) / step).round().astype(np.uint8)
            with write_atomically(path) as new_path:
                np.savez(new_path, levels=levels, low=low, step=step, summary=features.summary)
        return path


class CachedEncoder:
    """An `Encoder` that reads through the feature cache."""

    def __init__(self, directory: Path, encoder: Encoder) -> None:
        self.spec, self.cache = encoder.spec, FeatureCache(directory, encoder)

    def encode_image(self, pixels: Array) -> FeatureMap:
        """Return the cached features of `pixels`, computing them first if necessary."""
        return read_features(self.cache.store_features(pixels))


def read_features(path: Path) -> FeatureMap:
    """Read a file from `FeatureCache.store_features`."""
    with _READ_LOCK, np.load(path) as stored:
        arrays = dict(stored)
    patches = arrays["levels"] * arrays["step"]
    patches += arrays["low"]
    return FeatureMap(patches, arrays["summary"])


def read_summary(path: Path) -> Array:
    """Read only the summary (channels,) of a file from `FeatureCache.store_features`."""
    with _READ_LOCK, np.load(path) as stored:
        return np.asarray(stored["summary"])
