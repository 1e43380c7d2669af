"""Shared benchmark helpers: generated inputs, timed processes and Markdown tables."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image
from playwright.sync_api import sync_playwright

BENCHMARK_DIRECTORY = Path(__file__).parent.resolve()
MODELS = ("field", "fast")
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table whose columns after the first are right-aligned."""
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:]])


def write_enlarged_copies(photos: Sequence[Path], directory: Path) -> list[Path]:
    """Write 12-megapixel copies, with noise so that their file size is that of phone photos."""
    directory.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).normal(0, 4, (3024, 4032, 1)).astype(np.int16)
    copies = [directory / f"{photo.stem}.jpg" for photo in photos]
    for photo, copy in zip(photos, copies, strict=True):
        if not copy.exists():
            pixels = np.asarray(Image.open(photo).convert("RGB").resize((4032, 3024))) + noise
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(copy, quality=92)
    return copies


def write_distinct_copies(photos: Sequence[Path], count: int, directory: Path) -> Path:
    """Write `count` images. Repeats are rotated, because commands skip exact duplicates."""
    directory.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        repeat, photo_index = divmod(index, len(photos))
        if not (path := directory / f"{index}.jpg").exists():
            Image.open(photos[photo_index]).rotate(7 * repeat).save(path, quality=90)
    return directory


def time_process(*command: object, **options) -> tuple[float, float]:
    """Run `command`, and return its seconds and peak megabytes."""
    start = time.perf_counter()
    wrapped = [sys.executable, BENCHMARK_DIRECTORY / "peak_memory.py", *map(str, command)]
    output = subprocess.run(wrapped, check=True, stdout=subprocess.PIPE, **options)
    return time.perf_counter() - start, float(output.stdout)


def time_command(*arguments: object) -> tuple[float, float]:
    """Run `leafscope` with `arguments`, and return its seconds and peak megabytes."""
    return time_process(Path(sys.executable).with_name("leafscope"), *arguments)


@contextmanager
def open_browser_page(**options):
    """Yield a Playwright page in the system's Chromium."""
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE_FLAGS)
        yield browser.new_page(**options)


@contextmanager
def run_server(workspace: Path, *options: str):
    """Start a server on loopback, and yield an HTTP client and the server's process."""
    command = [sys.executable, "-m", "leafscope", "serve", "--port", "0", "--workspace", workspace]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server:
        url = next(line for line in server.stdout if "http://" in line).strip()
        try:
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                client.get("health")
                yield client, psutil.Process(server.pid)
        finally:
            server.kill()
