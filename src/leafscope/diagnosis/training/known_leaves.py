"""The bundle's sample of leaf embeddings, against which few-shot heads are fitted."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from leafscope.core.types import Array, Sample
from leafscope.diagnosis.manifest import ModelSpec
from leafscope.diagnosis.predictors.heads import HeadsPredictor
from leafscope.diagnosis.training.leaf_features import select_largest_boxes
from leafscope.imaging.decoder import decode_image
from leafscope.inference.bundle import EncoderBundle
from leafscope.inference.workers import map_in_threads

MAX_LEVEL = 63


def write_known_leaves(samples: Sequence[Sample], bundle: EncoderBundle, path: Path) -> None:
    """Write the quantised embedding and the label of each sample's main leaf, as NPZ."""
    predictor = HeadsPredictor(ModelSpec.from_bundle(bundle), bundle.files, 1)

    def embed_main_leaf(sample: Sample) -> Array:
        analysis = predictor.analyse_image(decode_image(sample.path, predictor.min_pixels))
        if sample.boxes:
            return analysis.embed_boxes(select_largest_boxes(sample.boxes, 1).xyxy).values
        return analysis.embed_boxes(analysis.detect_main_leaf()).values

    embeddings = np.vstack(list(map_in_threads(embed_main_leaf, samples)))
    mean, labels = embeddings.mean(axis=0), [sample.labels[0] for sample in samples]
    step = abs(embeddings - mean).max(axis=0) / MAX_LEVEL
    codes = ((embeddings - mean) / step).round().astype(np.int8)
    np.savez_compressed(path, codes=codes, mean=mean, step=step, labels=labels)
