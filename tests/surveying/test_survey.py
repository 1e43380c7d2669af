import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest
from pyarrow import parquet

import leafscope
from leafscope.core.errors import DatasetError, UsageError

from .helpers import read_csv, read_outputs, write_photo, write_video


@pytest.fixture
def field(tmp_path, rust_photo, mildew_photo, data):
    root, bean = tmp_path / "field", sorted((data / "beans/valid/healthy").iterdir())[0]
    write_photo(rust_photo, root / "north/IMG_1.jpg", -33.9, -70.5, "2024-05-01")
    write_photo(mildew_photo, root / "north/IMG_2.jpg", -33.9, -70.5, "2024-05-01")
    write_photo(bean, root / "=<b>/IMG_1.jpg", -33.901, -70.5, "2024-05-08")
    write_photo(None, root / "=<b>/IMG_2.jpg")
    (root / "=<b>/empty.jpg").touch()
    (root / "north/IMG_1.MOV").write_text("the clip of a live photo")
    return root


def test_survey_writes_tables_maps_and_report(run_cli, field, tmp_path):
    out = tmp_path / "out"
    status, output, error = run_cli("survey", field, "--out", out, "--json")
    summary = json.loads(output)
    assert status == 1 and "empty.jpg: the file is empty" in error
    assert summary["photos"] == {"diseased": 2, "error": 1, "no_leaf": 1, "uncertain": 1}
    overall, rust_photo, _ = summary["incidence"]
    assert [overall[k] for k in ("units", "incidence", "at_least", "at_most")] == [4, 1, 0.5, 1]
    assert rust_photo["condition"] == "apple/rust"
    assert (rust_photo["incidence"], rust_photo["interval_low"]) == (0.5, 0.0945)
    table = parquet.read_table(out / "incidence.parquet").to_pylist()
    assert {row["date"] for row in table if row["by"] == "date"} == {
        "2024-05-01",
        "2024-05-08",
        None,
    }
    assert {row["plot"] for row in read_csv(out / "photos.csv")} == {"north", "'=<b>"}
    points, grid = (json.loads((out / f"{n}.geojson").read_text()) for n in ("points", "grid"))
    assert points["features"][-1]["geometry"]["coordinates"] == [-70.5, -33.9]
    assert [cell["properties"]["action"] for cell in grid["features"]] == ["scout", "treat"]
    page = (out / "report.html").read_text("utf-8")
    assert "=&lt;b&gt;" in page and "=<b>" not in page and "http" not in page.split("base64")[0]


def test_output_keys_and_columns_are_stable(field, tmp_path):
    result = leafscope.survey(field, out=tmp_path / "out")
    statistics = (
        "units affected unaffected uncertain failed no_leaf incidence interval_low interval_high "
        "at_least at_most abnormal"
    )
    finding = "status label confidence abnormal reason"
    photo = f"source plot plant date latitude longitude {finding} conditions error model archived"
    tables = {
        "incidence": f"by plot date condition {statistics}",
        "photos": f"{photo} duplicate_of crop health diseased_fraction",
        "leaves": f"source leaf x0 y0 x1 y1 score {finding} crop health",
    }
    for name, columns in tables.items():
        assert list(read_csv(result.out / f"{name}.csv")[0]) == columns.split()
        assert parquet.read_schema(result.out / f"{name}.parquet").names == columns.split()
    maps = {
        "points": f"{photo} crop health diseased_fraction",
        "grid": f"action hot_spot site date conditions {statistics}",
    }
    for name, keys in maps.items():
        features = json.loads((result.out / f"{name}.geojson").read_text())["features"]
        assert list(features[0]["properties"]) == keys.split()
    assert list(result.to_dict()) == ["schema", "photos", "diagnosed", "incidence", "notes"]
    assert list(result.incidence[0]) == tables["incidence"].split()


def test_second_run_diagnoses_only_changed_files(field, tmp_path, mildew_photo):
    (field / "=<b>/empty.jpg").unlink()
    out = tmp_path / "out"
    assert [leafscope.survey(field, out=out).diagnosed for _ in range(2)] == [4, 0]
    shutil.copyfile(mildew_photo, field / "=<b>/IMG_2.jpg")
    (field / "north/IMG_2.jpg").rename(tmp_path / "away.jpg")
    result = leafscope.survey(field, out=out, prune=True)
    assert (result.diagnosed, result.photos) == (1, {"diseased": 2, "uncertain": 1})
    assert leafscope.survey(field, out=out, crop="apple").diagnosed == 3


def test_plant_column_makes_the_plant_the_sampling_unit(field, tmp_path):
    lines = ["Photo;Plot;Plant;Date", "north/IMG_1;A;1;13/05/2024", "IMG_2.jpg;a ;1;13/05/2024"]
    (table := tmp_path / "plots.csv").write_text("\n".join(lines))
    with pytest.raises(DatasetError, match="line 3: 'IMG_2.jpg' could be"):
        leafscope.survey(field, out=tmp_path / "out", table=table)
    table.write_text("\n".join(lines).replace("IMG_2", "north\\IMG_2"))
    assert (
        "not in plots.csv (3)"
        in leafscope.survey(field, out=tmp_path / "out", table=table).notes[0]
    )
    incidence_rows = [row for row in read_csv(tmp_path / "out/incidence.csv") if row["plot"] == "A"]
    assert {(row["units"], row["affected"]) for row in incidence_rows} == {("1", "1")}
    assert incidence_rows[-1]["date"] == "2024-05-13"


