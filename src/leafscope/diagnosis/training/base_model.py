"""The networks and settings from which a training run starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from leafscope.core.errors import UsageError
from leafscope.core.types import Sample
from leafscope.diagnosis.manifest import DINOV2_DESCRIPTION, ModelSpec
from leafscope.inference.encoder import OnnxEncoder, Preprocessing
from leafscope.inference.leaf_decisions import Thresholds
from leafscope.inference.model_directory import (
    CLASSIFIER_FILE,
    ENCODER_FILE,
    TISSUE_HEAD_FILE,
    locate_model,
    read_model_directory,
)
from leafscope.training.augmentation import load_view
from leafscope.training.encoders import dinov2
from leafscope.training.feature_cache import FeatureCache
from leafscope.training.onnx_export import load_weights, read_weights
from leafscope.training.tissue_head import TissueHead

MAX_CALIBRATION_PHOTOS = 16


@dataclass(frozen=True)
class BaseNetworks:
    """Existing ONNX graphs by stored file name, and the manifest values that a new model inherits.

    `files` are all those of a base model, some of them, or none. `labelled_sources` names the
    sources whose labels trained the encoder, if `encoder_saw_labels` and they are known.
    `max_confidence` limits the threshold that applies if none is accurate on left-out sources.
    """

    files: Mapping[str, bytes]
    name: str | None = None
    preprocessing: Preprocessing = Preprocessing(patch=dinov2.PATCH_SIZE)
    thresholds: Thresholds = Thresholds()
    licence: str = "not stated"
    encoder: str = DINOV2_DESCRIPTION
    encoder_saw_labels: bool = False
    labelled_sources: frozenset[str] = frozenset()
    max_confidence: float = 1.0

    @classmethod
    def from_model(cls, base: "str | Path | BaseNetworks | None") -> "BaseNetworks":
        """Read a shipped model or a model directory. None gives no networks."""
        if base is None or isinstance(base, BaseNetworks):
            return base or cls({})
        spec, files = read_model_directory(locate_model(base), ModelSpec)
        if spec.baseline:
            raise UsageError(f"{base} is a {spec.baseline.method} model, and cannot be a base")
        if spec.taught:
            raise UsageError(f"{base} was taught, and has no networks of its own to start from")
        inherited = spec.preprocessing, spec.thresholds, spec.licence, spec.encoder
        return cls(files, spec.name, *inherited, spec.encoder_saw_labels)

    def add_new_encoder(self, samples: Sequence[Sample], weights_path: str | Path | None) -> Self:
        """Return a copy with a DINOv2 encoder whose quantisation is calibrated on `samples`."""
        subset = samples[:: len(samples) // MAX_CALIBRATION_PHOTOS + 1]
        images = [self.preprocessing(load_view(sample).pixels) for sample in subset]
        return replace(self, files={ENCODER_FILE: dinov2.build_encoder(images, weights_path)})

    def load_tissue_head(self) -> TissueHead | None:
        """Return the tissue head that `files` hold separately or inside the classifier, if any."""
        for name, prefix in ((TISSUE_HEAD_FILE, ""), (CLASSIFIER_FILE, "tissue_head.")):
            graph = self.files.get(name, b"")
            if (mean := read_weights(graph).get(f"{prefix}mean")) is not None:
                load_weights(head := TissueHead(mean.expand(2, -1)), graph, prefix)
                return head.eval().requires_grad_(False)
        return None

    def open_feature_cache(self, directory: Path) -> FeatureCache:
        """Return the cache of this encoder's features."""
        return FeatureCache(directory, OnnxEncoder(self.files[ENCODER_FILE], self.preprocessing, 1))
