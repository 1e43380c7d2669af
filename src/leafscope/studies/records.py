"""Experiment records: each model is trained and measured once, under a hash of its inputs."""

import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from leafscope.baselines.cache_keys import compute_key, serialise_key_fields
from leafscope.baselines.fitting import BaselineJob, FittedBaseline, fit_baseline
from leafscope.baselines.methods import DEFAULT_METHOD
from leafscope.core.files import sanitise_filename, write_text
from leafscope.core.progress import ProgressCallback
from leafscope.core.types import Sample
from leafscope.diagnosis.api import load
from leafscope.diagnosis.evaluation.api import evaluate_samples
from leafscope.diagnosis.manifest import BaselineTarget
from leafscope.diagnosis.model import Model
from leafscope.diagnosis.predictors.base import Predictor
from leafscope.imaging.geometry import create_frame_box
from leafscope.inference.model_directory import ENCODER_FILE
from leafscope.studies import head_classifier
from leafscope.studies.config import StudyConfig, StudyMethod
from leafscope.synth.embeddings import select_evenly
from leafscope.training.sources import DataSource, hash_samples
from leafscope.training.trainer import Hardware

RECORD_FORMAT = 1
RUNS_DIRECTORY, RECORD_FILE, MODEL_DIRECTORY = "runs", "record.json", "model"
TIMED_PHOTO_COUNT = 20
# The manifest fields in the key of a finished model. A new field enters by itself when it is set.
MANIFEST_KEY_FIELDS = {
    "": "format task name sha256 labels bands preprocessing thresholds licence encoder "
    "encoder_saw_labels base training_data taught baseline",
    "preprocessing": "patch cells",
    "thresholds": "has_leaf leaf_score confidence familiarity healthy_below diseased_above "
    "abnormal_above",
    "training_data": "name setting photos leaves",
    "taught": "classes photos accuracy interval healthy kept reader",
    "classes": "label photos recall mistaken_for needs_more",
    "reader": "camera bands wavelengths min_pixels",
    "camera": "bands wavelengths full_scale align targets target_boxes panel panel_box "
    "panel_reflectance white dark white_reflectance needs_references encoding revision",
    "baseline": "method kind target side training",
}

Record = dict[str, Any]
"""`hits` or `metrics`, and `model`, the name or directory of the model, if one is kept."""


