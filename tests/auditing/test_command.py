"""The audit end to end: the command, its JSON output and its report."""

import base64
import io
import json
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from inference.stand_in_bundle import substitute_bundle
from PIL import Image, ImageOps

import leafscope
from leafscope.auditing.api import extract_features
from leafscope.auditing.report import AuditGallery
from leafscope.auditing.samples import AuditSample
from leafscope.core.types import Sample

from .textures import SIZE, create_texture, save_image


def read_files(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_every_unreadable_file_is_listed_and_the_dataset_is_unchanged(run_cli, tmp_path):
    root = tmp_path / "leaves"
    save_image(root / "train/<b>/=1+1.jpg", create_texture(0))
    save_image(root / "test/<b>/<i>.jpg", ImageOps.mirror(create_texture(0)))
    save_image(root / "train/rust/a.jpg", create_texture(1))
    for index in range(12):
        (root / f"train/rust/empty{index}.jpg").touch()
    before = read_files(root)
    status, output, error_output = run_cli("audit", root, "--json", "--out", tmp_path / "report")
    report = json.loads(output)
    assert (status, report["schema"], report["photos"]) == (1, 1, {"train": 2, "test": 1})
    assert [case["failed"] for case in report["problems"]] == [True] * 12
    assert "train/rust/empty11.jpg: the file is empty" in error_output
    assert [(c["name"], c["missing_from"], c["rare"]) for c in report["classes"]] == [
        ("<b>", [], True),
        ("rust", ["test"], True),
    ]
    assert json.loads((tmp_path / "report/report.json").read_text()) == report
    page = (tmp_path / "report/report.html").read_text()
    assert "test/&lt;b&gt;/&lt;i&gt;.jpg" in page and "<i>" not in page
    assert page.count("data:image/jpeg") == 2 and "Not checked" in page and "empty11" in page
    assert read_files(root) == before


def test_box_problems_and_conflicts_are_reported(run_cli, tmp_path):
    root = tmp_path / "leaves"
    rows = {
        "a": (create_texture(0), ["0 .25 .5 .3 .4", "1 .75 .5 .3 .4"]),
        "b": (ImageOps.mirror(create_texture(0)), ["0 .75 .5 .3 .4", "0 .25 .5 .3 .4"]),
        "c": (
            create_texture(1),
            ["0 .5 .5 .4 .4", "0 .5 .5 .41 .4", "1 .95 .2 .3 .2", "1 .1 .1 .01 .1"],
        ),
        "d": (create_texture(2), ["0 .5 .5 .4 .4", "1 .5 .5 .4 .4", "0 .2 .2 0 .1"]),
        "e": (create_texture(3), []),
    }
    (root / "labels").mkdir(parents=True)
    (root / "classes.txt").write_text("rust\nhealthy")
    for name, (image, lines) in rows.items():
        save_image(root / f"images/{name}.jpg", image)
        (root / f"labels/{name}.txt").write_text("\n".join(lines))
    status, output, _ = run_cli("audit", root, "--out", tmp_path / "report")
    assert status == 0
    assert "images/a.jpg: healthy, but images/b.jpg: rust" in output
    report = json.loads((tmp_path / "report/report.json").read_text())
    assert [(c["first"]["path"], c["second"]["box"]) for c in report["conflicts"]] == [
        ("images/a.jpg", [19.2, 43.2, 76.8, 100.8]),
        ("images/d.jpg", [57.6, 43.2, 134.4, 100.8]),
    ]
    assert {case["problem"]: case["subject"] for case in report["problems"]} == {
        "Boxes drawn twice": "images/c.jpg",
        "Boxes under 3 pixels wide or high": "images/c.jpg",
        "Clipped boxes that reach outside the photo": "images/c.jpg",
        "Skipped boxes under one pixel wide or high inside the photo": "images/d.jpg",
    }


def test_stacks_without_rgb_bands_are_audited(tmp_path):
    root = tmp_path / "leaves"
    for name, seed in {"rust/a": 0, "rust/b": 1, "healthy/c": 0}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        planes = np.moveaxis(np.asarray(create_texture(seed)), 2, 0)[:2].astype(np.uint16) * 200
        tifffile.imwrite(root / f"{name}.tif", planes, photometric="minisblack")
    (conflict,) = leafscope.audit(root, out=tmp_path / "report").conflicts
    assert (conflict.first.path, conflict.second.path) == ("healthy/c.tif", "rust/a.tif")
    mismatched = leafscope.audit(root, camera=leafscope.Camera(bands=("nir",)))
    assert [case.failed for case in mismatched.problems] == [True] * 3


def test_invalid_arguments_exit_with_status_2(run_cli, tmp_path):
    save_image(tmp_path / "rust/a.jpg", create_texture(0))
    status, _, error_output = run_cli("audit", tmp_path, "--out", tmp_path / "report")
    assert (
        status == 2
        and "outside the data set" in error_output
        and not (tmp_path / "report").exists()
    )
    status, _, error_output = run_cli("audit", tmp_path / "absent")
    assert status == 2 and "no such file or directory" in error_output


@pytest.mark.integration
def test_torch_is_not_loaded(tmp_path):
    save_image(tmp_path / "rust/a.jpg", create_texture(0))
    code = "import leafscope, sys; leafscope.audit(sys.argv[1]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, tmp_path]).returncode == 0


def test_audit_accepts_an_encoder_with_other_dimensions(tmp_path, monkeypatch):
    substitute_bundle(monkeypatch, tmp_path, block_channels=32, patch_size=8)
    for index in range(10):
        save_image(tmp_path / f"leaves/class{index % 2}/{index}.jpg", create_texture(index))
    assert leafscope.audit(tmp_path / "leaves").labels_checked == 10


def test_report_shows_the_backgrounds_that_were_tested(tmp_path):
    path = save_image(tmp_path / "a.jpg", create_texture(0))
    samples = [AuditSample("a.jpg", "all", Sample(path, SIZE, label="rust"))]
    _, features, _ = extract_features(samples, leafscope.Camera())
    gallery = AuditGallery(samples, features, {"rust": [0]}, leafscope.Camera())
    with Image.open(io.BytesIO(base64.b64decode(gallery.render_backgrounds("rust")))) as strip:
        assert strip.size == (668, 80)
