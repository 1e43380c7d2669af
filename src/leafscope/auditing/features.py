"""Extracts everything that the checks need from one decoding and one encoder pass per photo."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from leafscope.core.types import Array, Sample
from leafscope.datasets.twins import FINGERPRINT_PIXELS, ImageFingerprint, compute_fingerprint
from leafscope.imaging import geometry
from leafscope.imaging.bands.selection import render_preview
from leafscope.imaging.camera import Camera
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.embeddings import compute_embeddings
from leafscope.inference.heads import HeadNetworks

MAX_CELLS = 256  # in the encoder's grid
MIN_LEAF_PROBABILITY = 0.3  # a cell above this is not background
BORDER_CELLS = 2  # the width of the border in which the background is sampled
MIN_BACKGROUND_CELLS = 8


class AuditFeatures(NamedTuple):
    """The features of one photo.

    Attributes:
        fingerprint: For near-duplicate detection.
        embeddings: (labels, channels) float16: one row per box, or one for the whole photo.
        background_mask: (rows, columns) bool: the border cells that show no leaf.
        background_statistics: Describes the pixels of those cells; None if there are too few.
    """

    fingerprint: ImageFingerprint
    embeddings: Array
    background_mask: Array
    background_statistics: Array | None


class AuditFeatureExtractor:
    """Computes `AuditFeatures` with the encoder bundle, on `threads` intra-op threads."""

    def __init__(self, camera: Camera, threads: int) -> None:
        bundle = load_encoder_bundle()
        self._camera, self._encoder = camera, bundle.create_encoder(threads, MAX_CELLS)
        self._heads = HeadNetworks(bundle.files, threads=1)

    def __call__(self, sample: Sample) -> AuditFeatures:
        """Return the features of `sample`; raise `ImageError` if its photo cannot be read."""
        pixels = render_preview(self._camera.read(sample.path, FINGERPRINT_PIXELS))
        resized = self._encoder.preprocessing(pixels)
        features = self._encoder.encode_image(resized)
        grid, tissue = features.grid, self._heads.predict_tissue(features)
        leaf_mask, xyxy = tissue.leaf > MIN_LEAF_PROBABILITY, geometry.create_frame_box(grid)
        if sample.boxes is not None:
            xyxy = geometry.rescale_boxes(sample.boxes.xyxy, sample.size, grid)
            overlaps = geometry.compute_intersections(xyxy, geometry.create_cell_boxes(grid))
            leaf_mask |= np.reshape(overlaps.any(axis=0), leaf_mask.shape)
        pooled = compute_embeddings(xyxy, [features], [tissue], None).values if len(xyxy) else xyxy
        embeddings = np.hstack([pooled, np.tile(features.summary, (len(xyxy), 1))], dtype="f2")
        # Exclude the cells next to a leaf too, because its edge and shadow reveal its shape.
        background_mask = ~ndimage.binary_dilation(leaf_mask)
        background_mask[BORDER_CELLS:-BORDER_CELLS, BORDER_CELLS:-BORDER_CELLS] = False
        statistics = _compute_background_statistics(resized, background_mask)
        return AuditFeatures(compute_fingerprint(pixels), embeddings, background_mask, statistics)


def _compute_background_statistics(pixels: Array, mask: Array) -> Array | None:
    """Return the quartiles of brightness, two colour differences and texture over masked cells.

    They come from `pixels`, because attention mixes the leaf into every cell's encoder features.
    """
    if mask.sum() < MIN_BACKGROUND_CELLS:
        return None
    (rows, columns), patch_size = mask.shape, len(pixels) // len(mask)
    cells = pixels.reshape(rows, patch_size, columns, patch_size, 3).swapaxes(1, 2)
    cells = cells[mask].astype(np.float32)
    red, green, blue = cells.mean(axis=(1, 2)).T
    texture = abs(np.diff(cells[..., 1], axis=1)).mean(axis=(1, 2))
    values = [red + green + blue, red - green, blue - green, texture]
    return np.asarray(np.quantile(values, [0.25, 0.5, 0.75], axis=1).ravel(), np.float32)
