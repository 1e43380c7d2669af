"""The shipped model on real leaves of the training split; `valid` is kept for benchmarks."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from imaging.image_factory import create_test_image, encode_with_orientation
from PIL import Image, ImageDraw
from scipy import ndimage

import leafscope
from leafscope.core.errors import DatasetError, ImageError, ModelError


@pytest.fixture(scope="module")
def labelled_leaves(data):
    """Photo, mask codes and percent of the leaves held out of training, by ascending severity."""
    leaves = []
    for photo in sorted((data / "coffee-masks/train/images").glob("*.jpg"))[::6]:
        codes = np.asarray(Image.open(photo.parents[1] / f"masks/{photo.stem}.png"))
        leaves.append((photo, codes, 100 * (codes == 2).sum() / (codes > 0).sum()))
    return sorted(leaves, key=lambda leaf: leaf[2])


@pytest.fixture(scope="module")
def sample_leaves(labelled_leaves):
    """Six leaves that span the range of severity."""
    return [labelled_leaves[index] for index in (0, 20, 28, 36, 42, 46)]


def approximate_percent(percent):
    """Return a wide tolerance, since the masks of faint rust vary in how much halo they include."""
    return pytest.approx(percent, rel=0.35, abs=0.6)


def write_mask_dataset(directory, leaves, transform_codes=lambda codes: codes):
    directory.mkdir()
    for photo, codes, _ in leaves:
        shutil.copy(photo, directory)
        Image.fromarray(transform_codes(codes)).save(directory / f"{photo.stem}_mask.png")
    return directory


def test_trial_continues_after_an_unreadable_photo(run_cli, sample_leaves, tmp_path):
    photos = [leaf[0] for leaf in sample_leaves[::2]]
    (tmp_path / "empty.jpg").touch()
    rows = [
        f"{photo.name};p1;=A1;{day}/05/2024;x"
        for photo, day in zip(photos, (3, 13, 23), strict=True)
    ]
    (tmp_path / "trial.csv").write_text("\n".join(["Photo;Plant;Treatment;Date;leaf", *rows]))
    status, output, _ = run_cli(
        *("severity", "measure", tmp_path / "empty.jpg", *photos, "--json", "--pixels-per-mm", 5),
        *("--table", tmp_path / "trial.csv", "--csv", tmp_path / "l.csv", "--out", tmp_path / "o"),
    )
    failed, *measured = map(json.loads, output.splitlines())
    assert (status, failed["error"], failed["severity_percent"]) == (1, "the file is empty", None)
    for line, (_, codes, percent) in zip(measured, sample_leaves[::2], strict=True):
        assert line["severity_percent"] == approximate_percent(percent)
        assert line["leaf_area_mm2"] == pytest.approx(np.count_nonzero(codes) / 25, rel=0.04)
    rows = list(csv.DictReader((tmp_path / "l.csv").read_text().splitlines()))
    assert [row["day"] for row in rows] == ["", "0.0", "10.0", "20.0"]
    assert (rows[1]["treatment"], rows[1]["table_leaf"], rows[1]["leaf"]) == ("'=A1", "x", "1")
    (plant,) = csv.DictReader((tmp_path / "o/audpc.csv").read_text().splitlines())
    expected = np.dot([5, 10, 5], [line["severity_percent"] for line in measured])
    assert float(plant["audpc"]) == pytest.approx(expected)
    assert len(list((tmp_path / "o").glob("*.leafscope.*"))) == 6


def test_scan_measures_each_leaf_in_reading_order(sample_leaves):
    scan = Image.new("RGB", (2480, 3508), "white")
    for index, (photo, codes, _) in enumerate(sample_leaves):
        leaf = Image.open(photo).resize((1152, 576))
        mask = Image.fromarray(codes > 0).convert("L").resize(leaf.size)
        scan.paste(leaf, (60 + index % 2 * 1200, 200 + index // 2 * 900), mask)
    ImageDraw.Draw(scan).rectangle((200, 3100, 1400, 3250), "#404040")
    result = leafscope.severity.measure(scan, dpi=300)
    assert [leaf.severity_percent for leaf in result.leaves] == [
        approximate_percent(leaf[2]) for leaf in sample_leaves
    ]
    area = sum(np.count_nonzero(leaf[1]) for leaf in sample_leaves) * (1.5 * 25.4 / 300) ** 2
    assert result.to_dict()["leaf_area_mm2"] == pytest.approx(area, rel=0.04)


def test_exif_rotated_photo_gives_an_upright_mask(sample_leaves):
    photo, codes, percent = sample_leaves[-1]
    result = leafscope.severity.measure(encode_with_orientation(Image.open(photo), 6))
    assert result.severity_percent == approximate_percent(percent)
    assert (np.asarray(result.mask()) == codes).mean() > 0.97


def test_single_infrared_band_is_measured(sample_leaves):
    _, codes, percent = sample_leaves[-1]
    texture = np.asarray(Image.open(sample_leaves[-1][0]))[..., 1] / 255
    band = np.array([3000, 44000, 22000])[codes] * (0.8 + 0.4 * texture)
    camera = leafscope.Camera(bands=("nir",))
    result = leafscope.severity.measure(band.astype(np.uint16), camera=camera)
    assert result.severity_percent == approximate_percent(percent)


@pytest.mark.parametrize(
    "image",
    [
        Image.new("RGB", (640, 480), "#3a7d2c"),
        create_test_image((640, 480)),
        Image.new("L", (1, 3000)),
    ],
)
def test_image_without_a_leaf_has_no_severity(image):
    assert leafscope.severity.measure(image).severity_percent is None


def test_thumbnail_is_withheld(sample_leaves):
    result = leafscope.severity.measure(Image.open(sample_leaves[-1][0]).resize((128, 64)))
    assert (result.severity_percent, result.reason) == (None, "too_small")


def test_mildew_is_not_reported_as_healthy(mildew_photo):
    percent = leafscope.severity.measure(mildew_photo).severity_percent
    assert percent is None or percent > 5


def test_diagnose_adds_severity_only_on_request(run_cli, sample_leaves, tmp_path):
    photo, _, percent = sample_leaves[-1]
    assert "severity_percent" not in leafscope.diagnose(photo).to_dict()["leaves"][0]
    status, output, _ = run_cli("diagnose", photo, "--severity", "--json", "--csv", tmp_path / "l")
    row = next(csv.DictReader((tmp_path / "l").read_text().splitlines()))
    assert status == 0
    assert json.loads(output)["leaves"][0]["severity_percent"] == approximate_percent(percent)
    assert float(row["severity_percent"]) == approximate_percent(percent)


@pytest.mark.integration
def test_evaluate_reports_agreement(run_cli, sample_leaves, tmp_path):
    directory = write_mask_dataset(tmp_path / "set", sample_leaves)
    status, output, _ = run_cli(
        "evaluate", directory, "--model", "severity", "--json", "--out", tmp_path
    )
    metrics = json.loads(output)["metrics"]
    assert status == 0 and "Largest errors" in (tmp_path / "report.html").read_text("utf-8")
    for name, minimum in {"concordance": 0.9, "lesion_iou": 0.7, "leaf_iou": 0.96}.items():
        low, high = metrics[name]["interval"]
        assert low <= metrics[name]["value"] <= high and metrics[name]["value"] > minimum


@pytest.mark.integration
def test_fit_learns_wider_lesion_masks_without_torch(labelled_leaves, sample_leaves, tmp_path):
    def dilate_lesions(codes):
        return np.where(ndimage.maximum_filter(codes == 2, 9) & (codes > 0), 2, codes)

    directory = write_mask_dataset(
        tmp_path / "set", [*sample_leaves[1:], labelled_leaves[1]], dilate_lesions
    )
    (directory / f"{labelled_leaves[1][0].stem}_mask.png").write_bytes(b"")
    script = "import sys; sys.modules['torch'] = None; import leafscope.cli.app as a; a.main()"
    command = [sys.executable, "-c", script, "severity", "fit", directory, "--out", tmp_path / "m"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1 and "the file is empty" in process.stderr
    assert "Cross-validated: concordance" in process.stdout

    model = leafscope.severity.load(tmp_path / "m")
    assert model.spec.fit.lesion_iou > model.spec.fit.lesion_iou_before + 0.05
    photo, codes, _ = labelled_leaves[44]
    expected = 100 * (dilate_lesions(codes) == 2).sum() / (codes > 0).sum()
    fitted, shipped = model.measure(photo), leafscope.severity.measure(photo)
    assert abs(fitted.severity_percent - expected) < abs(shipped.severity_percent - expected)
    assert (tmp_path / "m/encoder.onnx").exists()
    with pytest.raises(ImageError, match="expected 3 bands"):
        model.measure(Image.open(photo).convert("L"))
    with pytest.raises(ModelError, match="severity measure"):
        leafscope.load(tmp_path / "m")


def test_too_few_masks_are_rejected(sample_leaves, tmp_path):
    with pytest.raises(DatasetError, match="at least 5"):
        leafscope.severity.fit(
            write_mask_dataset(tmp_path / "set", sample_leaves[:2]), out=tmp_path / "m"
        )


def test_outputs_never_replace_the_trial_table(run_cli, tmp_path):
    table, text = tmp_path / "audpc.csv", "photo,plant,day\na.jpg,1,0\n"
    table.write_text(text)
    Image.new("RGB", (64, 64)).save(photo := tmp_path / "a.jpg")
    for destination in (["--csv", table], ["--out", tmp_path]):
        options = "--table", table, *destination, "--overwrite"
        status, _, error = run_cli("severity", "measure", photo, *options)
        assert status == 2 and "is an input" in error and table.read_text() == text
