"""A memory bank of healthy patch features, and nearest-neighbour distances to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from leafscope.anomaly.patch_features import ComponentFeatures
from leafscope.core.types import Array
from leafscope.inference.session import OnnxSession

MAX_CELLS, MAX_CELLS_PER_PHOTO = 6144, 256
NEAREST_PHOTOS = 5
LEAF_MEAN_FRACTION = 0.7
NOISE_FLOOR = 0.003  # the smallest relative change in a band that can be significant
NEAR_DUPLICATE_RATIO = 0.35  # of the median distance to the photos in the bank


@dataclass(frozen=True, eq=False)
class MemoryBank:
    """The same number of cells from each healthy photo, for one score component.

    Attributes:
        mean: The mean (channels,) of the cells.
        whitening: A whitening matrix for spectra; empty for encoder features.
        bank: Projected cells (photos, channels + 1, cells per photo). The extra channel is minus
            half the squared norm, so the largest dot product identifies the nearest cell.
    """

    mean: Array
    whitening: Array
    bank: Array

    @classmethod
    def from_features(cls, photos: Sequence[ComponentFeatures]) -> Self:
        """Build a bank from a random sample of each photo's cells."""
        rng = np.random.default_rng(0)
        values = [_subtract_leaf_mean(photo) for photo in photos]
        cell_count = min(MAX_CELLS // len(photos), MAX_CELLS_PER_PHOTO, max(map(len, values)))
        samples = [rows[np.resize(rng.permutation(len(rows)), cell_count)] for rows in values]
        cells = np.concatenate(samples)
        mean, whitening = cells.mean(axis=0), np.empty(0, np.float32)
        if cell_count == 1:
            # Whitening on one row per leaf would overfit, and bias those leaves' scores downwards.
            whitening = np.eye(len(mean), dtype=np.float32) / np.float32(NOISE_FLOOR)
        elif photos[0].symptom_logits is None:
            # Bands are strongly correlated, so symptoms lie along the axes of low variance.
            variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(cells.T)))
            whitening = (axes / np.sqrt(variances + NOISE_FLOOR**2)).astype(np.float32)
        points = _project_cells(cells - mean, whitening)
        rows = np.column_stack([points, -0.5 * (points**2).sum(axis=1)])
        return cls(mean, whitening, rows.reshape(len(photos), cell_count, -1).swapaxes(1, 2).copy())

    def compute_distances(self, features: ComponentFeatures, search: OnnxSession) -> Array:
        """Return each cell's squared distance (n,), averaged over its nearest photos.

        Several photos must match, so one diseased leaf in the bank does not mask a lesion. A photo
        that matches far better than the others is the same one or a near-duplicate, and is ignored.
        """
        points = _project_cells(_subtract_leaf_mean(features) - self.mean, self.whitening)
        queries = np.pad(points, [(0, 0), (0, 1)], constant_values=1)
        distances = ((points**2).sum(axis=1) - 2 * search(cells=queries, bank=self.bank)[0]).clip(0)
        photo_distances = np.quantile(distances, 0.1, axis=1)
        distances = distances[photo_distances >= NEAR_DUPLICATE_RATIO * np.median(photo_distances)]
        photo_count = min(NEAREST_PHOTOS, len(distances) // 4 + 1)
        return np.asarray(np.partition(distances, photo_count - 1, axis=0)[:photo_count].mean(0))


def _subtract_leaf_mean(features: ComponentFeatures) -> Array:
    """Subtract most of the leaf's mean encoder features, which reflect illumination and camera."""
    if features.symptom_logits is None:
        return features.values
    return np.asarray(features.values - np.float32(LEAF_MEAN_FRACTION) * features.values.mean(0))


def _project_cells(cells: Array, whitening: Array) -> Array:
    """Whiten spectra, or scale encoder features to unit length."""
    if not whitening.size:
        return np.asarray(cells / (np.linalg.norm(cells, axis=1, keepdims=True) + np.float32(1e-6)))
    # `@` would leave BLAS threads spinning while the encoder runs.
    return np.asarray(np.einsum("nc,ck->nk", cells, whitening))