def test_plants_are_distinguished_by_field_and_not_by_a_missing_date(field, tmp_path):
    photos = [f"{plot}/IMG_{n}.jpg" for plot in ("north", "=<b>") for n in (1, 2)]
    unit_keys = ["x,1,1", "y,1,1", "y,2,1", "y,2,1"]
    lines = ["photo,field,plot,plant", *map(",".join, zip(photos, unit_keys, strict=True))]
    (table := tmp_path / "plots.csv").write_text("\n".join([*lines, "empty.jpg,y,2,NA"]))
    leafscope.survey(field, out=tmp_path / "out", table=table)
    incidence_rows = [
        r
        for r in read_csv(tmp_path / "out/incidence.csv")
        if r["by"] == "plot" and not r["condition"]
    ]
    counts = [(row["plot"], row["units"], row["no_leaf"]) for row in incidence_rows]
    assert counts == [("x/1", "1", "0"), ("y/1", "1", "0"), ("y/2", "2", "0")]
    with pytest.raises(UsageError, match="other photos"):
        leafscope.survey(field / "north", out=tmp_path / "out")


def test_video_is_sampled_at_the_frame_interval(tmp_path, rust_photo, mildew_photo):
    video = write_video(tmp_path / "walk.mp4", [rust_photo, mildew_photo, rust_photo])
    assert leafscope.survey(video, out=tmp_path / "out", every=1).photos == {"diseased": 3}
    assert [(r["source"], r["label"], r["date"]) for r in read_csv(tmp_path / "out/photos.csv")][
        :2
    ] == [
        ("walk.mp4#t=0", "apple/rust", "2024-06-01"),
        ("walk.mp4#t=1", "squash/powdery_mildew", "2024-06-01"),
    ]
    video.write_text("ffconcat version 1.0\nfile other.mp4\n")
    assert "not a video" in leafscope.survey(video, out=tmp_path / "out").failures[0][1]


def test_fsspec_url_gives_the_local_results(field, tmp_path):
    archive = shutil.make_archive(tmp_path / "photos", "zip", tmp_path, "field")
    for name, location in (("local", field), ("zip", f"zip://field::{archive}")):
        leafscope.survey(location, out=tmp_path / name)
    assert read_csv(tmp_path / "zip/photos.csv") == read_csv(tmp_path / "local/photos.csv")


def test_output_directory_with_other_files_is_rejected(field):
    with pytest.raises(UsageError, match="other files"):
        leafscope.survey(field, out=field)


def count_stored_results(out):
    with suppress(sqlite3.Error), closing(sqlite3.connect(out / "survey.sqlite")) as database:
        return database.execute("SELECT count(*) FROM results").fetchone()[0]
    return 0


@pytest.fixture(scope="module")
def reference_survey(data, tmp_path_factory):
    root = tmp_path_factory.mktemp("survey")
    for n, photo in enumerate(sorted((data / "plantdoc/valid/images").iterdir())[::5]):
        write_photo(photo, root / f"field/{n % 3}/{n}.jpg", 52 + n / 9000, 5.5, "2024-05-01")
    leafscope.survey(root / "field", out=root / "out", model="fast")
    return root / "field", read_outputs(root / "out")


@pytest.mark.integration
def test_killed_run_resumes_to_identical_outputs(reference_survey, tmp_path):
    field, expected = reference_survey
    command = [sys.executable, "-m", "leafscope", "survey", field, "--out", tmp_path]
    command += ["--model", "fast"]
    with subprocess.Popen(command) as process:
        while not count_stored_results(tmp_path) and process.poll() is None:
            time.sleep(0.05)
        process.kill()
    assert 0 < leafscope.survey(field, out=tmp_path, model="fast").diagnosed < 70
    assert read_outputs(tmp_path) == expected


@pytest.mark.integration
def test_ray_gives_the_local_results_after_a_node_failure(reference_survey, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback only
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Ray's dashboard process asks cloud metadata addresses where it runs, even with statistics off.
    monkeypatch.setattr(Node, "start_api_server", lambda *_, **__: None)
    settings = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster, (field, expected), seen_results = Cluster(), reference_survey, []
    try:
        _, second = (cluster.add_node(**settings, object_store_memory=2 * 10**8) for _ in range(2))

        def kill_node(results, total, title):
            for result in results:
                if not seen_results:
                    cluster.remove_node(second, allow_graceful=False)
                seen_results.append(result)
                yield result

        leafscope.survey(field, out=tmp_path, model="fast", ray=cluster.address, progress=kill_node)
        assert len(seen_results) == 70 and not second.any_processes_alive()
    finally:
        cluster.shutdown()
    assert read_outputs(tmp_path) == expected
