"""Perceptual hashing and comparison of thumbnails, the first stage of near-duplicate detection."""

from collections.abc import Sequence

import numpy as np

from leafscope.core.types import Array

THUMBNAIL_SIZE = (32, 32)

_HASH_COUNT = 32  # of 64 bits each
_NEIGHBOUR_COUNT = 2
# The hashes of unrelated photos differ in about half their bits; near-duplicates' in under a fifth.
_MAX_HAMMING_DISTANCE = 0.25 * 64 * _HASH_COUNT
# A 77-pixel copy at JPEG quality 50 correlates above this; different leaves reach about 0.4.
_MIN_DETAIL_CORRELATION = 0.8
_MAX_LOCAL_DIFFERENCE, _MAX_MEAN_DIFFERENCE = 16, 8  # 8-bit levels


def find_candidate_pairs(thumbnails: Sequence[Array]) -> set[tuple[int, int]]:
    """Return index pairs with similar hashes, among the neighbours in each hash's sort order."""
    shape = (len(_extract_detail(thumbnails[0])), _HASH_COUNT * 64)
    planes = np.random.default_rng(0).standard_normal(shape, np.float32)
    batches = (thumbnails[start : start + 256] for start in range(0, len(thumbnails), 256))
    bits = [np.packbits(np.stack([*map(_extract_detail, b)]) @ planes > 0, axis=1) for b in batches]
    hashes = np.concatenate(bits).view(np.uint64)
    candidates: set[tuple[int, int]] = set()
    for column in hashes.T:
        order = np.argsort(column, kind="stable")
        for offset in range(1, _NEIGHBOUR_COUNT + 1):
            pairs = np.sort(np.stack([order[:-offset], order[offset:]], axis=1))
            distances = np.bitwise_count(hashes[pairs[:, 0]] ^ hashes[pairs[:, 1]]).sum(axis=1)
            candidates.update(map(tuple, pairs[distances <= _MAX_HAMMING_DISTANCE].tolist()))
    return candidates


def is_same_image(first: Array, second: Array) -> bool:
    """Return whether two uint8 RGB thumbnails agree in luminance, colour and fine detail."""
    return bool(
        abs(_compute_luminance(first) - _compute_luminance(second)).max() <= _MAX_LOCAL_DIFFERENCE
        and abs(first.astype(int) - second).mean() <= _MAX_MEAN_DIFFERENCE
        and _extract_detail(first) @ _extract_detail(second) >= _MIN_DETAIL_CORRELATION
    )


def _compute_luminance(thumbnail: Array) -> Array:
    return thumbnail @ np.array([0.299, 0.587, 0.114], np.float32)


def _extract_detail(thumbnail: Array) -> Array:
    """Return the Laplacian as a unit vector; it separates leaves that share an outline."""
    grey = _compute_luminance(thumbnail)
    neighbour_sum = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    detail = (grey[1:-1, 1:-1] - neighbour_sum / 4).ravel()
    # The square root stops a strong outline from dominating veins and spots. The appended constant
    # makes blank images similar, where their vector would otherwise be zero.
    detail = np.append(detail / np.sqrt(abs(detail) + 4), np.float32(4))
    return np.asarray(detail / np.linalg.norm(detail))
