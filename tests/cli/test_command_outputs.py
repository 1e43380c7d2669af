"""No command destroys a file under default settings."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from imaging.capture_factory import create_scene, write_planes
from imaging.image_factory import create_test_image
from PIL import Image

import leafscope
from leafscope.imaging.discovery import find_photos


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_files(directory="."):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def copy_leaves(data, directory, start, count):
    for source_class, class_name in (("healthy", "apple___healthy"), ("rust", "apple___rust")):
        Path(directory, class_name).mkdir(parents=True)
        photos = sorted((data / "coffee/train" / source_class).iterdir())[start : start + count]
        for index, photo in enumerate(photos):
            shutil.copy(photo, Path(directory, class_name, f"{index}.jpg"))


@pytest.fixture(scope="module", name="anomaly_model")
def fit_anomaly_model(data, tmp_path_factory):
    from leafscope import anomaly

    directory = tmp_path_factory.mktemp("models") / "anomaly"
    anomaly.fit(sorted((data / "coffee/train/healthy").iterdir())[:8], out=directory)
    return directory


@pytest.mark.integration
@pytest.mark.parametrize(
    ("command", "edited_pattern"),
    [
        ("diagnose {} --model fast --csv out/x.csv", "x.csv"),
        ("diagnose {} --model fast --out out --csv x.csv", "*.jpg"),
        ("anomaly score {} --model MODEL --out out --csv x.csv", "ranking*"),
        ("severity measure {} --out out --csv x.csv", "*.mask.*"),
        ("cluster {} --out out --csv x.csv", "cluster-1*"),
        ("evaluate {} --model fast --out out", "report.html"),
        ("survey {} --model fast --out out", "photos.csv"),
        ("audit {} --out out", "report.json"),
        ("bands {} --out out", "*.tif"),
    ],
)
def test_results_are_replaced_only_when_unedited(
    run_cli, data, anomaly_model, command, edited_pattern
):
    def run_command(directory, *options):
        arguments = command.format(directory).split()
        return run_cli(
            *(anomaly_model if argument == "MODEL" else argument for argument in arguments),
            *options,
        )

    copy_leaves(data, "north", 0, 3)
    copy_leaves(data, "south", 3, 3)
    assert run_command("north")[0] == run_command("north")[0] == 0
    if not command.startswith("bands"):  # whose every file is named after its source
        before = read_files()
        status, output, error = run_command("south")
        assert (status, output) == (2, "") and "other " in error and read_files() == before

    edited_path = min(Path("out").glob(edited_pattern))
    edited_path.write_bytes(b"my edit")
    before = read_files()
    status, output, error = run_command("north")
    assert (status, output) == (2, "") and f"{edited_path} was edited" in error
    assert read_files() == before
    assert run_command("north", "--overwrite")[0] == 0 and edited_path.read_bytes() != b"my edit"


@pytest.mark.parametrize("command", ["diagnose", "cluster", "severity measure"])
@pytest.mark.parametrize("name", ["labels.csv", "cube.hdr", "cube.raw"])
def test_csv_never_replaces_a_users_file(run_cli, command, name):
    create_test_image().save("a.jpg")
    for path, text in (("labels.csv", "a,b\n"), ("cube.hdr", "ENVI\n"), ("cube.raw", "0123")):
        Path(path).write_text(text)
    before = read_files()
    status, _, error = run_cli(*command.split(), "a.jpg", "--csv", name)
    assert status == 2 and name in error and read_files() == before


@pytest.mark.parametrize("command", ["audit", "survey"])
def test_another_commands_report_is_kept(run_cli, data, command):
    copy_leaves(data, "leaves", 0, 1)
    assert run_cli(command, "leaves", "--out", "out")[0] == 0
    before = read_files()
    status, _, error = run_cli("evaluate", "leaves", "--out", "out")
    assert status == 2 and f"`leafscope {command}`" in error and read_files() == before


def test_second_survey_into_a_locked_directory_is_rejected(run_cli, data):
    copy_leaves(data, "north", 0, 1)
    copy_leaves(data, "south", 1, 1)

    def start_second_survey(items, total, title):
        status, _, error = run_cli("survey", "south", "--out", "out", "--overwrite")
        assert status == 2 and "out is locked" in error
        return items

    result = leafscope.survey("north", out="out", model="fast", progress=start_second_survey)
    assert result.diagnosed == 2 and "north" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "teach missing --out file/x",
        "anomaly fit missing --out file/x",
        "severity fit missing --out file/x",
        "export --out file/x.onnx",
        "audit missing --out file/x",
        "evaluate missing --out file/x",
        "survey . --out file/x",
        "label . --export file/x.csv",
        "label . --out file/x",
    ],
)
def test_unwritable_destination_stops_before_the_work(run_cli, command):
    Path("file").write_text("mine")
    create_test_image().save("a.jpg")
    status, _, error = run_cli(*command.split())
    assert status == 2 and "cannot write file/x" in error and "is not a directory" in error


def test_removing_an_unreadable_photo_does_not_block_the_next_run(run_cli):
    Path("photos").mkdir()
    create_test_image().save("photos/a.jpg")
    Path("photos/b.jpg").write_bytes(b"damaged")
    assert run_cli("diagnose", "photos", "--csv", "x.csv")[0] == 1
    Path("photos/b.jpg").unlink()
    assert run_cli("diagnose", "photos", "--csv", "x.csv")[0] == 0


def test_results_of_a_removed_photo_are_kept(run_cli):
    for name in ("a.jpg", "b.jpg"):
        create_test_image().save(name)
    assert run_cli("diagnose", "a.jpg", "b.jpg", "--csv", "x.csv")[0] == 0
    Path("b.jpg").unlink()
    status, _, error = run_cli("diagnose", "a.jpg", "b.jpg", "--csv", "x.csv")
    assert status == 2 and "other inputs" in error and "b.jpg,no_leaf" in Path("x.csv").read_text()


@pytest.mark.parametrize("output_directory", ["flight/checked", "flight"])
def test_bands_output_is_not_listed_as_a_second_capture(run_cli, output_directory):
    def list_sources(directory):
        output = run_cli("bands", directory, "--json")[1]
        return [json.loads(line)["source"] for line in output.splitlines()]

    Path("flight").mkdir()
    write_planes(Path("flight/a.tif"), create_scene()[0])
    for _ in range(2):
        assert run_cli("bands", "flight", "--out", output_directory)[0] == 0
    assert list_sources("flight") == ["flight/a.tif"]
    Path("flight").rename("moved")
    assert list_sources("moved") == ["moved/a.tif"]
    Path("moved/a.tif").rename("archived.tif")
    assert [Path(source).name[:2] for source in list_sources("moved")] == ["a-"]


def test_bands_output_is_an_input_by_itself(run_cli):
    Path("flight").mkdir()
    write_planes(Path("flight/a.tif"), create_scene()[0])
    assert run_cli("bands", "flight", "--out", "flight/checked")[0] == 0
    assert len(list(find_photos(Path("flight/checked")))) == 1


def test_symbolic_link_does_not_rename_a_directory():
    for directory in ("field/plot-7", "elsewhere"):
        Path(directory).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(Path(directory, "a.jpg"))
    Path("field/latest").symlink_to("plot-7")
    Path("field/plot-8").symlink_to("../elsewhere")
    assert list(map(str, find_photos(Path("field")))) == [
        "field/plot-7/a.jpg",
        "field/plot-8/a.jpg",
    ]


@pytest.mark.integration
@pytest.mark.parametrize(
    ("options", "expected_status"), [(["--json", "--csv", "x.csv"], 0), (["--json"], 141)]
)
def test_closed_pipe_loses_no_file(options, expected_status):
    create_test_image().save("a.jpg")
    command = [sys.executable, "-m", "leafscope", "diagnose", *["a.jpg"] * 3, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", expected_status)
    if "--csv" in options:
        assert len(list(csv.DictReader(Path("x.csv").read_text().splitlines()))) == 3
