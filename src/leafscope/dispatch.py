"""`train` and `evaluate`, which select an implementation by method or by manifest task."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leafscope import anomaly, severity
from leafscope.anomaly import evaluation as anomaly_evaluation
from leafscope.baselines.methods import DEFAULT_METHOD
from leafscope.core.errors import UsageError
from leafscope.core.extras import require_training_extra
from leafscope.core.progress import ProgressCallback, ignore_progress
from leafscope.diagnosis.api import load
from leafscope.diagnosis.evaluation.api import evaluate_diagnosis_model
from leafscope.diagnosis.manifest import DEFAULT_MODEL
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.tiling import Tiles
from leafscope.imaging.camera import Camera
from leafscope.inference.model_directory import locate_model, read_task
from leafscope.metrics.evaluation import Evaluation
from leafscope.severity import evaluation as severity_evaluation

if TYPE_CHECKING:
    from leafscope.training.sources import DataSource

Trainer = tuple[Callable[..., Model], set[str]]
"""A training function, and the names of the options that it accepts."""


def _import_head_trainer(method: str) -> Trainer:
    from leafscope.diagnosis.training import pipeline

    return pipeline.train, {*signature(pipeline.train).parameters}


def _import_baseline_trainer(method: str) -> Trainer:
    from leafscope.baselines.api import train_baseline
    from leafscope.baselines.config import BaselineConfig

    names = {*signature(train_baseline).parameters, *BaselineConfig.model_fields} - {"kind"}
    return partial(train_baseline, method=method), names


def _evaluate_diagnosis(model: Model, camera: Camera | None, **options: Any) -> Evaluation:
    model = Model(model.spec, model.files, camera) if camera else model
    return evaluate_diagnosis_model(model, **options)


# Trainers are imported on use, because they load PyTorch. Every other method is a baseline.
_TRAINERS = {DEFAULT_METHOD: _import_head_trainer}
# For each manifest task: the model loader, the evaluator, and the evaluator's own options.
_EVALUATORS: dict[str, tuple[Callable[..., Any], Callable[..., Evaluation], list[str]]] = {
    "diagnose": (load, _evaluate_diagnosis, ["paths", "crops", "unknown_classes", "tiles"]),
    "anomaly": (anomaly.load, anomaly_evaluation.evaluate_dataset, ["dataset", "healthy"]),
    "severity": (severity.load, severity_evaluation.evaluate_dataset, ["dataset"]),
}


def train(
    dataset: "str | Path | Sequence[DataSource]",
    *,
    out: str | Path,
    method: str = DEFAULT_METHOD,
    **options: Any,
) -> Model:
    """Train a diagnosis model on labelled photos. The same call resumes a stopped run.

    Args:
        dataset: A data set of field photos. The method `leafscope` also takes a sequence of
            `DataSource` objects.
        out: The model directory to write.
        method: `leafscope`, a published baseline such as `yolov3`, or the name of a timm model.
        **options: The method's options, which the manual's pages on training and on baselines
            describe. Every method takes `lab`, `synthetic`, `healthy`, `no_healthy`,
            `backbone_weights`, `epochs`, `seed`, `licence`, `credits`, `cache`, `overwrite`,
            `progress` and `log`. `leafscope` also takes `no_leaf`, `base` and `views`. A baseline
            also takes `preset`, `target`, `from_scratch`, `precision`, `devices`, `nodes`, and any
            value of its preset, such as `backbone`, `side`, `batch`, `steps` or `rate`.

    Returns:
        The model, loaded from `out`.

    Raises:
        UsageError: The method is unknown, or an option is invalid or belongs to another method.
        DatasetError: The data cannot train or validate a model.
        ModelError: Initial weights cannot be loaded, training diverged, or `out` cannot be
            replaced.
    """
    require_training_extra("training")
    train_model, option_names = _TRAINERS.get(method, _import_baseline_trainer)(method)
    if unknown := sorted(options.keys() - option_names):
        flags = ", ".join(unknown).replace("_", "-")
        raise UsageError(f"the method {method} has no option {flags}")
    return train_model(dataset, out=out, **options)


def evaluate(
    dataset: str | Path | Sequence[str | Path],
    *,
    model: str | Path | Model | anomaly.AnomalyModel | severity.SeverityModel = DEFAULT_MODEL,
    split: str | None = None,
    crop: str | Sequence[str] | None = None,
    healthy: str | None = None,
    camera: Camera | None = None,
    unknown_classes: bool = False,
    tiles: Tiles = "auto",
    progress: ProgressCallback = ignore_progress,
) -> Evaluation:
    """Measure a diagnosis, anomaly or severity model end to end, from file to result.

    Args:
        dataset: Labelled photos; for a severity model, photos with masks. A diagnosis model also
            takes several data sets, as a sequence or as one directory of SOURCE/SPLIT/CLASS.
        model: The name of a shipped model, a model directory, or a loaded model.
        split: The split to use; by default `test`, or all of a data set without splits.
        crop: The crop of the classes that name none, to match them to a diagnosis model's labels;
            or a sequence with the crop of each data set.
        healthy: The name of the healthy class, for an anomaly model.
        camera: Overrides the camera settings that the model was fitted with.
        unknown_classes: Accept a data set that shares no class with a diagnosis model, to measure
            how often the model answers on it.
        tiles: For a diagnosis model: `auto`, `off` or a number, as in `diagnose`.
        progress: Wraps the iteration over photos, to report its progress.

    Returns:
        The metrics with their intervals, and each photo's outcome. Several data sets are pooled,
        and `summary["sources"]` has the metrics of each.

    Raises:
        UsageError: `crop`, `healthy`, `camera` or several data sets do not apply to the model.
        DatasetError: The data set cannot be read, or shares no class with the model.
        ModelError: The model cannot be loaded.
    """
    task = read_task(locate_model(model)) if isinstance(model, str | Path) else model.spec.task
    # For any other task, the diagnosis loader reports which command the model is for.
    load_model, evaluate_model, extra_names = _EVALUATORS.get(task, _EVALUATORS["diagnose"])
    loaded = load_model(model) if isinstance(model, str | Path) else model
    if healthy and "healthy" not in extra_names:
        raise UsageError("--healthy applies to anomaly models only")
    paths = [Path(dataset)] if isinstance(dataset, str | PathLike) else [*map(Path, dataset)]
    crops = [crop] if isinstance(crop, str) else [*(crop or ())]
    if not paths:
        raise UsageError("dataset is an empty sequence; give at least one data set")
    if "paths" not in extra_names and (crops or len(paths) > 1 or tiles != "auto"):
        raise UsageError("--crop, --tiles and several data sets apply to diagnosis models only")
    extras: dict[str, Any] = {
        "dataset": paths[0],
        "paths": paths,
        "crops": crops,
        "healthy": healthy,
    }
    extras |= {"unknown_classes": unknown_classes, "tiles": tiles}
    options = {name: extras[name] for name in extra_names}
    return evaluate_model(loaded, split=split, camera=camera, progress=progress, **options)
