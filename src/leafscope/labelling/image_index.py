"""An index of a directory's photos by content hash, with a persistent cache of their embeddings."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from pydantic_core import to_json

from leafscope.core.errors import DatasetError, ImageError
from leafscope.core.files import hash_bytes
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Array
from leafscope.datasets.dataset import find_first_split
from leafscope.datasets.notes import format_relative_path
from leafscope.diagnosis.predictors.heads import HeadsPredictor
from leafscope.fewshot.examples import create_predictor_pool
from leafscope.imaging.camera import Camera
from leafscope.imaging.formats.captures import hash_capture, list_capture_files
from leafscope.imaging.metadata.location import hash_without_location
from leafscope.inference.bundle import EncoderBundle, load_encoder_bundle
from leafscope.inference.capture_reader import CaptureReader
from leafscope.inference.capture_set import CaptureSet
from leafscope.inference.embeddings import EMBEDDING_VERSION, LeafEmbeddings
from leafscope.inference.model_directory import TISSUE_HEAD_FILE
from leafscope.inference.workers import WorkerPool
from leafscope.labelling.store import LabelStore

SAVE_BATCH_SIZE = 64

# The fields of the cache key, in order. Any change to the key makes every store encode its photos
# again, so add a new setting only when it differs from the earlier behaviour.
READER_KEY_FIELDS = ("camera", "bands", "wavelengths", "min_pixels")
CAMERA_KEY_FIELDS = (
    *("bands", "wavelengths", "full_scale", "align", "targets", "target_boxes", "panel"),
    *("panel_box", "panel_reflectance", "white", "dark", "white_reflectance", "needs_references"),
    *("encoding", "revision"),
)


def compute_cache_key(bundle: EncoderBundle, reader: CaptureReader) -> str:
    """Return a key that is equal for any settings that give a photo the same embedding."""
    values = reader.model_dump(mode="json")
    camera = values["camera"]  # has no `revision` if that is 1
    values["camera"] = {name: camera[name] for name in CAMERA_KEY_FIELDS if name in camera}
    reader_json = to_json({name: values[name] for name in READER_KEY_FIELDS}).decode()
    parts = (EMBEDDING_VERSION, *bundle.manifest.sha256.values(), reader_json)
    return hash_bytes(repr(parts).encode() + bundle.files[TISSUE_HEAD_FILE])


@dataclass(frozen=True, eq=False)
class CachedEmbedding:
    """The `box` (4,) and the one-row `embedding` of a photo's main leaf."""

    box: Array
    embedding: LeafEmbeddings

    def to_bytes(self) -> bytes:
        """Serialise as NPZ, with the values in half precision."""
        values, symptom = self.embedding.values.astype(np.float16), self.embedding.symptom
        np.savez(buffer := io.BytesIO(), box=self.box, values=values, symptom=symptom)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Read the output of `to_bytes`."""
        stored = np.load(io.BytesIO(content))
        return cls(stored["box"], LeafEmbeddings(stored["values"], stored["symptom"]))


class ImageIndex:
    """The photos under `root`. A photo's key is its content hash.

    Attributes:
        paths: One file for each different photo that may be labelled, by key.
        keys_by_path: The key of every file, including duplicates and test photos.
        test_keys: The photos in a test directory. They and their copies are kept for `evaluate`.
        failures: The error message of each unreadable photo, by name.
    """

    def __init__(self, root: Path, store: LabelStore, camera: Camera, progress: ProgressCallback):
        self.root, self.camera, self.progress, self._store = root, camera, progress, store
        self.failures: dict[str, str] = {}
        self.keys_by_path: dict[Path, str] = {}
        self.paths: dict[str, Path] = {}
        self.test_keys: set[str] = set()
        self._embeddings: dict[str, CachedEmbedding] = {}
        self._hashes = store.read_hashes()
        cached_count, sources = len(self._hashes), camera.expand(root, split_pages=False)
        paths = [Path(source) for source in sources if isinstance(source, os.PathLike)]
        for path in progress([path for path in paths if path != root], len(paths), "Listing"):
            try:
                self.keys_by_path[path] = key = self.hash_photo(path)
                self.paths.setdefault(key, path)
                if find_first_split(path.relative_to(root).parts[:-1]) == "test":
                    self.test_keys.add(key)
            except OSError as error:
                self.failures[format_relative_path(root, path)] = str(error.strerror)
        self.paths = {key: path for key, path in self.paths.items() if key not in self.test_keys}
        store.save_hashes(islice(self._hashes.items(), cached_count, None))
        if not self.paths:
            raise DatasetError(f"{root} holds no photos outside a test directory")

    def get_name(self, key: str) -> str:
        """Return the photo's path relative to `root`."""
        return format_relative_path(self.root, self.paths[key])

    def hash_photo(self, path: Path) -> str:
        """Return the capture's content hash, from the cache if its files have not changed."""
        stats = {str(file): file.stat() for file in list_capture_files(path.absolute())}
        signature = ascii([(name, s.st_size, s.st_mtime_ns, s.st_ino) for name, s in stats.items()])
        if signature not in self._hashes:
            self._hashes[signature] = hash_capture(path.absolute())
        return self._hashes[signature]

    def find_key(self, path: Path) -> str:
        """Return the key of the indexed photo that matches `path`, or else the hash of `path`.

        The two may differ in location metadata, which uploads and exported copies lack.
        """
        if (key := self.hash_photo(path)) in self.paths or key in self.test_keys:
            return key
        with suppress(ImageError):
            return self._keys_by_stripped_hash.get(hash_without_location(path), key)
        return key

    def embed_photos(self, keys: Sequence[str]) -> dict[str, CachedEmbedding]:
        """Return the readable photos' embeddings. Each is computed once, and then cached."""
        reader, cache_key, workers = self._pipeline
        cache = self._embeddings
        if not cache:
            stored = self._store.read_embeddings(cache_key)
            cache |= {key: CachedEmbedding.from_bytes(content) for key, content in stored}

        def embed_photo(key: str, predictor: HeadsPredictor) -> tuple[str, bytes] | None:
            try:
                analysis = predictor.analyse_image(reader(self.paths[key]))
            except ImageError as error:
                self.failures[self.get_name(key)] = str(error)
                return None
            xyxy = analysis.detect_main_leaf()
            return key, CachedEmbedding(xyxy[0], analysis.embed_boxes(xyxy)).to_bytes()

        missing = [k for k in keys if k not in cache and self.get_name(k) not in self.failures]
        results = self.progress(workers.map_items(missing, embed_photo), len(missing), "Encoding")
        entries = filter(None, results)
        while batch := list(islice(entries, SAVE_BATCH_SIZE)):
            self._store.save_embeddings(cache_key, batch)
            cache |= {key: CachedEmbedding.from_bytes(content) for key, content in batch}
        return {key: cache[key] for key in keys if key in cache}

    @cached_property
    def bundle(self) -> EncoderBundle:
        """The encoder bundle. It is loaded on first use, since listing labels does not need it."""
        return load_encoder_bundle()

    @cached_property
    def _pipeline(self) -> tuple[CaptureReader, str, WorkerPool[HeadsPredictor]]:
        """The reader, cache key and workers of `embed_photos`."""
        min_pixels = self.bundle.preprocessing.pixel_count
        reader = CaptureSet(self.paths.values(), self.camera, min_pixels).reader
        return reader, compute_cache_key(self.bundle, reader), create_predictor_pool(self.bundle)

    @cached_property
    def _keys_by_stripped_hash(self) -> dict[str, str]:
        keys: dict[str, str] = {}
        for path, key in self.keys_by_path.items():
            with suppress(ImageError, OSError):
                keys.setdefault(hash_without_location(path), key)
        return keys
