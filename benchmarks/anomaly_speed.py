"""Anomaly detection against anomalib's PatchCore, both at their defaults."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from anomaly_accuracy import CROPS, list_healthy_photos
from common import BENCHMARK_DIRECTORY, format_table
from sklearn.metrics import roc_auc_score

from leafscope.imaging.discovery import find_photos


def measure_speed(data: Path, work: Path, peer_python: Path):
    """Yield the table of each tool's AUROC, fitting time and scoring time."""
    rows = []
    for crop in CROPS:
        (directory := work / f"healthy-{crop}").mkdir(exist_ok=True)
        for photo in list_healthy_photos(data, crop):
            shutil.copyfile(photo, directory / photo.name)
        photos = list(find_photos(data / crop / "test"))
        job = json.dumps({"fit": str(directory), "score": list(map(str, photos))})
        for tool, python in {"Leafscope": sys.executable, "PatchCore": peer_python}.items():
            command = [python, BENCHMARK_DIRECTORY / "anomaly_worker.py", tool.lower()]
            output = subprocess.run(
                command, input=job, cwd=work, check=True, text=True, stdout=subprocess.PIPE
            )
            timings = json.loads(output.stdout.splitlines()[-1])
            auroc = roc_auc_score([p.parent.name != "healthy" for p in photos], timings["scores"])
            times = np.median(timings["single"]), timings["batch"] / len(photos)
            cells = f"{auroc:.3f}", f"{timings['fit']:.1f}", *(f"{1000 * t:.0f}" for t in times)
            rows.append((f"{tool}, {crop}", *cells))
    yield (
        "anomaly",
        format_table(["Tool", "AUROC", "Fit, s", "One photo, ms", "In a batch, ms"], rows),
    )
