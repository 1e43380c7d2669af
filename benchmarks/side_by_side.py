"""Diagnosis against YOLO11, from file to answer, through Python, HTTP and the shell."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import common
import numpy as np
from common import BENCHMARK_DIRECTORY, MODELS, format_table, write_distinct_copies
from lower_bound import measure_lower_bound

from leafscope.datasets import read_dataset

ROUNDS, SMALL_COUNT, LARGE_COUNT, CONNECTIONS, COLD_RUNS = 2, 12, 5, 4, 1
PRECISIONS = {"default": "default", "int8": "INT8"}
PEERS = {"field": "yolo11s", "fast": "yolo11n"}
# No usage reports from Ultralytics or OpenVINO, no installs, and no settings in the home folder.
OFFLINE_ENV = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_CONFIG_DIR": ".",
    "CI": "true",
}


def build_cases(data: Path, work: Path) -> dict[str, list[Path]]:
    """Return each column's photos, or one directory to process as a batch."""
    splits = read_dataset(data / "plantdoc").splits
    samples = [*splits["test"], *splits["valid"], *splits["train"]]
    one, twenty = (
        [s.path for s in sorted(samples, key=lambda s: abs(len(s.boxes) - leaves))[:SMALL_COUNT]]
        for leaves in (1, 20)
    )
    large = [
        common.write_enlarged_copies(photos[:LARGE_COUNT], work / "large")
        for photos in (one, twenty)
    ]
    batch = write_distinct_copies([sample.path for sample in splits["test"]], 32, work / "batch")
    (work / "large-batch").mkdir(exist_ok=True)
    for index, photo in enumerate([*large[0], *large[1]] * 2):
        shutil.copyfile(photo, work / f"large-batch/{index}.jpg")
    return {
        "Small, 1 leaf": one,
        "Small, 20": twenty,
        "12 MP, 1 leaf": large[0],
        "12 MP, 20": large[1],
        "Small, batch": [batch],
        "12 MP, batch": [work / "large-batch"],
    }


def time_in_worker(worker: subprocess.Popen, sources: list[Path]) -> list[float]:
    """Return the seconds per photo that `worker` reports for each source."""
    print(json.dumps(list(map(str, sources))), file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline())


def time_over_http(client, model: str, sources: list[Path]) -> list[float]:
    """Return the seconds per photo for each source, uploaded by concurrent clients."""

    def post_photo(photo: Path) -> None:
        files = {"photo": photo.read_bytes()}
        client.post(
            "api/diagnose", params={"model": model, "tiles": "off"}, files=files
        ).raise_for_status()

    seconds = []
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        for source in sources:
            photos = list(source.iterdir()) if source.is_dir() else [source]
            start = time.perf_counter()
            list(pool.map(post_photo, photos))
            seconds.append((time.perf_counter() - start) / len(photos))
    return seconds


def measure_warm(cases: dict[str, list[Path]], work: Path, peer: Path) -> dict[str, np.ndarray]:
    """Return each tool's median milliseconds per photo, for each case."""
    with ExitStack() as stack:

        def start_worker(python: object, *arguments: str):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            command = [python, BENCHMARK_DIRECTORY / "worker.py", *arguments]
            process = subprocess.Popen(command, cwd=work, env=os.environ | OFFLINE_ENV, **pipes)
            return partial(time_in_worker, stack.enter_context(process))

        client, _ = stack.enter_context(
            common.run_server(work / "served", *(f"--model={m}" for m in MODELS))
        )
        tools = {}
        for model, peer_name in PEERS.items():
            tools[f"`{model}`, Python"] = start_worker(sys.executable, model)
            tools[f"`{model}`, HTTP"] = partial(time_over_http, client, model)
            for precision, name in PRECISIONS.items():
                tools[f"YOLO{peer_name[4:]} {name}"] = tool = start_worker(
                    peer, peer_name, precision
                )
                tool([])  # waits for its export, which the next one shares
        times = defaultdict(lambda: defaultdict(list))
        for tool in tools.values():
            tool(cases["Small, 1 leaf"][:3] + cases["Small, batch"])
        # Interleaved photo by photo, so that changes in the machine's speed affect all tools.
        for case, sources in [*cases.items()] * ROUNDS:
            for source, (name, tool) in product(sources, tools.items()):
                times[name][case] += tool([source])
    return {
        name: 1000 * np.array([*map(np.median, values.values())]) for name, values in times.items()
    }


def measure_cold(cases: dict[str, list[Path]], work: Path, peer: Path) -> str:
    """Return the table of shell times, process start-up included."""

    def time_yolo(directory: str, source: Path) -> tuple[float, float]:
        options = f"model={directory}", f"source={source}", "save=False", "verbose=False"
        command = peer.with_name("yolo"), "detect", "predict", *options
        return common.time_process(*command, cwd=work, env=os.environ | OFFLINE_ENV)

    tools = {}
    for model, peer_name in PEERS.items():
        tools[f"`{model}`"] = partial(
            common.time_command, "diagnose", "--json", "--tiles", "off", "--model", model
        )
        for name, suffix in (("default", ""), ("INT8", "_int8")):
            tools[f"YOLO{peer_name[4:]} {name}"] = partial(
                time_yolo, f"{peer_name}{suffix}_openvino_model"
            )
    names = "Small, 1 leaf", "12 MP, 20", "Small, batch", "12 MP, batch"
    runs = [
        [[tool(cases[n][0]) for n in names] for tool in tools.values()] for _ in range(COLD_RUNS)
    ]
    rows = [
        (name, *(f"{seconds:.2f}" for seconds in values[:, 0]), f"{values[:, 1].max():.0f}")
        for name, values in zip(tools, np.min(runs, axis=0), strict=True)
    ]
    header = "Seconds", "1 small photo", "1 of 12 MP", "32 small", "20 of 12 MP", "Peak MB"
    return format_table(header, rows)


def measure_speed(data: Path, work: Path, peer: Path):
    """Yield the tables of warm times, speed ratios, lower bounds and cold times."""
    cases = build_cases(data, work)
    photos = write_distinct_copies(
        sorted((data / "plantdoc/train/images").iterdir()), 32, work / "int8/images"
    )
    settings = {"path": str(photos.parent), "train": "images", "val": "images", "names": ["leaf"]}
    (work / "calibration.yaml").write_text(json.dumps(settings))
    times = measure_warm(cases, work, peer)
    ratios = {
        f"`{model}` against YOLO{peer_name[4:]} {name}": times[f"YOLO{peer_name[4:]} {name}"]
        / times[f"`{model}`, Python"]
        for model, peer_name in PEERS.items()
        for name in PRECISIONS.values()
    }
    for name, title, rows, digits in (
        ("warm", "ms per photo", times, 1),
        ("ratios", "Times as fast", ratios, 2),
    ):
        cells = [(tool, *(f"{value:.{digits}f}" for value in row)) for tool, row in rows.items()]
        yield name, format_table([title, *cases], cells)
    yield "lower-bound", measure_lower_bound(cases["Small, 1 leaf"], cases["12 MP, 1 leaf"])
    yield "cold", measure_cold(cases, work, peer)
