import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import leafscope
from leafscope.diagnosis.results import Diagnosis
from leafscope.imaging.metadata.exif import parse_date, read_capture_metadata
from leafscope.inference.findings import Candidate, Leaf
from leafscope.surveying.grid import METRES_PER_DEGREE, TreatmentGrid
from leafscope.surveying.incidence import UnitCounts
from leafscope.surveying.report import write_survey_report
from leafscope.surveying.store import Placement
from leafscope.surveying.summary import SurveySummary
from leafscope.surveying.tree import PhotoTree

from .helpers import write_photo

POSITIONS = st.tuples(st.floats(-80, 80), st.floats(-179, 179)).filter(lambda p: abs(p[0]) > 0.01)


def create_unit(status, label="a/rust", **fields):
    candidates = () if status in ("no_leaf", "error") else (Candidate(label, 0.9),)
    conditions = (label,) * (status == "diseased")
    return Diagnosis(
        source="", model="", status=status, candidates=candidates, conditions=conditions, **fields
    )


@given(st.integers(0, 30), st.integers(1, 30), st.integers(0, 9), st.integers(0, 9))
def test_unanswered_units_widen_the_bounds_and_not_the_interval(
    diseased, healthy, uncertain, failed
):
    counts = UnitCounts()
    sizes = {
        "diseased": diseased,
        "healthy": healthy,
        "uncertain": uncertain,
        "error": failed,
        "no_leaf": 3,
    }
    for status, size in sizes.items():
        for _ in range(size):
            counts.add_unit(create_unit(status))
    statistics, total = counts.compute_statistics(), diseased + healthy + uncertain + failed
    interval = binomtest(diseased, diseased + healthy).proportion_ci(method="wilson")
    names = "interval_low", "interval_high", "at_least", "at_most"
    expected = [*interval, diseased / total, 1 - healthy / total]
    assert [statistics[name] for name in names] == pytest.approx(expected, abs=1e-4)


def test_a_plant_is_healthy_only_if_no_photo_is_uncertain():
    healthy, uncertain = (
        create_unit("healthy", "a/healthy"),
        create_unit("uncertain", reason="low_confidence"),
    )
    assert (
        leafscope.pool([healthy, create_unit("no_leaf"), create_unit("error", error="x")]).status
        == "healthy"
    )
    assert leafscope.pool([healthy, healthy, uncertain]).status == "uncertain"
    leaf = Leaf(
        box=(0, 0, 1, 1),
        score=0.5,
        status="uncertain",
        reason=uncertain.reason,
        candidates=uncertain.candidates,
    )
    mostly_healthy = create_unit("uncertain", "a/healthy", reason=uncertain.reason, leaves=(leaf,))
    assert leafscope.pool([healthy, mostly_healthy]).status == "uncertain"
    assert leafscope.pool([healthy, uncertain, create_unit("diseased")]).conditions == ("a/rust",)
    assert (
        leafscope.pool([create_unit("no_leaf"), create_unit("error", error="x")]).status == "error"
    )


@given(POSITIONS)
def test_position_round_trips_through_exif(tmp_path_factory, position):
    path = write_photo(None, tmp_path_factory.mktemp("exif") / "a.jpg", *position, "2024-02-29")
    assert read_capture_metadata(path)[:3] == (
        "2024-02-29T10:00:00",
        *(pytest.approx(v, abs=1e-6) for v in position),
    )


def test_zero_position_and_date_are_read_as_missing(tmp_path):
    path = write_photo(None, tmp_path / "a.jpg", 0, 0, "0000-00-00")
    assert read_capture_metadata(path)[:3] == (None, None, None)
    assert [*map(parse_date, ("20240531120000", "9" * 30, ""))] == ["2024-05-31", None, None]


@given(POSITIONS, st.sampled_from([5, 20, 100]))
def test_a_unit_lies_in_its_cell_which_is_square(position, metres):
    grid = TreatmentGrid(metres, 0.2)
    grid.add_unit(create_unit("diseased"), *position, "")
    west, south, east, north = grid.compute_cells()[0].bounds
    assert south - 1e-9 <= position[0] <= north + 1e-9 and west - 1e-9 <= position[1] <= east + 1e-9
    width = (east - west) * math.cos(math.radians(position[0])) * METRES_PER_DEGREE
    assert width == pytest.approx(metres, rel=0.06)


