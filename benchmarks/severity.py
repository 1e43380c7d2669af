"""Measure severity accuracy as shipped and after fitting, the withheld fraction, and speed.

Usage: python benchmarks/severity.py DATA [PART...] [--base DIR]

The parts are accuracy, fitted, crops, contradictions and time; the default is all of them.

`--base` is a model to use instead of the shipped one, such as the recipe's `no-coffee`.
"""

import argparse
import io
import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

import leafscope
from leafscope import severity
from leafscope.imaging.discovery import find_photos

FITTED_MASK_COUNT = 10
CROP_GROUPS = {
    "PlantVillage, healthy": "plantvillage/valid/*healthy",
    "PlantVillage, diseased": "plantvillage/valid/*[!y]",
    "beans": "beans/valid",
    "PlantDoc": "plantdoc/valid/images",
}
CONTRADICTION_GROUPS = {
    "PlantVillage, healthy": "plantvillage/{split}/*healthy",
    "PlantVillage, diseased": "plantvillage/{split}/*[!y]",
    "coffee": "coffee-masks/valid/images",
}


def list_photos(data: Path, pattern: str) -> list[Path]:
    """Return the photos in the directories of `data` that match the glob `pattern`."""
    return [photo for directory in sorted(data.glob(pattern)) for photo in find_photos(directory)]


def evaluate_on_coffee(data: Path, model: str | severity.SeverityModel) -> dict:
    """Return the metrics of `model` on the validation masks."""
    return leafscope.evaluate(data / "coffee-masks", model=model, split="valid").summary["metrics"]


def measure_accuracy(options: argparse.Namespace) -> None:
    """Print each metric of the base model with its interval."""
    for name, metric in evaluate_on_coffee(options.data, options.base).items():
        print("{}: {:.4f} ({:.4f} to {:.4f})".format(name, metric["value"], *metric["interval"]))


def measure_fitted_accuracy(options: argparse.Namespace) -> None:
    """Fit on random subsets of the training masks, and print the metrics of each model."""
    train = options.data / "coffee-masks/train"
    photos, rows = list_photos(train, "images"), []
    for seed in range(options.draws):
        with tempfile.TemporaryDirectory() as directory:
            (subset := Path(directory, "masks-and-photos")).mkdir()
            rng = np.random.default_rng(seed)
            for photo in rng.choice(photos, FITTED_MASK_COUNT, replace=False):
                shutil.copy(photo, subset)
                shutil.copy(train / f"masks/{photo.stem}.png", subset / f"{photo.stem}_mask.png")
            start = time.perf_counter()
            model = severity.fit(subset, out=Path(directory, "model"), base=options.base)
            seconds = time.perf_counter() - start
        metrics = evaluate_on_coffee(options.data, model)
        rows.append([metrics["concordance"]["value"], metrics["lesion_iou"]["value"], seconds])
        print("draw {}: concordance {:.4f}, lesion IoU {:.3f}, {:.1f} s".format(seed, *rows[-1]))
    print("mean: concordance {:.4f}, lesion IoU {:.3f}, {:.1f} s".format(*np.mean(rows, axis=0)))


def count_measured_photos(options: argparse.Namespace) -> None:
    """Count the measured and withheld photos of other crops, which have no lesion masks."""
    for name, pattern in CROP_GROUPS.items():
        photos = list_photos(options.data, pattern)
        results = severity.measure(photos[:: -(-len(photos) // 60)], model=options.base)
        percents = [r.severity_percent for r in results if r.severity_percent is not None]
        causes = Counter(r.reason or r.status for r in results if r.severity_percent is None)
        quantiles = np.quantile(percents, [0.5, 0.9]).round(2) if percents else None
        print(f"{name}: {len(percents)} of {len(results)}; median, 90% {quantiles}; {dict(causes)}")


def count_contradictions(options: argparse.Namespace) -> None:
    """Count the results that only the consistency check withholds, and those that it misses."""
    for name, pattern in CONTRADICTION_GROUPS.items():
        photos = list_photos(options.data, pattern.format(split=options.split))
        counts = Counter[str]()
        for result in severity.measure(photos, model=options.base):
            is_withheld = result.status == "withheld" and result.reason == "contradicts_diagnosis"
            if result.severity_percent is None and not is_withheld:
                continue
            outcome = "withheld" if is_withheld else "reported"
            counts[outcome] += 1
            if max(result.leaves, key=lambda leaf: leaf.segmentation.area).segmentation.percent < 1:
                counts[f"{outcome} under 1%"] += 1
                diagnosis = leafscope.diagnose(result.source)
                is_diseased = diagnosis.status == "diseased" or diagnosis.abnormal
                counts[f"{outcome} under 1% and diagnosed as diseased"] += is_diseased
        print(f"{name}, {len(photos)} photos: {dict(sorted(counts.items()))}")


def measure_latency(options: argparse.Namespace) -> None:
    """Print the time from a JPEG's bytes to the result, with the model loaded."""
    model, seconds = severity.load(options.base), []
    for photo in list_photos(options.data, "coffee-masks/train/images")[:21]:
        Image.open(photo).resize((2048, 1024)).save(buffer := io.BytesIO(), "JPEG", quality=92)
        start = time.perf_counter()
        model.measure(buffer.getvalue()).to_dict()
        seconds.append(time.perf_counter() - start)
    first, *rest = seconds
    print(
        f"one 2048 x 1024 leaf: median {np.median(rest):.3f} s, worst {max(rest):.3f} s; "
        f"the first, which creates the sessions, {first:.3f} s"
    )


if __name__ == "__main__":
    parts = {
        "accuracy": measure_accuracy,
        "fitted": measure_fitted_accuracy,
        "crops": count_measured_photos,
        "contradictions": count_contradictions,
        "time": measure_latency,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--base", default="severity")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--split", default="test", help="of PlantVillage, for `contradictions`")
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments)
