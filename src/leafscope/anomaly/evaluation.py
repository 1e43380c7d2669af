"""Evaluates an anomaly model on labelled photos: AUROC, recall and false alarms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_curve

from leafscope.anomaly.model import AnomalyModel
from leafscope.anomaly.results import Anomaly
from leafscope.core.errors import DatasetError
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Array, Sample
from leafscope.datasets import read_dataset
from leafscope.imaging.camera import Camera
from leafscope.knowledge.labels import NO_LEAF, LabelMatcher, is_healthy
from leafscope.metrics.evaluation import Evaluation
from leafscope.metrics.intervals import Estimate, estimate_fraction, estimate_metric
from leafscope.metrics.ranking import compute_auroc


@dataclass(frozen=True)
class ScoredSample:
    """A labelled photo and its result. The photo `is_diseased` if any of its leaves is."""

    sample: Sample
    is_diseased: bool
    result: Anomaly


def evaluate_dataset(
    model: AnomalyModel,
    dataset: str | Path,
    *,
    split: str | None,
    healthy: str | None,
    camera: Camera | None,
    progress: ProgressCallback,
) -> Evaluation:
    """Evaluate on `split`, by default `test`; `healthy` overrides the healthy class's name."""
    data = read_dataset(dataset, LabelMatcher([NO_LEAF]))
    split = split or ("all" if "all" in data.splits else "test")
    photos, notes = _score_samples(model, data.split(split), healthy, camera, progress)
    summary = _compute_metrics(model, photos)
    return Evaluation(model.spec.name, data.name, split, summary, (*data.notes, *notes), photos)


def _score_samples(
    model: AnomalyModel,
    samples: Sequence[Sample],
    healthy: str | None,
    camera: Camera | None,
    progress: ProgressCallback,
) -> tuple[list[ScoredSample], list[str]]:
    """Return the scored photos, and notes on those that were skipped or showed no leaf."""
    samples = [sample for sample in samples if set(sample.labels) - {NO_LEAF}]
    paths = set(model.spec.reader.override_camera(camera).camera.expand(s.path for s in samples))
    samples = [sample for sample in samples if sample.path in paths]
    stream = model.stream([sample.path for sample in samples], camera=camera)
    photos, notes = [], []
    for sample, result in zip(samples, progress(stream, len(samples), "Evaluating"), strict=True):
        if result.error:
            notes.append(f"Skipped {result.source}: {result.error}")
        else:
            photos.append(ScoredSample(sample, _is_diseased(sample, healthy), result))
    if len({photo.is_diseased for photo in photos}) < 2:
        classes = ", ".join(sorted({label for photo in photos for label in photo.sample.labels}))
        raise DatasetError(
            f"healthy and diseased photos are both needed; found {classes or 'none'}. "
            f"Name the healthy class with --healthy. {' '.join(notes[:3])}".strip()
        )
    if count := sum(photo.result.status == "no_leaf" for photo in photos):
        notes.append(f"No leaf was found in {count} photos; their whole frames were scored.")
    return photos, notes


def _is_diseased(sample: Sample, healthy_class: str | None) -> bool:
    if healthy_class:
        return any(label.casefold() != healthy_class.casefold() for label in sample.labels)
    return not all(map(is_healthy, sample.labels))


def _compute_metrics(model: AnomalyModel, photos: Sequence[ScoredSample]) -> dict[str, Any]:
    """Return the JSON summary: overall, per-class and per-grade metrics, and the ROC curves."""
    healthy = [photo for photo in photos if not photo.is_diseased]
    diseased = [photo for photo in photos if photo.is_diseased]

    def compare_with_healthy(group: list[ScoredSample]) -> dict[str, Any]:
        auroc = _estimate_auroc(*_get_targets_and_scores(healthy + group, None))
        return {"auroc": auroc, "recall": _estimate_flagged_fraction(group)}

    def summarise_groups(key: str, get_group: Callable[[Sample], str | None]) -> list[Any]:
        names = sorted({name for photo in diseased if (name := get_group(photo.sample))})
        groups = {name: [p for p in diseased if get_group(p.sample) == name] for name in names}
        return [{key: name} | compare_with_healthy(group) for name, group in groups.items()]

    # An autoencoder's score is one of its two components; for `patches` it is their maximum.
    keys = list(photos[0].result.scores)
    curves = keys if model.spec.autoencoder else [None, *(keys if len(keys) > 1 else ())]
    false_alarms = _estimate_flagged_fraction(healthy)
    return {
        "task": "anomaly",
        "method": model.spec.method,
        "photos": len(photos),
        "threshold": model.spec.threshold,
        "false_alarm": model.spec.false_alarm,
        "metrics": compare_with_healthy(diseased) | {"false_alarms": false_alarms},
        "classes": summarise_groups("label", lambda sample: ", ".join(sorted(set(sample.labels)))),
        "grades": summarise_groups("grade", lambda sample: sample.grade),
        "roc": [_compute_roc_curve(photos, key) for key in curves],
    }


def _estimate_flagged_fraction(photos: list[ScoredSample]) -> Estimate | None:
    return estimate_fraction([bool(photo.result.anomalous) for photo in photos])


def _get_targets_and_scores(photos: Sequence[ScoredSample], key: str | None) -> tuple[Array, Array]:
    """Return `is_diseased`, and the score component `key` or else the overall score."""
    scores = [photo.result.scores[key] if key else photo.result.score for photo in photos]
    return np.array([photo.is_diseased for photo in photos]), np.array(scores)


def _estimate_auroc(targets: Array, scores: Array) -> Estimate | None:
    return estimate_metric(lambda rows: compute_auroc(targets[rows], scores[rows]), len(targets))


def _compute_roc_curve(photos: Sequence[ScoredSample], key: str | None) -> dict[str, Any]:
    targets, scores = _get_targets_and_scores(photos, key)
    points = np.column_stack(roc_curve(targets, scores)[:2]).round(4).tolist()
    return {"score": key or "score", "auroc": _estimate_auroc(targets, scores), "points": points}