@pytest.mark.parametrize("focus_incidence", [0.1, 0.8])
def test_hot_spots_are_found_only_where_there_is_one(focus_incidence):
    rng, grid = np.random.default_rng(0), TreatmentGrid(20, 0.2)
    for north, east in rng.uniform(0, 300, (1500, 2)):
        probability = focus_incidence if math.hypot(north - 80, east - 200) < 35 else 0.1
        status = "diseased" if rng.random() < probability else "healthy"
        grid.add_unit(create_unit(status), north / METRES_PER_DEGREE, east / METRES_PER_DEGREE, "")
    hot_spots = [cell.index for cell in grid.compute_cells() if cell.is_hot_spot]
    assert len(hot_spots) >= 6 if focus_incidence > 0.1 else not hot_spots
    assert all(math.hypot(row - 3.5, column - 9.5) < 4 for row, column in hot_spots)


def test_cell_uses_its_latest_visit_and_distant_units_form_separate_sites():
    grid = TreatmentGrid(20, 0.2)
    for _ in range(16):
        grid.add_unit(create_unit("healthy"), 50, 5, "2024-06-01")
        grid.add_unit(create_unit("diseased"), 50, 5, "2024-05-01")
    grid.add_unit(create_unit("uncertain"), 50.1, 5, "")
    assert [(cell.site, cell.action) for cell in grid.compute_cells()] == [
        (1, "leave"),
        (2, "scout"),
    ]


@given(st.integers(0, 4), st.integers(0, 60), st.integers(0, 3), st.sampled_from([0.05, 0.2, 1]))
def test_leave_requires_an_interval_below_the_threshold(diseased, healthy, uncertain, threshold):
    grid, unit_count = TreatmentGrid(20, threshold), diseased + healthy + uncertain
    grid.add_unit(create_unit("diseased"), 50, 5, "2024-05-01")
    for status in ["diseased"] * diseased + ["healthy"] * healthy + ["uncertain"] * uncertain:
        grid.add_unit(create_unit(status), 50, 5, "2024-06-01")
    high = (
        binomtest(diseased + uncertain, unit_count).proportion_ci(method="wilson").high
        if healthy
        else 1
    )
    assert (grid.compute_cells()[0].action == "leave") == (high < threshold)


def test_one_later_healthy_photo_does_not_clear_a_cell():
    grid = TreatmentGrid(20, 0.2)
    for _ in range(30):
        grid.add_unit(create_unit("diseased"), 50, 5, "2024-05-01")
    grid.add_unit(create_unit("healthy"), 50, 5, "2024-06-01")
    assert grid.compute_cells()[0].action == "scout"


@given(
    st.sampled_from([45.5, -45.5, 60.5, 45.0, 0.0, -16.8]), st.sampled_from([180, 0, 120.3, -75])
)
def test_a_field_across_a_boundary_has_one_grid(latitude, longitude):
    grid = TreatmentGrid(20, 0.2)
    offsets = np.random.default_rng(0).uniform(-0.001, 0.001, (200, 2))
    positions = [(latitude + y, (longitude + x + 180) % 360 - 180) for y, x in offsets]
    for position in positions:
        grid.add_unit(create_unit("healthy"), *position, "")
    grid.add_unit(create_unit("healthy"), 70, 20, "")
    *cells, distant_cell = grid.compute_cells()
    assert {cell.site for cell in cells} == {1} and distant_cell.site == 2
    west_edges = {(cell.index[1], cell.bounds[0]) for cell in cells}
    assert len(west_edges) == len(dict(west_edges)) == np.ptp([*dict(west_edges)]) + 1 <= 13
    for west, south, east, north in (cell.bounds for cell in (*cells, distant_cell)):
        width = (east - west) * math.cos(math.radians(south)) * METRES_PER_DEGREE
        assert -180 <= west < east <= 180 and width == pytest.approx(20, rel=0.03)
        inside_count = sum(south <= y < north and west <= x < east for y, x in positions)
        assert inside_count or south > 69
    assert sum(cell.counts.statuses.total() for cell in cells) == len(positions)


def test_the_report_ranks_unanswered_plots_above_healthy_ones(tmp_path):
    abnormal = create_unit("uncertain", reason="may_be_sick", abnormal=True)
    plots = {
        "clean": [create_unit("healthy")] * 4,
        "half": [create_unit("diseased"), create_unit("healthy")] * 2,
        "blurred": [create_unit("uncertain", reason="low_confidence")] * 4,
        "rusty": [create_unit("diseased")] * 4,
        "strange": [abnormal] * 4,
    }
    summary = SurveySummary(TreatmentGrid(20, 0.2))
    for plot, units in plots.items():
        for diagnosis in units:
            summary.add_unit(diagnosis, [Placement(plot)])
    write_survey_report(summary, PhotoTree(str(tmp_path)), leafscope.load("fast"), (), tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    ranking = sorted(plots, key=lambda plot: page.index(f"<td>{plot}</td>"))
    assert ranking == ["strange", "rusty", "blurred", "half", "clean"]
    assert "cause unknown: scout" in page.split("<td>strange</td>")[1].split("</tr>")[0]
