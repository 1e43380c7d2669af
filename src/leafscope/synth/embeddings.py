"""Square crops of real leaves, embeddings of real and generated ones, and distances of sets."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from scipy.linalg import svdvals
from sklearn.metrics.pairwise import polynomial_kernel

from leafscope.core.types import Array, Sample
from leafscope.imaging import geometry
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.encoder import FeatureMap
from leafscope.inference.workers import WorkerPool
from leafscope.knowledge.labels import NO_LEAF
from leafscope.training.augmentation import load_view

MAX_HELD_OUT = 500  # photos in a reference set
MAX_COMPARED = 1500  # embeddings on each side of a distance

Item = TypeVar("Item")


def select_real_samples(samples: Iterable[Sample]) -> list[Sample]:
    """Return the samples that are not synthetic and show a leaf."""
    return [s for s in samples if not s.synthetic and set(s.labels) - {NO_LEAF}]


def load_leaf_crops(samples: Iterable[Sample], side: int) -> Iterator[tuple[Array, str]]:
    """Yield each box, or else the whole image, resized to a square, with its label."""
    for sample in samples:
        view = load_view(sample)
        xyxy = view.boxes.xyxy if view.boxes else geometry.create_frame_box(view.size)
        for box, label in zip(xyxy, sample.labels, strict=True):
            yield geometry.resize_pixels(geometry.crop_box(view.pixels, box), (side, side)), label


def select_evenly(items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` evenly spaced items."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).astype(int)
    return [items[index] for index in indices]


class ImageEmbedder:
    """The bundle's encoder alone, for images of `side` pixels.

    It is pretrained and frozen, so it has not seen any held-out photo.
    """

    def __init__(self, side: int) -> None:
        self.side, bundle = side, load_encoder_bundle()
        grid_side = min(max(side // bundle.preprocessing.patch, 8), 16)
        self._workers = WorkerPool(partial(bundle.create_encoder, max_cells=grid_side**2))

    def encode_images(self, images: Iterable[Array]) -> Iterator[FeatureMap]:
        """Yield the features of each image."""
        return self._workers.map_items(images, lambda x, e: e.encode_image(e.preprocessing(x)))

    def embed_images(self, images: Iterable[Array]) -> Array:
        """Return the embeddings (n, channels) of `images`."""
        return np.array([get_embedding(features) for features in self.encode_images(images)])

    def embed_samples(self, samples: Iterable[Sample]) -> Array:
        """Return the embeddings (n, channels) of the leaves in `samples`."""
        return self.embed_images(pixels for pixels, _ in load_leaf_crops(samples, self.side))


def get_embedding(features: FeatureMap) -> Array:
    """Return a copy of the last block's class token, so that `features` can be freed."""
    return features.summary[-features.block_channels :].copy()


def compute_distances(first: Array, second: Array) -> dict[str, float]:
    """Return the Fréchet and kernel distances of two sets of embeddings (n >= 2, channels).

    The Fréchet distance grows as the sets get smaller, so compare it only at equal sizes. The
    kernel distance is unbiased.
    """
    first, second = (x[:: len(x) // MAX_COMPARED + 1].astype(float) for x in (first, second))
    a, b = ((x - x.mean(axis=0)) / (len(x) - 1) ** 0.5 for x in (first, second))
    # The trace of the square root of the covariances' product, without forming either covariance.
    cross_trace = svdvals(a @ b.T).sum()
    mean_distance = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    frechet = mean_distance + np.square(a).sum() + np.square(b).sum() - 2 * cross_trace
    within = [polynomial_kernel(x)[~np.eye(len(x), dtype=bool)].mean() for x in (first, second)]
    kernel = sum(within) - 2 * polynomial_kernel(first, second).mean()
    return {"frechet": round(float(frechet), 1), "kernel": round(float(kernel), 3)}
