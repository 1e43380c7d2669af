"""Leafscope's own encoder and classifier head as one of a study's classifiers.

Only the classifier head is trained. Top-1 on true boxes depends on no other head, so the result
contains nothing that the shipped model learnt from field photos.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from leafscope.core.progress import ProgressCallback
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.training.classifier_training import export_classifier, train_classifier
from leafscope.diagnosis.training.folds import Fold
from leafscope.diagnosis.training.leaf_features import collect_leaf_features
from leafscope.inference.bundle import load_encoder_bundle
from leafscope.inference.model_directory import CLASSIFIER_FILE
from leafscope.training.examples import AUXILIARY_VIEW_COUNT, EncodedExample, encode_examples
from leafscope.training.feature_cache import CachedEncoder
from leafscope.training.single_leaf import SINGLE_LEAF_CELLS, create_single_leaf_view
from leafscope.training.sources import DataSource, collect_labels, hash_samples

REVISION = 3  # increase it when this training changes, to invalidate study records
FIELD_VIEW_COUNTS = {"paper": 6, "small": 2}
FOLIAGE_VIEW_COUNT = 2


class HeadClassifierTrainer:
    """Trains classifier heads. It keeps encoded examples, because runs share most photos."""

    def __init__(self, cache: Path, progress: ProgressCallback) -> None:
        self.bundle, self._cache, self._progress = load_encoder_bundle(), cache, progress
        self._examples: dict[tuple[str, int], list[EncodedExample]] = {}

    @cached_property
    def _encoder(self) -> CachedEncoder:
        return CachedEncoder(self._cache, self.bundle.create_encoder(threads=1))

    def fit_model(
        self, sources: Sequence[DataSource], field_view_count: int, foliage: bool, seed: int
    ) -> Model:
        """Return the bundle's model with a new head. `foliage` adds views of lab leaves."""
        lab_view_count = AUXILIARY_VIEW_COUNT + foliage * FOLIAGE_VIEW_COUNT
        view_counts = {"field": field_view_count, "lab": lab_view_count}
        field: list[EncodedExample] = []
        others: list[EncodedExample] = []
        for source in sources:
            examples = self._encode_source(source, view_counts.get(source.setting, 1))
            (field if source.setting == "field" else others).extend(examples)
        labels = collect_labels(sources)
        leaves = collect_leaf_features(field, others, labels, self._cache, seed, self._progress)
        classifier = train_classifier(leaves, Fold(), self.bundle.files[CLASSIFIER_FILE], seed)
        example = next(example for example in (*field, *others) if example.boxes)
        files = self.bundle.files | {CLASSIFIER_FILE: export_classifier(classifier, example)}
        update = {"labels": labels, "preprocessing": self.bundle.preprocessing}
        spec = ModelSpec.from_bundle(self.bundle).model_copy(update=update)
        return Model(spec, files, encoder=self._encoder)

    def _encode_source(self, source: DataSource, view_count: int) -> list[EncodedExample]:
        if (key := (hash_samples(source.train), view_count)) not in self._examples:
            title, cache = f"Encoding {source.name}", self._encoder.cache
            encode = partial(encode_examples, seed=0, title=title, progress=self._progress)
            boxed = [sample for sample in source.train if sample.boxes]
            single = [sample for sample in source.train if not sample.boxes]
            coarse = self.bundle.preprocessing.model_copy(update={"cells": SINGLE_LEAF_CELLS})
            self._examples[key] = [
                *encode(boxed, view_count, cache, self.bundle.preprocessing),
                *encode(single, view_count, cache, coarse, view_factory=create_single_leaf_view),
            ]
        return self._examples[key]
