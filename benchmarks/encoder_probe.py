"""Whether a larger encoder, or SAM's leaf masks, would gain accuracy on unseen sources.

Usage: pip install transformers && python benchmarks/encoder_probe.py DATA CORPUS WORK

A linear probe is fitted to frozen features of 196 patches, on a sample of the training photos of
rice, tomato, potato and grape. It is scored on the validation photos of the never-trained sources
of those crops. The masks are model-labelled. WORK keeps the features, so the command resumes.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
import transformers
from common import format_table
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional
from unseen_sources import KNOWN_CROP_SOURCES, SourceBenchmark, corpus, limit_samples

import leafscope
from leafscope.cli.console import log_progress
from leafscope.core.files import write_atomically
from leafscope.core.types import Array, Sample
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.geometry import rescale_boxes, resize_pixels
from leafscope.knowledge.labels import get_crop
from leafscope.reporting.environment import format_percent

GRID_SIDE, MASK_INPUT_SIDE = 14, 256
TRAINING_PHOTOS, VALIDATION_PHOTOS = 12, 20  # of each label of each source
IMAGENET, SYMMETRIC = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), ((0.5,) * 3,) * 2
ENCODERS = {
    "facebook/dinov2-small": (transformers.Dinov2Model, IMAGENET),
    "facebook/dinov2-base": (transformers.Dinov2Model, IMAGENET),
    "google/siglip2-base-patch16-224": (transformers.SiglipVisionModel, SYMMETRIC),
}
MASK_MODEL = "facebook/sam2.1-hiera-tiny"

load_model = cache(leafscope.load)


def load_pixels(sample: Sample, side: int, statistics: Sequence[Sequence[float]]) -> torch.Tensor:
    """Return the photo as a normalised square (1, 3, side, side)."""
    pixels = resize_pixels(decode_image(sample.path, side**2).pixels, (side, side))
    return (
        torch.tensor((pixels / 255 - statistics[0]) / statistics[1]).float().permute(2, 0, 1)[None]
    )


@cache
def load_mask_model() -> torch.nn.Module:
    """Return SAM 2.1 for inputs of `MASK_INPUT_SIDE`; its own 1024 pixels take seconds a photo."""
    config = transformers.Sam2Config.from_pretrained(MASK_MODEL)
    config.prompt_encoder_config.image_size = MASK_INPUT_SIDE
    config.vision_config.backbone_feature_sizes = [[MASK_INPUT_SIDE // n] * 2 for n in (4, 8, 16)]
    return transformers.Sam2Model.from_pretrained(MASK_MODEL, config=config, use_kernels=False)


def predict_mask(sample: Sample) -> Array:
    """Return the fraction (patches,) of each patch inside any leaf that `field` detects."""
    result = load_model("field").diagnose(sample.path)
    size, boxes = (result.width, result.height), [leaf.box for leaf in result.leaves[:3]]
    boxes = rescale_boxes(np.array(boxes or [(0, 0, *size)]), size, (MASK_INPUT_SIDE,) * 2)
    pixels, prompts = (
        load_pixels(sample, MASK_INPUT_SIDE, IMAGENET),
        torch.tensor(boxes[None]).float(),
    )
    logits = load_mask_model()(pixels, input_boxes=prompts, multimask_output=False).pred_masks[0]
    return (
        functional.adaptive_avg_pool2d((logits > 0).any(dim=0).float(), GRID_SIDE).flatten().numpy()
    )


def create_encoder(name: str, masks: dict[Sample, Array]) -> Callable[[Sample], Array]:
    """Return a function for the global token, the patches' mean and the leaves' mean, (3, C)."""
    model_type, statistics = ENCODERS[name]
    model = model_type.from_pretrained(name, use_kernels=False)

    def encode_photo(sample: Sample) -> Array:
        output = model(load_pixels(sample, GRID_SIDE * model.config.patch_size, statistics))
        patches = output.last_hidden_state[0, -(GRID_SIDE**2) :].numpy()
        leaf_mean = np.average(patches, axis=0, weights=masks[sample] + 0.02)
        return np.stack([output.pooler_output[0].numpy(), patches.mean(axis=0), leaf_mean])

    return encode_photo


@torch.inference_mode()
def compute_cached(
    path: Path, function: Callable[[Sample], Array], samples: Sequence[Sample]
) -> Array:
    """Return `function` of all `samples`, from `path` if it exists."""
    if not path.exists():
        values = np.array([*map(function, log_progress(samples, len(samples), path.stem))])
        with write_atomically(path) as temporary_path:
            np.save(temporary_path, values)
    return np.load(path)


def score_probe(features: Array, labels: Array, sources: Array) -> list[str]:
    """Fit to the rows without a source; return the mean macro top-1, and that given the crop."""
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced"))
    probe.fit(features[sources == ""], labels[sources == ""])
    probabilities, scores = probe.predict_proba(features), []
    is_own_crop = np.array([[get_crop(a) == get_crop(b) for b in probe.classes_] for a in labels])
    for values in (probabilities, probabilities * is_own_crop):
        predicted, recalls = probe.classes_[values.argmax(axis=1)], []
        for rows in (sources == name for name in KNOWN_CROP_SOURCES):
            options = {"labels": np.unique(labels[rows]), "average": "macro"}
            recalls.append(recall_score(labels[rows], predicted[rows], **options))
        scores.append(format_percent(np.mean(recalls)))
    return scores


def main() -> None:
    """Print one row for each encoder and pooling."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "corpus", "work"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    benchmark = SourceBenchmark(
        options.data, options.corpus, options.work, "valid", VALIDATION_PHOTOS
    )
    valid = {s: name for name in KNOWN_CROP_SOURCES for s in benchmark.read_samples(name)}
    crops, train = {get_crop(sample.label) for sample in valid}, []
    for source in corpus.read_leaf_sources(options.data, options.corpus):
        photos = [
            s for s in source.train if len(set(s.labels)) == 1 and get_crop(s.labels[0]) in crops
        ]
        train += limit_samples(photos, TRAINING_PHOTOS)
    known_labels = {sample.labels[0] for sample in train}
    samples = train + [sample for sample in valid if sample.label in known_labels]
    labels = np.array([sample.labels[0] for sample in samples])
    sources = np.array([valid.get(sample, "") for sample in samples])
    (directory := options.work / f"probe-{len(samples)}").mkdir(parents=True, exist_ok=True)
    masks = compute_cached(directory / "masks.npy", predict_mask, samples)
    rows = []
    for name in ENCODERS:
        encode_photo = create_encoder(name, dict(zip(samples, masks, strict=True)))
        features = compute_cached(directory / f"{Path(name).name}.npy", encode_photo, samples)
        for title, parts in (
            ("token and mean", [0, 1]),
            ("mean", [1]),
            ("mean in SAM's mask", [2]),
        ):
            values = features[:, parts].reshape(len(samples), -1)
            rows.append([f"`{name}`, {title}", *score_probe(values, labels, sources)])
    print(f"{len(train)} training and {len(samples) - len(train)} validation photos\n")
    print(format_table(["Features", "Macro top-1", "Given the crop"], rows))


if __name__ == "__main__":
    main()
