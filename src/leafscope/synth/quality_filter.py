"""The filter that accepts a generated leaf if it resembles its class without copying a real leaf.

All three checks are fitted to real leaves that are reduced to the generator's resolution, so blur
alone is no reason for rejection. They use none of the shipped heads, which have seen other photos.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leafscope.anomaly.detector import average_top_cells
from leafscope.anomaly.memory_bank import MemoryBank
from leafscope.anomaly.nearest_neighbours import build_search_graph
from leafscope.anomaly.patch_features import ComponentFeatures
from leafscope.anomaly.thresholds import compute_threshold
from leafscope.core.types import Array, Sample
from leafscope.imaging.geometry import resize_pixels
from leafscope.inference.encoder import FeatureMap
from leafscope.inference.session import OnnxSession
from leafscope.synth.embeddings import ImageEmbedder, get_embedding, load_leaf_crops, select_evenly

REJECTION_REASONS = ("copy", "other_class", "unlike")  # keys of report.json
MIN_REAL_LEAVES, MAX_REAL_LEAVES = 6, 96  # per class
FALSE_ALARM_RATE = 0.05
THUMBNAIL_SIZE = (16, 16)
NEIGHBOUR_COUNT = 10
MAX_COPY_RATIO = 0.5  # distance to the nearest real leaf, over the median to the next neighbours


class QualityFilter:
    """Checks generated leaves against `samples`. `labels` are the classes with enough leaves."""

    def __init__(self, samples: Sequence[Sample], embedder: ImageEmbedder) -> None:
        crops: defaultdict[str, list[Array]] = defaultdict(list)
        thumbnails, embeddings, embedding_labels = [], [], []
        for pixels, label in load_leaf_crops(samples, embedder.side):
            thumbnails.append(resize_pixels(pixels, THUMBNAIL_SIZE).ravel())
            if len(crops[label]) < 4 * MAX_REAL_LEAVES:
                crops[label].append(pixels)
        self._embedder, self._thumbnails = embedder, np.array(thumbnails, np.float32)
        self._squared_norms = np.square(self._thumbnails).sum(axis=1)
        self._search = OnnxSession(build_search_graph(), threads=1)
        self.labels = sorted(label for label in crops if len(crops[label]) >= MIN_REAL_LEAVES)
        self._anomaly_detectors: dict[str, tuple[MemoryBank, float]] = {}
        for label in self.labels:
            maps = list(embedder.encode_images(select_evenly(crops[label], MAX_REAL_LEAVES)))
            embeddings += [get_embedding(features) for features in maps]
            embedding_labels += [label] * len(maps)
            # The last third sets the threshold, because photos of one leaf tend to be adjacent.
            split = 2 * len(maps) // 3
            bank = MemoryBank.from_features([_get_patches(features) for features in maps[:split]])
            scores = [self._compute_anomaly_score(features, bank) for features in maps[split:]]
            self._anomaly_detectors[label] = bank, compute_threshold(scores, FALSE_ALARM_RATE)
        self._classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=500))
        if len(self.labels) > 1:
            self._classifier.fit(embeddings, embedding_labels)

    def check_images(self, label: str, images: Array) -> Iterator[tuple[Array, list[str]]]:
        """Yield each image's embedding and its `REJECTION_REASONS`, which are none if it passes."""
        bank, threshold = self._anomaly_detectors[label]
        maps = list(self._embedder.encode_images(images))
        embeddings = np.array([get_embedding(features) for features in maps])
        predicted = self._classifier.predict(embeddings) if self.labels[1:] else [label] * len(maps)
        for index, pixels in enumerate(images):
            checks = {
                "copy": self._is_copy(pixels),
                "other_class": predicted[index] != label,
                "unlike": self._compute_anomaly_score(maps[index], bank) > threshold,
            }
            yield embeddings[index], [reason for reason, has_failed in checks.items() if has_failed]

    def _compute_anomaly_score(self, features: FeatureMap, bank: MemoryBank) -> float:
        return average_top_cells(bank.compute_distances(_get_patches(features), self._search))

    def _is_copy(self, pixels: Array) -> bool:
        """Return whether the image or its mirror is far closer to one real leaf than to others."""
        thumbnail = resize_pixels(pixels, THUMBNAIL_SIZE).astype(np.float32)
        queries = np.stack([thumbnail.ravel(), thumbnail[:, ::-1].ravel()])
        products = np.einsum("nc,kc->nk", self._thumbnails, queries).max(axis=1)
        squared_distances = self._squared_norms - 2 * products + np.square(thumbnail).sum()
        distances = np.sort(squared_distances).clip(0) ** 0.5
        return bool(distances[0] < MAX_COPY_RATIO * np.median(distances[1 : 1 + NEIGHBOUR_COUNT]))


def _get_patches(features: FeatureMap) -> ComponentFeatures:
    """Return the first block of all cells. Symptom logits of 0 select the encoder's distance."""
    cells = features.cells[:, : features.block_channels]
    return ComponentFeatures(np.ones(features.grid[::-1], bool), cells, np.zeros(len(cells)))
