"""Tiling, on 4000 x 3000 mosaics of 16 PlantDoc photos: accuracy, false alarms, time and memory.

Usage: python benchmarks/canopy.py DATA WORK [--split valid] [--model fast]
"""

import argparse
import random
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
from common import format_table, time_command
from PIL import Image

import leafscope
from leafscope.core.progress import ignore_progress
from leafscope.core.types import Boxes, Sample
from leafscope.datasets import read_dataset
from leafscope.diagnosis.evaluation.outcomes import DiagnosisOutcome, collect_outcomes
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.geometry import rescale_boxes
from leafscope.knowledge.labels import LabelMatcher, is_healthy, load_catalogue
from leafscope.metrics.average_precision import AveragePrecision
from leafscope.reporting.environment import format_percent

CELL_SIZE, FRAME_SIZE, COLUMNS = (1000, 750), (4000, 3000), 4
HEALTHY_MOSAIC_COUNT = 20
TIMED_PHOTO_COUNT = 5


def write_mosaic(samples: Sequence[Sample], path: Path) -> Sample:
    """Stretch 16 `samples` into the cells of one JPEG, and return it with all their boxes."""
    frame, boxes = Image.new("RGB", FRAME_SIZE), []
    for index, sample in enumerate(samples):
        corner = tuple(np.multiply(divmod(index, COLUMNS)[::-1], CELL_SIZE).tolist())
        frame.paste(Image.fromarray(decode_image(sample.path).pixels).resize(CELL_SIZE), corner)
        boxes.append(rescale_boxes(sample.boxes.xyxy, sample.size, CELL_SIZE) + corner * 2)
    frame.save(path, quality=90)
    labels = tuple(label for sample in samples for label in sample.labels)
    return Sample(path, FRAME_SIZE, Boxes(np.vstack(boxes), labels))


def measure_leaves(outcomes: Sequence[DiagnosisOutcome]) -> tuple[float, float]:
    """Return the leaf AP50, and the top-1 accuracy on the true boxes."""
    truth, predicted, hits = [], [], []
    for index, outcome in enumerate(outcomes):
        truth += [(index, box, "leaf", 1) for box in outcome.sample.boxes.xyxy.tolist()]
        predicted += [(index, leaf.box, "leaf", leaf.score) for leaf in outcome.proposals]
        pairs = zip(outcome.classifications, outcome.sample.labels, strict=True)
        hits += [leaf.label == label for leaf, label in pairs]
    return AveragePrecision(truth, predicted, len(outcomes)).compute_mean(), float(np.mean(hits))


def print_accuracy(model: leafscope.Model, samples: Sequence[Sample], work: Path) -> list[Sample]:
    """Compare the mosaics of `samples` with their single photos, and return the mosaics."""
    groups = [samples[start : start + 16] for start in range(0, len(samples) - 15, 16)]
    mosaics = [write_mosaic(group, work / f"mosaic-{i}.jpg") for i, group in enumerate(groups)]
    cases = {
        "Single photos": (samples[: 16 * len(groups)], "auto"),
        "Mosaics, `--tiles off`": (mosaics, "off"),
        "Mosaics": (mosaics, "auto"),
    }
    rows, single_ap = [], None
    for title, (photos, tiles) in cases.items():
        outcomes, _ = collect_outcomes(model, photos, ignore_progress, tiles)
        leaf_ap, top1 = measure_leaves(outcomes)
        single_ap = single_ap or leaf_ap
        statuses = [outcome.diagnosis.status for outcome in outcomes]
        values = format_percent(leaf_ap), f"{leaf_ap / single_ap:.2f}", format_percent(top1)
        rows.append([title, len(photos), *values, statuses.count("diseased")])
    print(format_table(["", "Photos", "Leaf AP50", "Fraction", "Top-1", "Diseased"], rows))
    return mosaics


def print_false_alarms(model: leafscope.Model, samples: Sequence[Sample], work: Path) -> None:
    """Diagnose random mosaics of the healthy `samples`, which therefore recur."""
    healthy, rng = [x for x in samples if all(map(is_healthy, x.labels))], random.Random(0)
    paths = [work / f"healthy-{index}.jpg" for index in range(HEALTHY_MOSAIC_COUNT)]
    results = model.diagnose([write_mosaic(rng.sample(healthy, 16), x).path for x in paths])
    leaves = [leaf for result in results for leaf in result.leaves]
    print(
        f"\n{len(results)} mosaics of {len(healthy)} healthy photos:",
        f"{sum(x.status == 'diseased' for x in results)} diseased,",
        f"{sum(x.abnormal for x in results)} abnormal,",
        f"{sum(x.reason == 'few_diseased_leaves' for x in results)} with few diseased leaves,",
        f"{sum(x.status == 'healthy' for x in results)} healthy.",
        f"{sum(x.health == 'diseased' for x in leaves)} of {len(leaves)} leaves look diseased.\n",
    )


def print_costs(name: str, mosaics: Sequence[Sample], work: Path) -> None:
    """Time single mosaics from Python, and one from the shell at 12 and at 200 megapixels."""
    for tiles in ("off", "auto"):
        seconds = []
        for mosaic in mosaics[:TIMED_PHOTO_COUNT]:
            start = time.perf_counter()
            leafscope.diagnose(mosaic.path, model=name, tiles=tiles)
            seconds.append(time.perf_counter() - start)
        print(f"Python, tiles {tiles}: {median(seconds):.2f} s")
    Image.open(mosaics[0].path).resize((16320, 12240)).save(work / "large.jpg")
    for title, path in (("12 MP", mosaics[0].path), ("200 MP", work / "large.jpg")):
        seconds, memory = time_command("diagnose", path, "--json", "--model", name)
        print(f"Shell, {title}: {seconds:.1f} s, {memory:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--model", default="field")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    dataset = read_dataset(options.data / "plantdoc", LabelMatcher(load_catalogue()))
    photos = [sample for sample in dataset.split(options.split) if sample.labels]
    random.Random(0).shuffle(photos)
    frames = print_accuracy(leafscope.load(options.model), photos, options.work)
    print_false_alarms(leafscope.load(options.model), photos, options.work)
    print_costs(options.model, frames, options.work)
