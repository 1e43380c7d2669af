"""`cluster`: embeds photos and runs k-means on the embeddings."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import davies_bouldin_score, silhouette_score

from leafscope.anomaly.autoencoder_detector import AutoencoderOptions
from leafscope.clustering import results
from leafscope.clustering.symptoms import embed_symptoms
from leafscope.core.errors import DatasetError, UsageError
from leafscope.core.extras import require_training_extra
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.core.types import Array
from leafscope.imaging.camera import Camera
from leafscope.imaging.drawing.contact_sheet import read_thumbnail
from leafscope.imaging.types import ImageSource
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.capture_set import CaptureSet

METHODS = ("symptoms", "clu-ae")
CANDIDATE_CLUSTER_COUNTS = (2, 3, 4)
INITIALISATION_COUNT = 20
SILHOUETTE_SAMPLE_SIZE = 2000  # the cost is quadratic in it


def cluster(
    photos: ImageSource | Iterable[ImageSource],
    *,
    method: str = "symptoms",
    k: int | None = None,
    camera: Camera | None = None,
    features: str | Sequence[int] | None = None,
    side: int | None = None,
    epochs: int | None = None,
    seed: int = 0,
    progress: ProgressCallback = ignore_progress,
) -> results.ClusteringResult:
    """Group unlabelled photos by their symptoms.

    Args:
        photos: At least five photos: directories, files, bytes, arrays or PIL images.
        method: `symptoms`, or the autoencoder `clu-ae`, which needs the `train` extra.
        k: The number of clusters. By default it is 2, 3 or 4, whichever has the best silhouette.
        camera: How multispectral files are read.
        features: The latent features of `clu-ae` to cluster: `auto` (the default), `all`, or
            numbers from 1 to 64.
        side: The input size of `clu-ae` in pixels, a multiple of 8. The default is 512.
        epochs: The maximum number of epochs of `clu-ae`. The default is 500.
        seed: The random seed of k-means and of training.
        progress: Receives each long iteration.

    Returns:
        Each photo's cluster, and quality metrics. An unreadable photo has an `error` instead.

    Raises:
        UsageError: An argument is invalid, or does not apply to `method`.
        DatasetError: There are too few different readable photos.
    """
    if method not in METHODS:
        raise UsageError(f"unknown method '{method}'; the methods are: {', '.join(METHODS)}")
    if k is not None and k < 2:
        raise UsageError(f"k must be at least 2, not {k}")
    if method == "symptoms" and (features, side, epochs) != (None, None, None):
        raise UsageError("features, side and epochs are settings of the clu-ae method")
    options, bundle = AutoencoderOptions.from_arguments(side, epochs, seed), load_encoder_bundle()
    if method == "symptoms":
        captures = CaptureSet(photos, camera, bundle.preprocessing.pixel_count, progress)
        data = embed_symptoms(captures, bundle)
    else:
        require_training_extra(method)
        from leafscope.clustering.training.latent_features import embed_latent_features

        captures = CaptureSet(photos, camera, options.min_pixels, progress)
        data = embed_latent_features(captures, bundle, features or "auto", options)

    distinct_count = len({embedding.tobytes() for embedding in data.embeddings})
    if distinct_count <= (k or 2):
        raise DatasetError(f"{distinct_count} different photos are too few for {k or 2} clusters")
    counts = sorted({*CANDIDATE_CLUSTER_COUNTS, k or 2})
    fits = {count: _run_k_means(data, count, seed) for count in counts if count < distinct_count}
    quality = tuple(_compute_quality(data.embeddings, labels, seed) for labels, _ in fits.values())
    k = k or max(quality, key=lambda metrics: metrics.silhouette).k
    rows = {index: row for row, index in enumerate(data.photo_indices)}

    def create_member(index: int) -> results.ClusterMember:
        name = captures.get_name(index)
        read = partial(read_thumbnail, captures.reader.camera, captures.photos[index])
        if (row := rows.get(index)) is None:
            return results.ClusterMember(name, read, error=captures.errors[index])
        by_k = {count: int(labels[row]) for count, (labels, _) in fits.items()}
        return results.ClusterMember(name, read, by_k[k], by_k, round(float(fits[k][1][row]), 4))

    members, draw_sheet = map(create_member, range(len(captures.photos))), data.draw_feature_sheet
    return results.ClusteringResult(method, k, quality, tuple(members), data.features, draw_sheet)


def _run_k_means(data: results.ClusterInput, k: int, seed: int) -> tuple[Array, Array]:
    """Return each row's cluster number, from 1, and its distance to that cluster's centroid."""
    k_means = KMeans(k, init="k-means++", n_init=INITIALISATION_COUNT, random_state=seed)
    distances = k_means.fit_transform(data.embeddings).min(axis=1)
    mean_scores = [data.symptom_scores[k_means.labels_ == label].mean() for label in range(k)]
    return 1 + np.argsort(np.argsort(mean_scores))[k_means.labels_], distances


def _compute_quality(points: Array, labels: Array, seed: int) -> results.ClusterQuality:
    sampling = {"sample_size": SILHOUETTE_SAMPLE_SIZE, "random_state": seed}
    metrics = silhouette_score(points, labels, **sampling), davies_bouldin_score(points, labels)
    return results.ClusterQuality(int(labels.max()), *map(float, metrics))
