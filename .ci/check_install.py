"""Run the main features with an installed Leafscope's Python, outside the checkout.

Every direct dependency is used, so that a lower bound that does not work fails here.
"""

import io
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps

import leafscope
from leafscope.datasets import read_dataset
from leafscope.imaging.metadata.exif import read_capture_metadata

EXECUTABLE = Path(sys.executable).with_name("leafscope")
HEIC = Path(__file__).resolve().with_name("gradient.heic")  # 96 x 64 pixels, with a GPS position
DATA = Path(sys.argv[1]).resolve()
PHOTOS = sorted(DATA.glob("plantdoc/valid/images/*.jpg"))[:3]
VOC = """<annotation><size><width>99</width><height>99</height></size><object><name>tomato/healthy
</name><bndbox><xmin>5</xmin><ymin>5</ymin><xmax>90</xmax><ymax>90</ymax></bndbox></object>
</annotation>"""


def run_command(*arguments):
    """Return the standard output of `leafscope` with `arguments`."""
    return subprocess.check_output([EXECUTABLE, *arguments], encoding="utf-8")


def run_json_command(*arguments):
    """Return the JSON lines that `leafscope` prints with `arguments`."""
    return [json.loads(line) for line in run_command(*arguments, "--json").splitlines()]


def write_dataset():
    """Write twelve generated images in two classes to `set`."""
    for index in range(12):
        name, colour = (("ok", "lime"), ("spot", "brown"))[index % 2]
        Path("set", name).mkdir(exist_ok=True, parents=True)
        noise = Image.fromarray(np.random.default_rng(index).integers(0, 256, (9, 9), np.uint8))
        image = ImageOps.colorize(noise.resize((99, 99)), "green", colour)
        image.save(f"set/{name}/{index}.png")


def check_package():
    """Check that the wheel is installed, without PyTorch, and within its size limit."""
    package = Path(leafscope.__file__).parent
    assert package.is_relative_to(sys.prefix), f"{package} is not an installed copy"
    assert find_spec("torch") is None, "the base install pulled in PyTorch"
    assert sum(file.stat().st_size for file in package.glob("models/*/*")) < 40e6


def check_commands():
    """Run `diagnose`, `evaluate` and `teach` from the shell."""
    Path("images/no_leaf").mkdir(parents=True)
    Image.new("RGB", (320, 240), "grey").save("images/no_leaf/blank.jpg")
    blank, *results = run_json_command("diagnose", "images", *PHOTOS, "--out", "out")
    assert blank["status"] == "no_leaf"
    assert len(results) == len(PHOTOS) and all(result["leaves"] for result in results)
    assert len(list(Path("out").glob("[!.]*"))) == 1 + len(PHOTOS)
    (report,) = run_json_command("evaluate", "images", "--out", "report")
    assert report["metrics"]["no_leaf_found"]["value"] == 1
    assert "Cross-validated" in run_command("teach", "set", "--out", "taught")
    assert "--healthy" in run_command("teach", "--help")
    usage_error = subprocess.run([EXECUTABLE, "teach", "set"], capture_output=True)
    assert usage_error.returncode == 2, usage_error.stderr


def check_formats():
    """Decode each image format that needs a codec package."""
    image = Image.open(PHOTOS[0]).resize((96, 64))
    pixels = np.asarray(image).astype(np.uint16) * 257
    tifffile.imwrite("deep.tif", pixels, photometric="rgb", compression="lzw")
    Path("deep.png").write_bytes(imagecodecs.png_encode(pixels))
    for name in ("lossy.avif", "lossy.webp"):
        image.save(name)
    for path in (HEIC, "deep.tif", "deep.png", "lossy.avif", "lossy.webp"):
        assert leafscope.diagnose(path, model="fast").width == 96


