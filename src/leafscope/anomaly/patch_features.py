"""Extracts the features of each leaf cell from an image with any bands."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from leafscope.anomaly.leaf_mask import compute_leaf_masks
from leafscope.core.types import RGB, Array, Image
from leafscope.imaging.bands.composites import create_encoder_views
from leafscope.imaging.geometry import resize_by_area
from leafscope.inference.encoder import SHALLOW_BLOCK_COUNT, OnnxEncoder, Preprocessing
from leafscope.inference.heads import HeadNetworks
from leafscope.inference.model_directory import ENCODER_FILE

SPECTRUM, WHOLE_LEAF = "spectrum", "whole_leaf"  # the spectral score components
MIN_LEAF_CELLS = 6


@dataclass(frozen=True, eq=False)
class ComponentFeatures:
    """The input of one score component: an encoder view, or spectra.

    Attributes:
        mask: Selects n cells of the grid (rows, columns).
        values: (n, channels), or (1, channels) for the leaf as a whole. For an encoder view this is
            the first block, which describes texture.
        symptom_logits: The tissue head's crop-independent disease logits (n,); None for spectra.
        deep_values: An encoder view's blocks after the shallow ones; (n, 0) if it is truncated.
    """

    mask: Array
    values: Array
    symptom_logits: Array | None = None
    deep_values: Array | None = None


@dataclass(frozen=True, eq=False)
class PatchFeatures:
    """One image's features by score component. Unless `leaf_found`, they cover the whole frame."""

    components: dict[str, ComponentFeatures]
    leaf_found: bool


class PatchExtractor:
    """Runs the encoder and the tissue head in `files`; `truncated` describes that encoder."""

    def __init__(
        self, files: Mapping[str, bytes], preprocess: Preprocessing, truncated: bool, threads: int
    ) -> None:
        self._encoder = OnnxEncoder(files[ENCODER_FILE], preprocess, threads, truncated)
        self._heads = HeadNetworks(files, threads=1)

    def extract_features(self, image: Image) -> PatchFeatures:
        """Return a component per encoder view and, unless `image` is RGB, two spectral ones."""
        encoder, views = self._encoder, create_encoder_views(image)
        feature_maps = [encoder.encode_image(encoder.preprocessing(v)) for v in views.values()]
        tissues = list(map(self._heads.predict_tissue, feature_maps))
        mask, interior = compute_leaf_masks(image, tissues[0].leaf)
        leaf_found = bool(mask.sum() >= MIN_LEAF_CELLS)
        mask, components = mask if leaf_found else np.ones_like(mask), {}
        for name, features, tissue in zip(views, feature_maps, tissues, strict=True):
            texture = features.patches[mask, : features.block_channels]
            deep = features.patches[mask, SHALLOW_BLOCK_COUNT * features.block_channels :]
            components[name] = ComponentFeatures(mask, texture, tissue.symptom[mask], deep)
        if image.bands != RGB:
            components |= _extract_spectra(image, mask, interior)
        return PatchFeatures(components, leaf_found)


def _extract_spectra(image: Image, mask: Array, interior: Array) -> dict[str, ComponentFeatures]:
    """Return log spectra, in which illumination is an offset: per cell, and for the whole leaf."""
    grid = mask.shape[::-1]
    # Band alignment leaves margins with no data.
    interior = interior & (resize_by_area(np.asarray(~image.pixels.any(axis=2)), grid) == 0)
    mask = interior if interior.sum() >= MIN_LEAF_CELLS else mask
    values = resize_by_area(image.pixels, grid)[mask].clip(0) / np.float32(image.full_scale)
    logs = np.log(values + 0.02 * values.mean() + 1e-6)
    median = np.median(logs, axis=0)
    # Keep mostly the ratios between bands: brightness depends on illumination and leaf angle.
    whole_leaf = ComponentFeatures(mask, median[None] - np.float32(0.7) * median.mean())
    return {SPECTRUM: ComponentFeatures(mask, logs - median), WHOLE_LEAF: whole_leaf}
