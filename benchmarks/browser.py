"""The exported files against their models, in ONNX Runtime and in examples/browser.html."""

import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from common import BENCHMARK_DIRECTORY, MODELS, format_table, open_browser_page

import leafscope

PHOTO_STEP = 12  # of the test photos


class SilentHandler(SimpleHTTPRequestHandler):
    """A static file handler that logs nothing."""

    def log_message(self, *_) -> None:
        """Discard the log line."""
        pass


def diagnose_in_browser(site: Path, model_path: Path, photos: list[Path]) -> list[dict]:
    """Return the page's output for each photo, and save a screenshot beside `model_path`."""
    outputs = []
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(SilentHandler, directory=site)) as server,
        open_browser_page(viewport={"width": 700, "height": 800}) as page,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{server.server_port}/browser.html")
        for control, path in (("#model", model_path), *(("#photo", photo) for photo in photos)):
            page.set_input_files(control, path)
            page.wait_for_selector("#answer[aria-busy=false]")
            assert not (text := page.inner_text("#answer")).startswith("Error"), text
            outputs.append(page.eval_on_selector("#answer", "line => ({...line.dataset})"))
        page.screenshot(path=model_path.with_suffix(".png"))
        server.shutdown()
    return outputs[1:]


def measure_exports(data: Path, work: Path):
    """Yield the table of each exported file's size, parity and browser latency."""
    (site := work / "site").mkdir(exist_ok=True)
    shutil.copy(BENCHMARK_DIRECTORY.parent / "examples/browser.html", site)
    subprocess.run(["npm", "install", "--silent", "--prefix", site, "onnxruntime-web"], check=True)
    photos, rows = sorted((data / "plantdoc/test/images").iterdir())[::PHOTO_STEP], []
    for model in MODELS:
        exported = leafscope.export(model, out=work / f"{model}.onnx", check=photos, overwrite=True)
        outputs = diagnose_in_browser(site, exported.path, photos)
        expected = leafscope.diagnose(photos, model=model)
        match_count = sum(
            (output["status"], output["label"] or None) == (result.status, result.label)
            for output, result in zip(outputs, expected, strict=True)
        )
        size = f"{exported.path.stat().st_size / 1e6:.1f}"
        passed = f"{exported.checked_count - len(exported.mismatches)} of {exported.checked_count}"
        latency = f"{np.median([float(output['ms']) for output in outputs]):.0f}"
        rows.append((f"`{model}`", size, passed, f"{match_count} of {len(outputs)}", latency))
    header = "File", "MB", "Passes the check", "Same decision in Chromium", "ms in Chromium"
    yield "export", format_table(header, rows)
