"""The CSV files and the page that a trial analysis writes."""

import csv

import pytest
from trials.trial_factory import analyse_trial

from leafscope.reporting import charts
from leafscope.trials.report import write_progress

TABLE = """photo,site,block,plant,treatment,date
a.jpg,north,2,1,control,2024-05-01
b.jpg,north,2,1,control,2024-05-08
c.jpg,north,2,1,control,2024-05-22
"""
PERCENTS = {"a.jpg": 0.0, "b.jpg": 10.0, "c.jpg": 40.0}
EXPECTED_LINES = {
    "progress.csv": [
        "treatment,block,plant,site,date,day,severity_percent,photos,photos_missing,"
        "severity_low,severity_high,missing,missing_causes,leaves_withheld",
        "control,2,1,north,2024-05-01,0.0,0.0,1,0,0.0,0.0,0,,0",
        "control,2,1,north,2024-05-08,7.0,,0,1,0.0,100.0,1,1 withheld,0",
        "control,2,1,north,2024-05-22,21.0,40.0,1,0,40.0,40.0,0,,0",
    ],
    "audpc.csv": [
        "treatment,block,plant,site,audpc,audpc_per_day,first_day,last_day,days_measured,complete,"
        "audpc_low,audpc_high,missing,missing_causes",
        "control,2,1,north,420.0,20.0,0.0,21.0,2,True,280.0,1330.0,1,1 withheld",
    ],
    "treatments.csv": [
        "treatment,rank,audpc_low,audpc_high,missing,missing_causes,audpc,standard_error,"
        "plants_in_mean,plants,first_day,last_day",
        "control,,280.0,1330.0,1,1 withheld,420.0,,1,1,0.0,21.0",
    ],
}


def test_csv_files_match_the_snapshot(tmp_path):
    write_progress(analyse_trial(tmp_path, TABLE, PERCENTS | {"b.jpg": None}), tmp_path)
    actual = {name: (tmp_path / name).read_text("utf-8").splitlines() for name in EXPECTED_LINES}
    assert actual == EXPECTED_LINES
    assert "<title>2 north 1: not measured</title>" in (tmp_path / "progress.html").read_text(
        "utf-8"
    )


def test_names_are_escaped_in_the_page_and_the_tables(tmp_path):
    table = TABLE.replace(",1,control", ",=1+1,<b>x")
    write_progress(analyse_trial(tmp_path, table, PERCENTS), tmp_path)
    page = (tmp_path / "progress.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;x" in page and "<b>x" not in page
    (row,) = csv.DictReader((tmp_path / "audpc.csv").read_text().splitlines())
    assert (row["plant"], row["audpc"]) == ("'=1+1", "385.0")


def test_charts_plot_the_measured_points(tmp_path, monkeypatch):
    rendered_axes = []
    monkeypatch.setattr(charts, "render_svg", rendered_axes.append)
    write_progress(analyse_trial(tmp_path, TABLE, PERCENTS), tmp_path)
    points = [axes.lines[0].get_xydata().tolist() for axes in rendered_axes]
    assert points == [[[0, 0], [7, 10], [21, 40]]] * 2


@pytest.mark.filterwarnings("error::UserWarning")
def test_page_renders_with_one_day_and_no_measurement(tmp_path):
    progress = analyse_trial(tmp_path, "photo,plant,day\na.jpg,1,3\n", {"a.jpg": None})
    write_progress(progress, tmp_path)
    assert (tmp_path / "progress.html").read_text("utf-8").count('role="img"') == 2


@pytest.mark.parametrize(("last_percent", "expected"), [(40.0, True), (None, False)])
def test_curve_attribute_matches_the_complete_column(last_percent, expected, tmp_path):
    progress = analyse_trial(tmp_path, TABLE, PERCENTS | {"c.jpg": last_percent})
    (curve,) = progress.treatments[0].curves
    assert curve.complete is progress.audpc_rows()[0]["complete"] is expected
