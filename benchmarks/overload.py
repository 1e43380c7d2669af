"""The HTTP API under overload, with broken uploads.

Usage: python benchmarks/overload.py PHOTOS

The clients run on the server's client_responses cores, so the results are pessimistic.
"""

import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
from common import run_server

from leafscope.imaging.discovery import find_photos

CLIENT_COUNT, DURATION_SECONDS = 32, 60


def run_load_test(photos: list[Path], client: httpx.Client, server: psutil.Process) -> None:
    """Upload from many clients, a tenth of the files broken; print latency and memory."""
    contents, deadline = (
        [photo.read_bytes() for photo in photos],
        time.monotonic() + DURATION_SECONDS,
    )

    def send_requests(seed: int) -> list[tuple[int, float]]:
        rng, responses = np.random.default_rng(seed), []
        while time.monotonic() < deadline:
            content = contents[rng.integers(len(contents))]
            if rng.random() < 0.1:
                content = (b"", content[:2000], rng.bytes(9000))[rng.integers(3)]
            response = client.post("api/diagnose", files={"photo": content})
            responses.append((response.status_code, response.elapsed.total_seconds()))
            time.sleep(float(response.headers.get("retry-after", 0)))
        return responses

    health, memory = [], []
    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        results = pool.map(send_requests, range(CLIENT_COUNT))
        while time.monotonic() < deadline:
            time.sleep(0.2)
            health.append(client.get("health").raise_for_status().elapsed.total_seconds())
            memory.append(server.memory_info().rss / 1e6)
        responses = [response for client_responses in results for response in client_responses]
    print("Statuses:", dict(Counter(status for status, _ in responses)))
    for name, times in (("503", [t for s, t in responses if s == 503] or [0]), ("Health", health)):
        print(f"{name}: median {1000 * np.median(times):.0f} ms, worst {1000 * max(times):.0f} ms")
    print("MB, in sixths of the run:", [round(max(part)) for part in np.array_split(memory, 6)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, run_server(Path(directory)) as connection:
        run_load_test(list(find_photos(Path(sys.argv[1]))), *connection)
