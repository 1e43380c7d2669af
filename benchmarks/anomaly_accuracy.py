"""Anomaly detection and clustering on beans and coffee, and on a simulated near-infrared band.

Usage: python benchmarks/anomaly_accuracy.py DATA WORK [--side 64] [--epochs 15] [--only PART]

Models in WORK are reused. WORK/CROP-report.html has every variant's ROC curves.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import leafscope
from leafscope import anomaly
from leafscope.anomaly.api import METHODS
from leafscope.anomaly.report import render_evaluation_report
from leafscope.imaging.decoder import decode_image
from leafscope.imaging.discovery import find_photos

CROPS = ("beans", "coffee")
TRAINING_PHOTO_COUNT = 68


def list_healthy_photos(data: Path, crop: str) -> list[Path]:
    """Return the healthy training photos that each model is fitted on."""
    return list(find_photos(data / crop / "train/healthy"))[:TRAINING_PHOTO_COUNT]


def format_estimate(estimate: dict) -> str:
    """Format a metric with its confidence interval."""
    return "{:.3f} ({:.3f} to {:.3f})".format(estimate["value"], *estimate["interval"])


def measure_detection(data: Path, work: Path, ae_options: dict) -> None:
    """Print the AUROC, recall and false positive rate of each method."""
    print("| Crop | Method | Score | AUROC | Grade 1 | Recall | False alarms |")
    for crop in CROPS:
        evaluations = []
        for method in METHODS:
            model_path = work / f"{crop}-{method}"
            if not model_path.exists():
                options = {} if method == "patches" else ae_options
                anomaly.fit(
                    list_healthy_photos(data, crop), out=model_path, method=method, **options
                )
            evaluations.append(leafscope.evaluate(data / crop, model=model_path))
            summary = evaluations[-1].summary
            grade_1 = format_estimate(summary["grades"][0]["auroc"]) if summary["grades"] else ""
            flagged = [f"{summary['metrics'][n]['value']:.1%}" for n in ("recall", "false_alarms")]
            for curve in summary["roc"]:
                rest = ["", "", ""] if curve["score"] == "s_x" else [grade_1, *flagged]
                print(
                    "",
                    crop,
                    method,
                    curve["score"],
                    format_estimate(curve["auroc"]),
                    *rest,
                    "",
                    sep=" | ",
                )
        (work / f"{crop}-report.html").write_text(render_evaluation_report(evaluations), "utf-8")


def measure_contamination(data: Path, work: Path, ae_options: dict) -> None:
    """Print the metrics of a model whose training set has five diseased photos."""
    print("| Crop | Injected outliers found | Other outliers | AUROC | Recall | False alarms |")
    for crop in CROPS:
        diseased = [p for p in find_photos(data / crop / "train") if p.parent.name != "healthy"]
        injected = [diseased[n] for n in np.random.default_rng(0).permutation(len(diseased))[:5]]
        model = anomaly.fit(
            [*list_healthy_photos(data, crop), *injected], out=work / "mixed", overwrite=True
        )
        healthy_count = sum(outlier.source.startswith("healthy") for outlier in model.spec.suspects)
        metrics = leafscope.evaluate(data / crop, model=model).summary["metrics"]
        cells = (f"{estimate['value']:.3f}" for estimate in metrics.values())
        print(
            "", crop, len(model.spec.suspects) - healthy_count, healthy_count, *cells, "", sep=" | "
        )


def measure_clustering(data: Path, work: Path, ae_options: dict) -> None:
    """Print the adjusted Rand index of each clustering method on coffee."""
    print(
        "| Method | Chosen k | ARI against healthy/diseased, k = 2, 3, 4 | Against classes, k = 5 |"
    )
    runs = {"symptoms": {}} | {
        f"clu-ae, {features}": {"method": "clu-ae", "features": features, **ae_options}
        for features in ("auto", "all")
    }
    for name, options in runs.items():
        result = leafscope.cluster(data / "coffee/test", k=5, **options)
        classes = np.array([Path(member.source).parent.name for member in result.members])
        by_k = {k: [member.by_k[k] for member in result.members] for k in (2, 3, 4, 5)}
        chosen = max(result.quality[:3], key=lambda quality: quality.silhouette).k
        health_ari = [
            f"{adjusted_rand_score(classes == 'healthy', by_k[k]):.2f}" for k in (2, 3, 4)
        ]
        class_ari = f"{adjusted_rand_score(classes, by_k[5]):.2f}"
        print("", name, chosen, ", ".join(health_ari), class_ari, "", sep=" | ")


def simulate_stack(photo: Path, seed: int, reduction: float) -> np.ndarray:
    """Return a real leaf on a dark background, with a simulated NIR band that has one spot."""
    rng = np.random.default_rng(seed)
    colours = (decode_image(photo).pixels / 255) ** 2.2
    leaf = ndimage.binary_fill_holes(colours[..., 1] > 1.3 * colours[..., 2])
    noise = ndimage.gaussian_filter(rng.normal(size=leaf.shape), 4)
    nir = 0.45 * rng.normal(1, 0.04) * (colours[..., 1] / np.median(colours[leaf, 1])) ** 0.3
    nir *= 1 + 0.02 * noise / noise.std()
    row, column = rng.choice(np.argwhere(ndimage.binary_erosion(leaf, iterations=25)))
    y, x = np.indices(leaf.shape)
    nir *= 1 - reduction * ndimage.gaussian_filter(1.0 * (np.hypot(y - row, x - column) < 14), 2)
    stack = np.where(leaf[..., None], np.dstack([colours, nir]), 0.03)
    return (stack + rng.normal(0, 0.003, stack.shape)).clip(0.001, 1).astype(np.float32)


def measure_infrared(data: Path, work: Path, ae_options: dict) -> None:
    """Score each healthy test leaf with and without a spot that only NIR shows."""
    camera = leafscope.Camera(bands=("red", "green", "blue", "nir"))
    stacks = [
        simulate_stack(photo, n, 0) for n, photo in enumerate(list_healthy_photos(data, "coffee"))
    ]
    model = anomaly.fit(stacks, out=work / "infrared", camera=camera, overwrite=True)
    photos = list(find_photos(data / "coffee/test/healthy"))
    print("| Fall in NIR | AUROC | Flagged |")
    clean = None
    for reduction in (0, 0.1, 0.2, 0.4):
        results = model.score(
            simulate_stack(photo, 100 + n, reduction) for n, photo in enumerate(photos)
        )
        clean = clean or results
        auroc = roc_auc_score(np.repeat([0, 1], len(photos)), [r.score for r in clean + results])
        print(f"| {reduction:.0%} | {auroc:.3f} | {np.mean([r.anomalous for r in results]):.0%} |")


if __name__ == "__main__":
    functions = measure_detection, measure_contamination, measure_clustering, measure_infrared
    parts = dict(
        zip(("detection", "contamination", "clusters", "infrared"), functions, strict=True)
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--only", choices=parts)
    options = parser.parse_args()
    for name in [options.only] if options.only else parts:
        parts[name](options.data, options.work, {"side": options.side, "epochs": options.epochs})