@dataclass
class ExperimentRunner:
    """Returns the records in the study directory `out`, and computes those that are missing."""

    config: StudyConfig
    field: DataSource
    out: Path
    cache: Path
    hardware: Hardware
    progress: ProgressCallback
    log: Callable[[str], None]

    def __post_init__(self) -> None:
        self._head_trainer = head_classifier.HeadClassifierTrainer(self.cache, self.progress)

    def run_classification(
        self,
        method: StudyMethod,
        sources: Sequence[DataSource],
        seed: int,
        splits: Mapping[str, Sequence[Sample]],
    ) -> Record:
        """Return a record whose `hits` has `_count_hits` of every photo in each of `splits`."""

        def measure_model(model: Model) -> Record:
            count_hits = partial(model.workers.map_items, function=partial(_count_hits, model))
            return {"hits": {name: list(count_hits(split)) for name, split in splits.items()}}

        test_key = [hash_samples(samples) for samples in splits.values()]
        if method.method != DEFAULT_METHOD:
            return self._run_baseline(method, "classes", sources, seed, test_key, measure_model)
        views = method.views or head_classifier.FIELD_VIEW_COUNTS[self.config.preset]
        train_key = [hash_samples(source.train) for source in sources]
        encoder = self._head_trainer.bundle.manifest.sha256[ENCODER_FILE]
        key = head_classifier.REVISION, encoder, views, method.foliage, train_key, seed, test_key
        fit_model = partial(self._head_trainer.fit_model, sources, views, method.foliage, seed)
        return self._get_record(DEFAULT_METHOD, key, lambda _: measure_model(fit_model()))

    def run_end_to_end(self, method: StudyMethod, target: BaselineTarget, seed: int) -> Record:
        """Train on the field photos; return a record with `evaluate`'s test `metrics`."""
        key = ["whole", hash_samples(self.field.test)]
        return self._run_baseline(method, target, [self.field], seed, key, self._evaluate_model)

    def run_pretrained(self, name: str) -> Record:
        """Return a record with the test `metrics` of a model that was trained elsewhere."""
        model = load(name)
        key = serialise_key_fields(model.spec, MANIFEST_KEY_FIELDS), hash_samples(self.field.test)
        record = self._get_record(model.spec.name, key, lambda _: self._evaluate_model(model))
        return record | {"model": name}

    def _evaluate_model(self, model: Model) -> Record:
        test = evaluate_samples(model, self.field.test, self.field.name, "test", (), self.progress)
        return {"metrics": test.summary["metrics"]}

    def _run_baseline(
        self,
        method: StudyMethod,
        target: BaselineTarget,
        sources: Sequence[DataSource],
        seed: int,
        test_key: Sequence[str],
        measure_model: Callable[[Model], Record],
    ) -> Record:
        """Train each of the method's configurations, and measure the best one on validation."""
        configs, weights = method.list_configs(self.config.preset, target), method.initial_weights
        jobs = [BaselineJob(config, sources, weights, seed, self.hardware) for config in configs]

        def compute_record(directory: Path) -> Record:
            arguments = method.title, self.cache, self.progress, self.log
            best = max((fit_baseline(job, *arguments) for job in jobs), key=_get_validation_score)
            best.write_directory(directory / MODEL_DIRECTORY, overwrite=True)
            return measure_model(best.model) | {"model": MODEL_DIRECTORY}

        key = [job.cache_key for job in jobs], hash_samples(sources[0].valid), test_key
        return self._get_record(method.title, key, compute_record)

    def _get_record(self, title: str, key: object, compute: Callable[[Path], Record]) -> Record:
        """Read a record, computing it first if needed. A changed `key` retrains users' studies."""
        name = f"{sanitise_filename(title)}-{compute_key(RECORD_FORMAT, key)[:10]}"
        directory = self.out / RUNS_DIRECTORY / name
        if not (path := directory / RECORD_FILE).exists():
            write_text(path, json.dumps({"format": RECORD_FORMAT} | compute(directory)))
        record: Record = json.loads(path.read_bytes())
        return record | ({"model": str(directory / record["model"])} if "model" in record else {})


def _count_hits(model: Model, sample: Sample, predictor: Predictor) -> list[int]:
    """Return the numbers of correct and of all true boxes, classified as by `evaluate`.

    A photo without boxes counts as one leaf, so that the result does not depend on a detector.
    """
    xyxy = sample.boxes.xyxy if sample.boxes else create_frame_box(sample.size)
    analysis = model.analyse_photo(sample.path, predictor)
    leaves = model.classify_leaves(analysis, model.get_rules(), xyxy, np.ones(len(xyxy)))
    is_correct = [leaf.label == label for leaf, label in zip(leaves, sample.labels, strict=True)]
    return [sum(is_correct), len(is_correct)]


def _get_validation_score(fitted: FittedBaseline) -> float:
    spec, metrics = fitted.model.spec, fitted.validation.summary["metrics"]
    if spec.baseline and spec.baseline.kind == "classifier":
        return float(metrics["top1"]["value"])
    return float(metrics["leaf_ap50" if spec.is_class_agnostic else "class_map50"]["value"])


def measure_costs(record: Record, samples: Sequence[Sample]) -> dict[str, str]:
    """Return table cells: the median latency from file to result, measured now, and training."""
    if "model" not in record:
        return {}
    model, seconds = load(record["model"]), []
    for sample in (samples[0], *select_evenly(samples, TIMED_PHOTO_COUNT)):  # the first warms up
        start_time = time.perf_counter()
        model.diagnose(sample.path)
        seconds.append(time.perf_counter() - start_time)
    costs = {"ms a photo": f"{1000 * statistics.median(seconds[1:]):.0f}"}
    if baseline := model.spec.baseline:
        training = baseline.training
        parts = [training["backbone"], f"{baseline.side} px", f"{training['epochs']:g} epochs"]
        parts += ["from scratch"] * (training["start"] == "scratch")
        costs["Training"] = ", ".join([*parts, f"{training['seconds'] / 60:.1f} min"])
    return costs
