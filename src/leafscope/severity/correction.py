"""The linear correction to the U-Net's logits that `severity fit` learns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize
from scipy.special import expit

from leafscope.core.types import MASK_LESION, Array
from leafscope.imaging.geometry import compute_instance_boxes
from leafscope.inference.session import OnnxSession
from leafscope.severity.instances import compute_edge_mask, label_instances
from leafscope.severity.regions import RegionReader, compute_cell_area, resample_map
from leafscope.severity.segmentation import COARSE_PIXELS

FOLD_COUNT = 5
RIDGE_PENALTIES = (1, 0.1, 0.01, 0.001)  # they shrink the correction towards the base model
# In IoU of leaf, lesion and edge. With few masks, smaller gains than these occur by chance.
MIN_IOU_GAINS = (0.003, 0.025, 0.025)
MAX_SAMPLED_LEAVES = 4  # per photo


class PixelSamples(NamedTuple):
    """Training pixels. `features` is (n, channels); the rest are (n, 3): leaf, lesion and edge."""

    features: Array
    logits: Array
    targets: Array
    weights: Array


def sample_pixels(
    reader: RegionReader, codes: Array, unet: OnnxSession, leaf_pixels: int, pixel_count: int
) -> PixelSamples:
    """Sample about `pixel_count` pixels from the views that measuring takes of a masked photo."""
    instances = label_instances(codes, np.full(codes.shape, -1, np.int8))
    areas = np.bincount(instances.ravel())[1:] * compute_cell_area(instances, reader.frame)
    boxes, rng = compute_instance_boxes(instances, reader.frame), np.random.default_rng(0)

    def sample_window(window: Array, view: Array, count: int) -> PixelSamples:
        view_codes = resample_map(codes, reader.frame, window, view.shape[1::-1])
        return _sample_view(view, view_codes, unet, count, rng)

    coarse_view = reader.read_view(reader.frame, COARSE_PIXELS)
    samples = [sample_window(reader.frame, coarse_view, pixel_count // 5)]
    samples[0].weights[:, 1] = 0  # Lesions are never measured in the coarse pass.
    indices = rng.permutation(len(boxes))[:MAX_SAMPLED_LEAVES]
    for index in indices:
        window = reader.pad_box(boxes[index])
        view = reader.read_view(window, leaf_pixels, areas[index])
        samples.append(sample_window(window, view, pixel_count * 4 // 5 // len(indices)))
    return _concatenate_samples(samples)


def _sample_view(
    view: Array, codes: Array, unet: OnnxSession, count: int, rng: np.random.Generator
) -> PixelSamples:
    logits, features = unet(pixels=view[None])
    leaf, (rows, columns) = codes > 0, logits.shape[1:]
    masks = np.stack([leaf, codes == MASK_LESION, compute_edge_mask(leaf)])
    masks = masks.reshape(3, rows, 2, columns, 2)
    logits, targets = logits.reshape(3, -1).T, masks.mean((2, 4), np.float32).reshape(3, -1).T
    # Importance sampling: errors and lesions are rare, so they are drawn more and weighted less.
    importance = 0.04 + abs(targets - expit(logits)).max(axis=1) + 0.3 * targets[:, 1]
    probabilities = (importance * count / importance.sum()).clip(max=1)
    kept = np.flatnonzero(rng.random(len(logits)) < probabilities)
    weights = np.outer(count / len(logits) / probabilities[kept], [1, 1, 1]).astype(np.float32)
    weights[:, 1] *= targets[kept, 0]
    features = features.reshape(len(features), -1).T
    return PixelSamples(features[kept], logits[kept], targets[kept], weights)


def _concatenate_samples(samples: Sequence[PixelSamples]) -> PixelSamples:
    return PixelSamples(*map(np.concatenate, zip(*samples, strict=True)))


def fit_cross_validated(photos: Sequence[PixelSamples]) -> tuple[Array, list[Array]]:
    """Return the correction fitted on all `photos`, and for each photo one that excludes its fold.

    Each output gets the strongest penalty whose held-out IoU is within `MIN_IOU_GAINS` of the best.
    """
    folds = [index % FOLD_COUNT for index in range(len(photos))]
    subsets = [
        [photo for i, photo in enumerate(photos) if folds[i] != k] for k in range(FOLD_COUNT)
    ]
    fitted = np.array([[fit_correction(s, ridge) for s in subsets] for ridge in RIDGE_PENALTIES])
    intersection, union = np.zeros((2, len(RIDGE_PENALTIES), 3))
    for fold, (features, logits, targets, weights) in zip(folds, photos, strict=True):
        slopes, biases = fitted[:, fold, :, :-1], fitted[:, fold, None, :, -1]
        predicted = logits + features @ slopes.mT + biases > 0
        intersection += (weights * predicted * targets).sum(axis=1)
        union += (weights * np.maximum(predicted, targets)).sum(axis=1)
    ious = intersection / (union + 1e-9)
    selected = (ious >= ious.max(axis=0) - MIN_IOU_GAINS).argmax(axis=0)
    held_out = [fitted[selected, fold, range(3)] for fold in folds]
    return fit_correction(photos, np.array(RIDGE_PENALTIES)[selected]), held_out


def fit_correction(photos: Sequence[PixelSamples], ridge_penalty: Array | float) -> Array:
    """Return weights (3, channels + 1), by logistic regression with the logits as an offset."""
    features, offsets, targets, weights = _concatenate_samples(photos)
    mean, deviation = features.mean(axis=0), features.std(axis=0) + 0.05
    inputs = np.pad((features - mean) / deviation, ((0, 0), (0, 1)), constant_values=1)
    weights = weights / weights.sum(axis=0)
    penalty = np.resize(ridge_penalty, inputs.shape[1] * 3)

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        logits = offsets + inputs @ parameters.reshape(-1, 3).astype(np.float32)
        losses = logits.clip(0) + np.log1p(np.exp(-abs(logits))) - targets * logits
        gradient = inputs.T @ (weights * (expit(logits) - targets))
        loss = (weights * losses).sum(dtype=float) + penalty / 2 @ parameters**2
        return float(loss), gradient.ravel() + penalty * parameters

    initial, options = np.zeros(len(penalty)), {"maxiter": 40}
    result = optimize.minimize(compute_loss, initial, jac=True, method="L-BFGS-B", options=options)
    solution = result.x.reshape(-1, 3).T
    slopes = solution[:, :-1] / deviation
    return np.column_stack([slopes, solution[:, -1] - slopes @ mean]).astype(np.float32)
