"""Accuracy against time, without quantisation, and on degraded photos."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from timeit import timeit

import numpy as np
from common import MODELS, format_table
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

import leafscope
from leafscope.core.progress import ignore_progress
from leafscope.core.types import Boxes, Sample
from leafscope.datasets import read_dataset
from leafscope.diagnosis.evaluation.api import evaluate_samples
from leafscope.imaging.decoder import decode_image
from leafscope.inference.model_directory import ENCODER_FILE
from leafscope.knowledge.labels import LabelMatcher, load_catalogue
from leafscope.metrics import intervals
from leafscope.reporting import charts

intervals.RESAMPLE_COUNT = 1  # these tables show no intervals

CELLS = {"field": (144, 196, 256, 441), "fast": (144, 196, 256)}
METRICS = {"class_map50": "Class mAP50", "leaf_ap50": "Leaf AP50", "top1": "Top-1"}
COVERAGE_METRICS = {"answered": "Answered", "right_when_answered": "Right when answered"}
DEGRADATIONS = {
    "Half the resolution": lambda p: p.reduce(2),
    "1.5 times as far": lambda p: ImageOps.expand(p, (p.width // 4, p.height // 4), (90, 80, 65)),
    "Half as bright": lambda p: ImageEnhance.Brightness(p).enhance(0.5),
    "Warm, harsh light": lambda p: p.convert("RGB", (1.45, 0, 0, 0, 0, 1.3, 0, 0, 0, 0, 1.05, 0)),
    "Blur, 2 pixels": lambda p: p.filter(ImageFilter.GaussianBlur(2)),
    "JPEG quality 15": lambda p: p,
}


def format_metrics(model: leafscope.Model, samples: Sequence[Sample], names) -> list[str]:
    """Evaluate `model`, and return the metrics `names` in percent."""
    metrics = evaluate_samples(model, samples, "", "", (), ignore_progress).summary["metrics"]
    return [f"{100 * metrics[name]['value']:.1f}" if name in metrics else "" for name in names]


def time_models(models: Sequence[leafscope.Model], samples: Sequence[Sample]) -> np.ndarray:
    """Return each model's median milliseconds. They are interleaved, to share any slowdown."""
    seconds = [
        [timeit(partial(model.diagnose, sample.path), number=1) for model in models]
        for sample in samples[::4]
    ]
    return 1000 * np.median(seconds, axis=0)


def load_fp32_model(samples: Sequence[Sample]) -> leafscope.Model:
    """Return `field` with its encoder in FP32."""
    from leafscope.training.encoders.dinov2 import Dinov2Encoder
    from leafscope.training.onnx_export import export_encoder

    field = leafscope.load("field")
    pixels = field.spec.preprocessing(decode_image(samples[0].path).pixels)
    graph = export_encoder(Dinov2Encoder(None), pixels)
    return leafscope.Model(field.spec, field.files | {ENCODER_FILE: graph})


def read_test_split(data: Path) -> Sequence[Sample]:
    """Return PlantDoc's test samples, with the shipped labels."""
    return read_dataset(data / "plantdoc", LabelMatcher(load_catalogue())).split("test")


def measure_curve(data: Path, work: Path):
    """Yield the table and chart of accuracy against time at several input resolutions."""
    samples, models = read_test_split(data), {}
    for name, sizes in CELLS.items():
        shipped = leafscope.load(name)
        for cells in sizes:
            preprocessing = shipped.spec.preprocessing.model_copy(update={"cells": cells})
            spec = shipped.spec.model_copy(update={"preprocessing": preprocessing})
            title = f"`{name}`, {cells} cells" + ", as shipped" * (spec == shipped.spec)
            models[title] = leafscope.Model(spec, shipped.files)
    models["`field`, its encoder in FP32"] = load_fp32_model(samples)
    times = time_models([*models.values()], samples)
    rows = [
        (title, f"{latency:.0f}", *format_metrics(model, samples, METRICS))
        for (title, model), latency in zip(models.items(), times, strict=True)
    ]
    pairs = ((latency, float(row[2])) for latency, row in zip(times, rows, strict=True))
    curves = {name: [*islice(pairs, len(sizes))] for name, sizes in CELLS.items()}
    axes = charts.create_axes("Milliseconds per photo", "Class mAP50", None, None)
    for index, (name, points) in enumerate(curves.items()):
        axes.plot(*np.transpose(points), marker="o", label=name, **charts.get_line_style(index))
    axes.legend()
    yield "curve", format_table(["Model", "ms", *METRICS.values()], rows)
    yield "accuracy-time.svg", charts.render_svg(axes, standalone=True)


def degrade_sample(sample: Sample, name: str, directory: Path) -> Sample:
    """Write a copy of `sample` with the degradation `name`, and move its boxes to match."""
    image = DEGRADATIONS[name](Image.fromarray(decode_image(sample.path).pixels))
    image.save(path := directory / sample.path.name, "JPEG", quality=15 if "JPEG" in name else 95)
    growth = np.tile(np.subtract(image.size, sample.size), 2)
    xyxy = sample.boxes.xyxy
    xyxy = xyxy + growth / 2 if growth[0] > 0 else xyxy * (1 + growth / np.tile(sample.size, 2))
    return replace(sample, path=path, size=image.size, boxes=Boxes(xyxy, sample.boxes.labels))


def measure_robustness(data: Path, work: Path):
    """Yield the table of accuracy under each degradation."""
    samples, rows = read_test_split(data), []
    (directory := work / "changed").mkdir(exist_ok=True)
    names = {"class_map50": "mAP50", **COVERAGE_METRICS}
    for name in ("As taken", *DEGRADATIONS):
        photos = (
            [degrade_sample(s, name, directory) for s in samples]
            if name in DEGRADATIONS
            else samples
        )
        rows.append(
            (name, *(f for m in MODELS for f in format_metrics(leafscope.load(m), photos, names)))
        )
    header = [
        title for model in MODELS for title in (f"`{model}`: mAP50", *COVERAGE_METRICS.values())
    ]
    yield "robustness", format_table(["Photos, %", *header], rows)
