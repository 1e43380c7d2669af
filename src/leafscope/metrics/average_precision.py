"""COCO average precision, and plain precision, at IoU 0.5, for any resampling of the photos."""

import contextlib
import io
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from leafscope.core.types import Array

MAX_DETECTIONS = 100  # for each photo and label, as in COCO

ScoredBoxes = Sequence[tuple[int, Sequence[float], str, float]]
"""The photo index, xyxy, label and score of each box."""


class AveragePrecision:
    """Matches the boxes once, so that resampling is cheap. `labels` are those of `truth`."""

    def __init__(self, truth: ScoredBoxes, predicted: ScoredBoxes, photo_count: int) -> None:
        self.labels = sorted({label for _, _, label, _ in truth})
        self._photo_count = photo_count
        # Every box of a label that `truth` lacks is a false positive.
        extra_labels = sorted({label for _, _, label, _ in predicted} - {*self.labels})
        self._extra_counts = np.zeros((len(extra_labels), photo_count, 2), int)
        for photo, _, label, _ in predicted:
            if label in extra_labels:
                self._extra_counts[extra_labels.index(label), photo, 1] += 1
        with contextlib.redirect_stdout(io.StringIO()):
            self._coco = COCOeval(self._build_coco(truth), self._build_coco(predicted), "bbox")
            params = self._coco.params
            params.iouThrs, params.maxDets = np.array([0.5]), [MAX_DETECTIONS]
            params.areaRng, params.areaRngLbl = [[0, np.inf]], ["all"]
            self._coco.evaluate()
        self._matches = np.array(self._coco.evalImgs, object).reshape(len(self.labels), photo_count)

    def compute_per_label(self, indices: Array | None = None) -> Array:
        """Return each label's AP on the resample `indices` (n,), or NaN if it has no true box."""
        matches = self._matches if indices is None else self._matches[:, indices]
        self._coco.evalImgs = list(matches.flat)
        with contextlib.redirect_stdout(io.StringIO()):
            self._coco.accumulate()
        precision = self._coco.eval["precision"][0, :, :, 0, 0].mean(axis=0)
        return np.where(precision < 0, np.nan, precision)

    def compute_mean(self, indices: Array | None = None) -> float:
        """Return the mean AP on the resample `indices`, by default all photos."""
        values = self.compute_per_label(indices)
        return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan

    def compute_precision(self, indices: Array) -> float:
        """Return TP / (TP + FP), averaged over the predicted labels: Arsenovic et al.'s "AP"."""
        matched, total = self._counts[:, indices].sum(axis=1).T
        return float(np.mean(matched[total > 0] / total[total > 0])) if total.any() else 0.0

    @cached_property
    def _counts(self) -> Array:
        """The counts of matched and of all predicted boxes, by label and photo."""
        matched = [match["dtMatches"][0] if match else () for match in self._matches.flat]
        counts = [(np.count_nonzero(boxes), len(boxes)) for boxes in matched]
        known_counts = np.array(counts).reshape(*self._matches.shape, 2)
        return np.concatenate([known_counts, self._extra_counts])

    def _build_coco(self, boxes: ScoredBoxes) -> Any:
        label_ids = {label: index for index, label in enumerate(self.labels)}
        coco = COCO()
        coco.dataset = {
            "images": [{"id": index} for index in range(self._photo_count)],
            "categories": [{"id": index} for index in label_ids.values()],
            "annotations": [
                {
                    "id": index,
                    "image_id": photo,
                    "category_id": label_ids[label],
                    "bbox": [x0, y0, x1 - x0, y1 - y0],
                    "area": (x1 - x0) * (y1 - y0),
                    "score": score,
                    "iscrowd": 0,
                }
                for index, (photo, (x0, y0, x1, y1), label, score) in enumerate(boxes, start=1)
                if label in label_ids
            ],
        }
        coco.createIndex()
        return coco
