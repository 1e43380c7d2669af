"""Embeds photos by some or all of Clu-AE's 64 latent feature maps."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import PIL.Image
from scipy.special import expit

from leafscope.anomaly.autoencoder_detector import AutoencoderOptions, prepare_input
from leafscope.anomaly.feature_set import PatchFeatureSet
from leafscope.anomaly.patch_features import PatchFeatures
from leafscope.anomaly.training.autoencoder import AutoencoderTask
from leafscope.anomaly.training.fitting import prepare_training, split_indices, train_autoencoder
from leafscope.clustering.results import ClusterInput
from leafscope.clustering.training.clu_ae import ARCHITECTURE
from leafscope.core.errors import UsageError
from leafscope.core.types import Array
from leafscope.imaging.bands.bit_depth import quantise_to_uint8
from leafscope.imaging.drawing.contact_sheet import SheetTile, draw_contact_sheet, read_thumbnail
from leafscope.imaging.geometry import resize_by_area
from leafscope.inference.bundle import EncoderBundle
from leafscope.inference.capture_set import CaptureSet
from leafscope.inference.session import OnnxSession, count_usable_cores

FEATURE_COUNT = ARCHITECTURE.filters[3]
MAX_VALUES = 250_000_000  # 1 GB of float32

Selection = str | Sequence[int]
"""`auto`, `all`, or feature numbers from 1 to `FEATURE_COUNT`."""


def embed_latent_features(
    captures: CaptureSet, bundle: EncoderBundle, features: Selection, options: AutoencoderOptions
) -> ClusterInput:
    """Train Clu-AE and embed every photo. `auto` selects the feature that best matches lesions."""
    selected, latent_side = _parse_features(features), options.side // 8
    if len(captures.photos) * max(len(selected), 1) * latent_side**2 > MAX_VALUES:
        raise UsageError("the embeddings would exceed 1 GB; use fewer features or a smaller --side")
    with prepare_training(captures, "clu-ae", options) as (images, checkpoint_path):
        training, validation, _ = split_indices(len(images), 0.05, 0.05, options.seed)
        task = AutoencoderTask(ARCHITECTURE, images, training, validation, options)
        graph, _ = train_autoencoder(task, checkpoint_path, captures.progress)
        session = OnnxSession(graph, count_usable_cores())

        def encode_pixels(pixels: Array) -> Array:
            """Return the latent features (latent_side, latent_side, FEATURE_COUNT)."""
            return np.asarray(session(pixels=pixels[None])[1][0].transpose(1, 2, 0))

        correlations, lesion_fractions = np.zeros(FEATURE_COUNT), {}
        for index, patch_features in PatchFeatureSet(captures, bundle).sample.items():
            image = captures.reader(captures.photos[index])
            prepared = prepare_input(image, options.side, with_ratio=True)
            lesions = _compute_lesion_map(patch_features, prepared.window, latent_side)
            lesion_fractions[index] = lesions.mean()
            correlations += _correlate_with_lesions(encode_pixels(prepared.pixels), lesions)
        selected = selected or [int(correlations.argmax())]
        embeddings = np.stack([encode_pixels(pixels)[..., selected].ravel() for pixels in images])
        example_index = max(lesion_fractions, key=lesion_fractions.__getitem__)
        example = encode_pixels(images[images.photo_indices.index(example_index)])
    draw_sheet = partial(_draw_feature_sheet, captures, example_index, example, selected)
    numbers = tuple(feature + 1 for feature in selected)
    return ClusterInput(images.photo_indices, embeddings, embeddings.mean(1), numbers, draw_sheet)


def _parse_features(features: Selection) -> list[int]:
    """Return zero-based feature indices; none for `auto`."""
    if features in ("auto", "all"):
        return list(range(FEATURE_COUNT)) if features == "all" else []
    parts = features.split(",") if isinstance(features, str) else map(str, features)
    numbers = [int(part) if part.strip().isdecimal() else 0 for part in parts]
    if not numbers or not all(1 <= number <= FEATURE_COUNT for number in numbers):
        raise UsageError(f"features must be auto, all, or from 1 to {FEATURE_COUNT}: {features!r}")
    return sorted({number - 1 for number in numbers})


def _compute_lesion_map(features: PatchFeatures, window: Sequence[float], side: int) -> Array:
    """Return the tissue head's symptom map (side, side), which replaces the paper's inspection."""
    grid = np.zeros(next(iter(features.components.values())).mask.shape, np.float32)
    for view in features.components.values():
        if view.symptom_logits is not None:
            grid[view.mask] = np.maximum(grid[view.mask], expit(view.symptom_logits - 1))
    x0, y0, x1, y1 = np.multiply(window, 8 * side).astype(int)
    upsampled = resize_by_area(grid, (8 * side, 8 * side))
    return resize_by_area(upsampled[y0 : y1 + 1, x0 : x1 + 1], (side, side))


def _correlate_with_lesions(latent: Array, lesions: Array) -> Array:
    """Return each feature's correlation with `lesions`, times the lesions' standard deviation."""
    values = latent.reshape(-1, FEATURE_COUNT)
    standardised = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)
    return np.asarray((standardised * lesions.reshape(-1, 1)).mean(axis=0))


def _draw_feature_sheet(
    captures: CaptureSet, photo_index: int, latent: Array, selected: list[int]
) -> PIL.Image.Image:
    tiles = []
    for feature, plane in enumerate(np.moveaxis(latent, 2, 0)):
        pixels = quantise_to_uint8(plane / max(plane.max(), 1e-6))
        suffix, status = ("  chosen", "uncertain") if feature in selected else ("", "")
        tiles.append(SheetTile(pixels, f"{feature + 1}{suffix}", status=status))
    photo = SheetTile(read_thumbnail(captures.reader.camera, captures.photos[photo_index]), "Photo")
    subtitle = f"Of {captures.get_short_name(photo_index)}; each is scaled to its maximum."
    title = f"Clu-AE's {FEATURE_COUNT} features"
    return draw_contact_sheet([*tiles, photo], title, subtitle, column_count=11, tile_width=130)
