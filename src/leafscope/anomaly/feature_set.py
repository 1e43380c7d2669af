"""One encoder pass over a set of photos, in bounded memory."""

from collections.abc import Iterator
from functools import partial

from leafscope.anomaly.detector import AnomalyScores
from leafscope.anomaly.nearest_neighbours import build_search_graph
from leafscope.anomaly.patch_detector import SEARCH_GRAPH_FILE, HealthyReference
from leafscope.anomaly.patch_features import PatchExtractor, PatchFeatures
from leafscope.core.types import Image
from leafscope.inference.bundle import EncoderBundle
from leafscope.inference.capture_set import CaptureSet
from leafscope.inference.model_directory import ENCODER_FILE, TISSUE_HEAD_FILE
from leafscope.inference.session import OnnxSession, count_usable_cores
from leafscope.inference.workers import WorkerPool

MAX_SAMPLE_SIZE = 128  # photos

ScoredFeatures = tuple[PatchFeatures, AnomalyScores]


class PatchFeatureSet:
    """Keeps the patch features of a sample of `captures` in memory, and streams the others.

    Attributes:
        files: The graphs that a `PatchDetector` needs, by stored file name.
        search: The nearest-neighbour search session, on all cores.
        sample: The sampled photos' features, by index.
    """

    def __init__(self, captures: CaptureSet, bundle: EncoderBundle, truncated: bool = True) -> None:
        self.files = {
            ENCODER_FILE: bundle.truncate_encoder() if truncated else bundle.files[ENCODER_FILE],
            TISSUE_HEAD_FILE: bundle.files[TISSUE_HEAD_FILE],
            SEARCH_GRAPH_FILE: build_search_graph(),
        }
        self.search = OnnxSession(self.files[SEARCH_GRAPH_FILE], count_usable_cores())
        workers = WorkerPool(partial(PatchExtractor, self.files, bundle.preprocessing, truncated))
        self._captures, self._workers, order = captures, workers, captures.get_sampling_order()
        indices, self._remaining = order[:MAX_SAMPLE_SIZE], order[MAX_SAMPLE_SIZE:]
        sample = captures.map_images(indices, workers, PatchExtractor.extract_features, "Encoding")
        self.sample = dict(sorted(sample))

    def score_remaining(self, reference: HealthyReference) -> Iterator[tuple[int, ScoredFeatures]]:
        """Yield the index, features and scores of each readable photo outside `sample`."""
        search = OnnxSession(self.files[SEARCH_GRAPH_FILE], threads=1)

        def score_image(extractor: PatchExtractor, image: Image) -> ScoredFeatures:
            features = extractor.extract_features(image)
            return features, reference.score_features(features, search)

        return self._captures.map_images(self._remaining, self._workers, score_image, "Scoring")
