"""Evaluation of a severity model against reference masks."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from leafscope.core.errors import DatasetError, ImageError
from leafscope.core.progress import ProgressCallback
from leafscope.datasets import masks
from leafscope.imaging.camera import Camera
from leafscope.metrics.agreement import MaskOverlap, compute_concordance, compute_pooled_iou
from leafscope.metrics.evaluation import Evaluation
from leafscope.metrics.intervals import estimate_fraction, estimate_metric
from leafscope.severity.model import SeverityModel
from leafscope.severity.results import Severity

MIN_CONCORDANCE_PHOTOS = 3


class MaskComparison(NamedTuple):
    """A photo's result, and the overlap of its mask with the reference mask."""

    result: Severity
    overlap: MaskOverlap


def evaluate_dataset(
    model: SeverityModel,
    dataset: str | Path,
    *,
    split: str | None,
    camera: Camera | None,
    progress: ProgressCallback,
) -> Evaluation:
    """Compare `model` with the masks of `split`: by default `test`, or all of an unsplit data set.

    The evaluation's `outcomes` are `MaskComparison` objects.
    """
    pairs = masks.read_mask_pairs(Path(dataset), split, default_split="test")
    outcomes, notes = compare_with_masks(model, pairs, camera, progress)
    names = model.spec.name, pairs.name, pairs.split
    return Evaluation(*names, compute_severity_metrics(outcomes), (*pairs.notes, *notes), outcomes)


def compare_with_masks(
    model: SeverityModel, pairs: masks.MaskPairs, camera: Camera | None, progress: ProgressCallback
) -> tuple[list[MaskComparison], list[str]]:
    """Return the comparisons of the readable photos, and a note for each of the others."""
    mask_paths = {str(photo): mask for photo, mask in pairs.masks.items()}
    outcomes, notes, border_counts = [], [], np.zeros(3)
    for result in progress(model.stream(mask_paths, camera=camera), len(mask_paths), "Measuring"):
        try:
            if not (result.width and result.height):
                raise ImageError(result.error)
            reference = masks.read_mask(mask_paths[result.source], (result.width, result.height))
            predicted = np.asarray(result.mask(reference.shape[::-1]))
            outcomes.append(MaskComparison(result, MaskOverlap.from_masks(reference, predicted)))
            border_counts += masks.count_border_codes(reference)
        except ImageError as error:
            notes.append(f"Skipped {result.source}: {error}.")
    if not outcomes:
        raise DatasetError(f"no photo of {pairs.name} could be compared. {' '.join(notes[:3])}")
    masks.check_border_codes(border_counts)
    return outcomes, notes


def compute_severity_metrics(outcomes: list[MaskComparison]) -> dict[str, Any]:
    """Return the summary. Withheld leaves count too, so withholding cannot improve a metric."""
    results, overlaps = zip(*outcomes, strict=True)
    pairs = np.array([overlap.severities for overlap in overlaps])
    leaf = np.array([overlap.leaf for overlap in overlaps])
    lesion = np.array([overlap.lesion for overlap in overlaps])
    errors, count = abs(pairs[:, 1] - pairs[:, 0]), len(outcomes)
    ious = np.array([compute_pooled_iou([fractions]) for fractions in lesion if fractions[0]])
    pair_count = count if count >= MIN_CONCORDANCE_PHOTOS and np.ptp(pairs[:, 0]) > 0 else 0
    metrics = {
        "concordance": estimate_metric(lambda rows: compute_concordance(pairs[rows]), pair_count),
        "severity_error": estimate_metric(lambda rows: float(errors[rows].mean()), count),
        "lesion_iou": estimate_metric(lambda rows: compute_pooled_iou(lesion[rows]), count),
        "lesion_iou_each": estimate_metric(lambda rows: float(ious[rows].mean()), len(ious)),
        "leaf_iou": estimate_metric(lambda rows: compute_pooled_iou(leaf[rows]), count),
        "answered": estimate_fraction([result.severity_percent is not None for result in results]),
    }
    rows = zip(results, (100 * pairs).round(3).tolist(), strict=True)
    severities = [{"source": r.source, "traced": pair[0], "found": pair[1]} for r, pair in rows]
    metrics = {name: estimate for name, estimate in metrics.items() if estimate}
    return {"photos": count, "metrics": metrics, "severities": severities}
