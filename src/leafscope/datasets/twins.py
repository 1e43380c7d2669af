"""Near-duplicate detection: resized, recompressed, mirrored, rotated or cropped copies of a photo.

Thumbnail hashes find copies of the whole frame. Keypoint descriptors propose the other pairs, and
image registration confirms them. Both stages use locality-sensitive hashing, so each photo is
compared with a bounded number of others.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import PIL.Image
from scipy.cluster.hierarchy import DisjointSet

from leafscope.core.errors import DatasetError, ImageError
from leafscope.core.types import Array
from leafscope.datasets import keypoints, registration
from leafscope.datasets.thumbnails import THUMBNAIL_SIZE, find_candidate_pairs, is_same_image
from leafscope.imaging.bands.selection import render_preview
from leafscope.imaging.camera import Camera
from leafscope.imaging.geometry import resize_pixels

FINGERPRINT_PIXELS = 512 * 512
"""The pixel count to which a photo can be downscaled when it is decoded for a fingerprint."""

_DESCRIPTOR_HASH_COUNT = 16
_MIN_DESCRIPTOR_SIMILARITY = 0.9
_MIN_SHARED_KEYPOINTS = 2
_MAX_REGISTRATIONS_PER_PHOTO = 8
_MAX_RETOUCHED_VERSIONS = 6
_BATCH_SIZE = 2**16  # descriptors


class ImageFingerprint(NamedTuple):
    """The data that represents a photo, about 20 kB. `thumbnail` is (32, 32, 3) uint8."""

    thumbnail: Array
    features: registration.RegistrationFeatures


class DuplicatePair(NamedTuple):
    """The indices of two near-duplicates. `match` maps the first's frame to the second's."""

    first: int
    second: int
    match: registration.ImageMatch


def twin_groups(photos: Sequence[Path]) -> list[list[int]]:
    """Group the photos that are near-duplicates of each other.

    Args:
        photos: The photo files.

    Returns:
        Groups of indices into `photos`, in order of first appearance. A photo without a
        near-duplicate is a group of one.

    Raises:
        DatasetError: A photo cannot be read.
    """
    with ThreadPoolExecutor() as executor:
        fingerprints = list(executor.map(_read_fingerprint, photos))
    return group_duplicates(len(photos), find_duplicate_pairs(fingerprints))


def compute_fingerprint(pixels: Array) -> ImageFingerprint:
    """Compute the fingerprint of (height, width, 3) uint8 `pixels`."""
    grey = PIL.Image.fromarray(pixels).convert("L")
    aspect_root = math.sqrt(min(max(grey.width / grey.height, 1 / 16), 16))
    detection, comparison = (
        np.asarray(grey.resize((round(side * aspect_root), round(side / aspect_root))))
        for side in (keypoints.DETECTION_SIDE, registration.COMPARISON_SIDE)
    )
    features = registration.RegistrationFeatures(comparison, keypoints.detect_keypoints(detection))
    return ImageFingerprint(resize_pixels(pixels, THUMBNAIL_SIZE), features)


def find_duplicate_pairs(fingerprints: Sequence[ImageFingerprint]) -> list[DuplicatePair]:
    """Return a spanning forest of near-duplicate pairs: the fewest that connect each group."""
    pairs = find_thumbnail_pairs([fingerprint.thumbnail for fingerprint in fingerprints])
    # One photo represents its thumbnail group, whose members would otherwise use up each other's
    # registration attempts.
    indices = [group[0] for group in group_duplicates(len(fingerprints), pairs)]
    features = [fingerprints[index].features for index in indices]
    groups = DisjointSet(indices)
    retouched_pairs = []
    for first, second in _propose_pairs([item.keypoints.descriptors for item in features]):
        if groups.connected(indices[first], indices[second]):
            continue
        if match := registration.match_images(features[first], features[second]):
            pair = DuplicatePair(indices[first], indices[second], match)
            if match.retouched:
                retouched_pairs.append(pair)
            else:
                pairs.append(pair)
                groups.merge(pair.first, pair.second)
    return pairs + _filter_retouched_pairs(retouched_pairs, groups)


def find_thumbnail_pairs(images: Sequence[Array]) -> list[DuplicatePair]:
    """Return the pairs of thumbnails with the same frame and orientation, at any aspect ratio."""
    groups = DisjointSet(range(len(images)))
    pairs = []
    for first, second in sorted(find_candidate_pairs(images)) if images else ():
        if not groups.connected(first, second) and is_same_image(images[first], images[second]):
            groups.merge(first, second)
            pairs.append(DuplicatePair(first, second, registration.ImageMatch(np.eye(3))))
    return pairs


def group_duplicates(photo_count: int, pairs: Iterable[DuplicatePair]) -> list[list[int]]:
    """Return the connected components of `pairs` as sorted lists of photo indices."""
    groups = DisjointSet(range(photo_count))
    for pair in pairs:
        groups.merge(pair.first, pair.second)
    return sorted(sorted(group) for group in groups.subsets())


def _read_fingerprint(photo: Path) -> ImageFingerprint:
    try:
        return compute_fingerprint(render_preview(Camera().read(photo, FINGERPRINT_PIXELS)))
    except ImageError as error:
        raise DatasetError(f"{photo}: {error}") from error


def _filter_retouched_pairs(pairs: list[DuplicatePair], groups: DisjointSet) -> list[DuplicatePair]:
    """Drop large clusters of retouched pairs, which are different leaves on one background."""
    clusters = DisjointSet(groups[index] for index in groups)
    pairs = [pair for pair in pairs if clusters.merge(groups[pair.first], groups[pair.second])]
    return [p for p in pairs if clusters.subset_size(groups[p.first]) <= _MAX_RETOUCHED_VERSIONS]


def _propose_pairs(descriptors: Sequence[Array]) -> Iterator[tuple[int, int]]:
    """Yield a bounded number of pairs per photo, in descending order of shared keypoints."""
    photo_indices = np.repeat(np.arange(len(descriptors)), list(map(len, descriptors)))
    if not len(photo_indices):
        return
    matches = _match_descriptors(keypoints.make_mirror_invariant(np.concatenate(descriptors)))
    pairs = np.sort(photo_indices[matches], axis=1)
    pairs, votes = np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0, return_counts=True)
    order = np.argsort(-votes, kind="stable")[: np.count_nonzero(votes >= _MIN_SHARED_KEYPOINTS)]
    attempt_counts = np.zeros(len(descriptors), int)
    for pair in pairs[order]:
        if attempt_counts[pair].min() < _MAX_REGISTRATIONS_PER_PHOTO:
            attempt_counts[pair] += 1
            yield int(pair[0]), int(pair[1])


def _match_descriptors(descriptors: Array) -> Array:
    """Return index pairs (n, 2) of similar descriptors that are adjacent in any hash order."""
    rng, count = np.random.default_rng(0), len(descriptors)
    mean = descriptors.mean(axis=0).astype(np.float32)
    starts = range(0, count, _BATCH_SIZE)
    pair_codes = []
    for _ in range(_DESCRIPTOR_HASH_COUNT):
        planes = rng.standard_normal((descriptors.shape[1], 32), np.float32)
        batches = (descriptors[start : start + _BATCH_SIZE] - mean for start in starts)
        bits = np.concatenate([np.packbits(batch @ planes > 0, axis=1) for batch in batches])
        order = np.argsort(bits.view(">u4").ravel(), kind="stable")
        for start in starts:
            indices = order[start : start + _BATCH_SIZE + 1]
            vectors = descriptors[indices].astype(np.float32) / keypoints.DESCRIPTOR_NORM
            similar = np.einsum("ij,ij->i", vectors[:-1], vectors[1:]) >= _MIN_DESCRIPTOR_SIMILARITY
            first, second = np.sort([indices[:-1][similar], indices[1:][similar]], axis=0)
            pair_codes.append(first * count + second)
    return np.stack(np.divmod(np.unique(np.concatenate(pair_codes)), count), axis=1)