def check_datasets():
    """Read and write the annotation formats."""
    Path("voc").mkdir()
    Image.open(PHOTOS[0]).resize((99, 99)).save("voc/leaf.jpg")
    Path("voc/leaf.xml").write_text(VOC)
    assert len(leafscope.evaluate("voc", model="fast").outcomes) == 1
    session = leafscope.label("set")
    session.import_labels("set")
    for layout in ("yolo", "coco"):
        assert session.export(layout, layout) == 12
        assert set(read_dataset(layout).labels) == {"ok", "spot"}


def check_tasks():
    """Run the other features from Python."""
    model = leafscope.anomaly.fit("set/ok", out="anomaly")
    assert all(result.score is not None for result in model.score("set/ok"))
    assert leafscope.load("taught").spec.taught.healthy == ("ok",)
    assert not any(result.error for result in leafscope.severity.measure("set/ok"))
    assert leafscope.survey("set/ok", out="survey").diagnosed == 6
    assert leafscope.audit("set", out="audit").photos == {"all": 12}
    assert len(run_json_command("cluster", "set", "--k", "2")) >= 1
    for name in ("fast", "taught"):
        assert leafscope.export(name, out=f"{name}.onnx", check=PHOTOS).mismatches == ()


def check_server():
    """Start the server, and check its routes."""
    token = "install-check-token"
    command = [EXECUTABLE, "serve", "--port", "0", "--workspace", "workspace", "--token", token]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            url = next(line for line in server.stdout if b"http://" in line).decode()
            check_routes(url.strip().partition("#")[0], token)
        finally:
            server.kill()


def check_routes(base_url, token):
    """Diagnose, upload, label and teach over HTTP."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send_request(path, body=None, method=None):
        content_type, data = "application/json", None
        if isinstance(body, Path):
            content_type = "multipart/form-data; boundary=part-boundary"
            disposition = f'Content-Disposition: form-data; name="photo"; filename="{body.name}"'
            data = f"--part-boundary\r\n{disposition}\r\n\r\n".encode() + body.read_bytes()
            data += b"\r\n--part-boundary--\r\n"
        elif body is not None:
            data = json.dumps(body).encode()
        headers = {"authorization": f"Bearer {token}", "content-type": content_type}
        request = urllib.request.Request(base_url + path, data, headers, method=method)
        with opener.open(request, timeout=60) as response:
            is_json = response.headers.get_content_type() == "application/json"
            return json.load(response) if is_json else response.read()

    def wait_for_project():
        while (state := send_request("api/projects/bean"))["progress"]:
            time.sleep(0.1)
        assert not state["error"], state["error"]
        return state

    assert (
        b"Leafscope" in send_request("")
        and "/api/diagnose" in send_request("openapi.json")["paths"]
    )
    diagnosis = send_request("api/inspect", PHOTOS[0])["diagnosis"]
    assert send_request("api/diagnose?severity=true", PHOTOS[0])["label"] == diagnosis["label"]
    assert send_request("api/pool", [diagnosis])["status"] and send_request("api/csv", [diagnosis])
    send_request("api/projects", {"name": "bean"})
    for path in (HEIC, *sorted(Path("set").glob("*/*.png"))[3:9]):
        assert send_request("api/projects/bean/photos", path) == b""
    (stored,) = Path("workspace").rglob("*.heic")
    assert read_capture_metadata(HEIC).latitude and read_capture_metadata(stored).latitude is None
    for index, question in enumerate(wait_for_project()["questions"]):
        route = f"api/projects/bean/photos/{question['id']}"
        assert Image.open(io.BytesIO(send_request(route))).format == "JPEG"
        send_request(f"{route}/labels", {"labels": ["AB"[index % 2]]}, "PUT")
    send_request("api/projects/bean/teach", {"healthy": ["A"]})
    assert wait_for_project()["taught"]["healthy"] == ["A"]


check_package()
with tempfile.TemporaryDirectory() as directory, chdir(directory):
    write_dataset()
    for check in (check_commands, check_formats, check_datasets, check_tasks, check_server):
        check()
print("The installed package works without PyTorch.")
