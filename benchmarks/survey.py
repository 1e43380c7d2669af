"""Time and memory of a survey at two sizes, and its outputs after repeated kills.

Usage: python benchmarks/survey.py DATA WORK [scaling] [kills] [--sizes 2000 20000]

The field is synthetic: PlantDoc's training photos, given positions around one focus of disease.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from common import open_browser_page, time_command
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from leafscope.datasets import read_dataset
from leafscope.knowledge.labels import LabelMatcher, is_healthy, load_catalogue

KILL_COUNT, PHOTO_COUNT = 20, 400


def create_field(data: Path, work_directory: Path, count: int) -> Path:
    """Write `count` photos, unless they exist. Images repeat, but each file's EXIF differs."""
    root = work_directory / f"field-{count}"
    if root.exists():
        return root
    samples = read_dataset(data / "plantdoc", LabelMatcher(load_catalogue())).split("train")
    healthy = [sample.path for sample in samples if all(map(is_healthy, sample.labels))]
    diseased = [sample.path for sample in samples if not all(map(is_healthy, sample.labels))]
    rng, side = np.random.default_rng(0), 8 * count**0.5
    for index in range(count):
        north, east = rng.random(2)
        probability = 0.04 + 0.85 * np.exp(-(((north - 0.3) ** 2 + (east - 0.7) ** 2) / 0.03))
        photos = diseased if rng.random() < probability else healthy
        exif = Image.Exif()
        exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"2024:06:1{int(east * 3)} 10:00:00"
        gps = exif.get_ifd(IFD.GPSInfo)
        gps[GPS.GPSLatitudeRef], gps[GPS.GPSLatitude] = "N", (52, 0, north * side / 30.9)
        gps[GPS.GPSLongitudeRef], gps[GPS.GPSLongitude] = "E", (5, 0, east * side / 19)
        image = Image.open(photos[rng.integers(len(photos))])
        plot = root / f"plot-{'ABCD'[int(north * 4)]}{int(east * 3) + 1}"
        plot.mkdir(parents=True, exist_ok=True)
        image.save(plot / f"IMG_{index:05}.jpg", quality=85, exif=exif)
    return root


def time_page_load(report: Path) -> float:
    """Return the seconds until Chromium has loaded the page and drawn a frame."""
    with open_browser_page() as page:
        start = time.perf_counter()
        page.goto(report.absolute().as_uri())
        page.screenshot()
        return time.perf_counter() - start


def measure_scaling(options: argparse.Namespace) -> None:
    """Print a table row of time, memory and file sizes for each survey size."""
    print(
        "| Photos | Seconds | Peak MB | Second run, s | Store, MB | Report, MB | It opens in, s |"
    )
    for count in options.sizes:
        photos, out = (
            create_field(options.data, options.work, count),
            options.work / f"survey-{count}",
        )
        shutil.rmtree(out, ignore_errors=True)
        first, second = (time_command("survey", photos, "--out", out) for _ in range(2))
        sizes = [(out / name).stat().st_size / 1e6 for name in ("survey.sqlite", "report.html")]
        values = *first, second[0], *sizes, time_page_load(out / "report.html")
        print("", count, *(f"{value:.1f}" for value in values), "", sep=" | ", flush=True)


def check_resumption(options: argparse.Namespace) -> None:
    """Kill each run within a seventh of the total time, so that every stage is interrupted."""
    photos, rng = create_field(options.data, options.work, PHOTO_COUNT), np.random.default_rng(0)
    reference, interrupted = (options.work / name for name in ("reference", "interrupted"))
    for out in (reference, interrupted):
        shutil.rmtree(out, ignore_errors=True)
    seconds, _ = time_command("survey", photos, "--out", reference)
    kill_count = 0
    while kill_count < KILL_COUNT:
        command = [sys.executable, "-m", "leafscope", "survey", photos, "--out", interrupted]
        with subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            try:
                process.wait(rng.uniform(0.5, seconds / 7))
            except subprocess.TimeoutExpired:
                process.kill()
                kill_count += 1
    time_command("survey", photos, "--out", interrupted)
    first, second = (
        {path.name: path.read_bytes() for path in out.glob("[!.]*") if path.suffix != ".sqlite"}
        for out in (reference, interrupted)
    )
    print(f"After {kill_count} kills, the {len(first)} files are identical: {first == second}")


if __name__ == "__main__":
    parts = {"scaling": measure_scaling, "kills": check_resumption}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20_000])
    arguments = parser.parse_args()
    for part in arguments.parts or parts:
        parts[part](arguments)
