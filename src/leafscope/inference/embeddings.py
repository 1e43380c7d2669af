"""Leaf embeddings for few-shot learning, pooled from the patch features inside a box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leafscope.core.types import Array
from leafscope.inference.arrays import AnyArray, get_namespace, multiply_matrices, to_float
from leafscope.inference.encoder import FeatureMap
from leafscope.inference.tissue import TissueMap

EMBEDDING_VERSION = 1  # part of the cache key; increment it when the embeddings change
SYMPTOM_CELL_COUNT = 4  # the cells with the highest symptom logits are averaged
BACKGROUND_WEIGHT = 0.02  # added to each cell's leaf probability
MIN_CORE_WEIGHT = 0.2  # fraction of a leaf's largest cell weight; symptoms count only from here
SPECTRUM_WEIGHT = 6.0  # 10% more light in one of four bands then weighs as much as a lesion
_MASKED_LOGIT = -1e9


@dataclass(frozen=True, eq=False)
class LeafEmbeddings:
    """The embeddings of n leaves.

    Attributes:
        values: (n, channels). Each encoder view contributes its leaf-weighted mean and its
            symptom-weighted mean; the same two means of any spectrum follow.
        symptom: The mean symptom logit (n,) of each leaf's most symptomatic cells.
    """

    values: Array
    symptom: Array

    def __getitem__(self, rows: Array | Sequence[int]) -> "LeafEmbeddings":
        """Select leaves by index."""
        return LeafEmbeddings(self.values[rows], self.symptom[rows])

    @classmethod
    def from_parts(cls, parts: Sequence["LeafEmbeddings"]) -> "LeafEmbeddings":
        """Join the leaves of `parts` in order."""
        values, symptom = zip(*((part.values, part.symptom) for part in parts), strict=True)
        return cls(np.concatenate(values), np.concatenate(symptom))


def compute_embeddings(
    xyxy: AnyArray, views: Sequence[FeatureMap], tissues: Sequence[TissueMap], spectra: Array | None
) -> LeafEmbeddings:
    """Embed the leaves in `xyxy` (n, 4), in grid cells. NumPy executes it and ndonnx traces it.

    Args:
        xyxy: The leaf boxes.
        views: The features of each encoder view of one image.
        tissues: The tissue map of each view.
        spectra: Band values (cells, bands) from 0 to 1 of a multispectral image; NumPy only.
    """
    xp, (columns, rows) = get_namespace(xyxy), views[0].grid
    cell_indices = xp.arange(rows * columns)
    row_weights = _compute_axis_weights(cell_indices // columns, xyxy[:, 1:2], xyxy[:, 3:4])
    column_weights = _compute_axis_weights(cell_indices % columns, xyxy[:, 0:1], xyxy[:, 2:3])
    leaf_probability = xp.reshape(tissues[0].leaf, (-1,))
    leaf_weights = (row_weights * column_weights + 1e-9) * (leaf_probability + BACKGROUND_WEIGHT)
    symptoms = [xp.reshape(tissue.symptom, (-1,)) for tissue in tissues]
    parts = []
    for view, symptom in zip(views, symptoms, strict=True):
        # A few small lesions determine the label, and the leaf-weighted mean would dilute them.
        symptom_weights = leaf_weights * xp.exp(symptom - symptom.max())
        cells = view.cells[:, view.block_channels :]  # the first block did not improve accuracy
        parts += [_pool_cells(weights, cells) for weights in (leaf_weights, symptom_weights)]
    if spectra is not None:
        logs = np.log(spectra + 0.02 * spectra.mean() + 1e-6)
        # Keep mostly the ratios between bands, because brightness depends on the illumination.
        logs = (logs - 0.7 * logs.mean(axis=1, keepdims=True)) / logs.shape[1] ** 0.5
        for weights in (leaf_weights**2, symptom_weights):
            parts.append(SPECTRUM_WEIGHT * _pool_cells(weights, logs))
    is_core = leaf_weights >= MIN_CORE_WEIGHT * leaf_weights.max(axis=1, keepdims=True)
    core_logits = xp.where(is_core, xp.stack(symptoms).max(axis=0), _MASKED_LOGIT)
    top_logits = xp.sort(core_logits, axis=1)[:, -SYMPTOM_CELL_COUNT:]
    is_counted = (top_logits > _MASKED_LOGIT).astype(xp.float32)
    mean_logit = (top_logits * is_counted).sum(axis=1) / is_counted.sum(axis=1)
    return LeafEmbeddings(xp.concat(parts, axis=1).astype(xp.float32), mean_logit)


def _compute_axis_weights(positions: AnyArray, box_start: AnyArray, box_end: AnyArray) -> AnyArray:
    """Return Gaussian pooling weights (n, cells) for cell positions and box edges (n, 1)."""
    xp, centres = get_namespace(positions), to_float(positions) + 0.5
    overlap = xp.minimum(centres + 0.5, box_end) - xp.maximum(centres - 0.5, box_start)
    normalised_offset = (2 * centres - box_start - box_end) / xp.maximum(box_end - box_start, 1.0)
    return xp.maximum(overlap, 0.0) * xp.exp(-0.5 * normalised_offset**2)


def _pool_cells(weights: AnyArray, cells: AnyArray) -> AnyArray:
    """Return the means (n, channels) of `cells` under `weights` (n, cells)."""
    fractions = weights / weights.sum(axis=1, keepdims=True)
    return multiply_matrices(fractions.astype(get_namespace(weights).float32), cells)
