import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from diagnosis.stand_in_models import draw_leaf, write_classifier
from imaging.image_factory import create_test_image, encode_image
from PIL import Image

import leafscope


def parse_json_lines(output):
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    create_test_image().save("blank.jpg")
    return tmp_path


def test_json_has_the_documented_keys_and_equals_to_dict(run_cli, mildew_photo):
    status, output, _ = run_cli("diagnose", mildew_photo, "--json")
    (result,) = parse_json_lines(output)
    assert status == 0 and result == leafscope.diagnose(mildew_photo).to_dict()
    assert (result["schema"], result["model"], result["source"]) == (1, "field", str(mildew_photo))
    assert (result["width"], result["height"]) == Image.open(mildew_photo).size
    leaf = result["leaves"][0]
    assert len(leaf["box"]) == 4 and 0 < leaf["score"] <= 1 and len(leaf["candidates"]) == 5
    assert leaf["candidates"][0] == {"label": leaf["label"], "probability": leaf["confidence"]}


def test_unreadable_photos_are_reported_without_stopping(run_cli, working_directory):
    Path("empty.jpg").touch()
    Path("cut.jpg").write_bytes(encode_image(create_test_image((400, 300)))[:2000])
    Path("nothing").mkdir()
    names = ["empty.jpg", "cut.jpg", "blank.jpg", "gone.jpg", "nothing"]
    status, output, _ = run_cli("diagnose", *names, "--json", "--out", "out", "--csv", "a.csv")
    results = parse_json_lines(output)
    assert status == 1 and [result["source"] for result in results] == names
    assert [r["status"] for r in results] == ["error", "error", "no_leaf", "error", "error"]
    for result, cause in zip(
        results, ["empty", "truncated", "", "no such", "no photos"], strict=True
    ):
        assert cause in result.get("error", "") and result["label"] is None
    assert len(Path("a.csv").read_text().splitlines()) == 6
    assert len(list(Path("out").glob("[!.]*"))) == 1


def test_unusual_file_names_get_distinct_annotated_images(run_cli, working_directory):
    names = [
        "a/IMG_0001.jpg",
        "b/IMG_0001.jpg",
        "leaf.jpg?w=300&h=200",
        "UP.JPG",
        "é é.jpg",
        "\udce9.jpg",
    ]
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(encode_image(create_test_image(), "PNG"))
    for system_file in ("Thumbs.db", ".DS_Store", "._x.jpg"):
        Path(system_file).write_text("junk")
    # The second run replaces the annotated images, and does not read them as photos.
    for _ in range(2):
        status, output, _ = run_cli("diagnose", ".", "--out", "out", "--csv", "a.csv")
        assert status == 0 and "7 photos" in output
    image_paths = list(Path("out").glob("[!.]*"))
    assert len(image_paths) == 7 and all(Image.open(path).format == "JPEG" for path in image_paths)


def test_file_names_are_escaped_in_csv_and_table(run_cli, working_directory):
    for name in ("=1+1.jpg", "[bold]\x1b.jpg"):
        shutil.copy("blank.jpg", name)
    _, output, _ = run_cli("diagnose", "=1+1.jpg", "[bold]\x1b.jpg", "--csv", "a.csv")
    assert "[bold]?.jpg" in output
    assert Path("a.csv").read_text().splitlines()[1].startswith("'=1+1.jpg,no_leaf")


def test_csv_has_one_row_per_leaf_and_table_describes_the_disease(
    run_cli, mildew_photo, working_directory
):
    _, output, _ = run_cli("diagnose", mildew_photo, "--csv", "a.csv")
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    leaves = leafscope.diagnose(mildew_photo).leaves
    assert [(r["label"], float(r["x1"])) for r in rows] == [
        (leaf.label, leaf.box[2]) for leaf in leaves
    ]
    assert "Podosphaera" in output and "confused" in output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--crop", "durian"], "it knows: apple"),
        (["--model", "nowhere"], "shipped model (fast, field"),
        (["--min-score", "nan"], "from 0 to 1"),
        (["--csv", "blank.jpg"], "a photo's name"),
        (["--out", "blank.jpg/out"], "blank.jpg is not a directory"),
        (["--nonsense"], "No such option"),
    ],
)
def test_usage_error_exits_with_2(arguments, cause, run_cli, working_directory):
    original = Path("blank.jpg").read_bytes()
    status, output, error = run_cli("diagnose", "blank.jpg", "--json", *arguments)
    assert (status, output) == (2, "") and cause in error
    assert Path("blank.jpg").read_bytes() == original


def test_diagnosis_loads_no_heavy_library_and_sends_no_usage_data(working_directory):
    script = (
        "import os, sys, leafscope; leafscope.diagnose('blank.jpg');"
        "print({'torch', 'sklearn', 'scipy'} & set(sys.modules),"
        "os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    output = subprocess.run([sys.executable, "-c", script], env={}, capture_output=True, text=True)
    assert output.stdout == "set() 1\n"


def test_table_and_csv_give_the_partial_answer(run_cli, working_directory):
    thresholds = {"confidence": 0.7, "crop_confidence": 0.9}
    model = write_classifier(working_directory / "model", label_index=[1, 2], thresholds=thresholds)
    Image.fromarray(draw_leaf()).save("a.png")
    _, output, _ = run_cli("diagnose", "a.png", "--model", model, "--csv", "a.csv")
    assert "Fig, diseased, cause unknown" in output
    assert (
        Path("a.csv").read_text().strip().endswith("low_confidence,fig,diseased,fig,diseased,1.0")
    )
