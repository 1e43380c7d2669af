"""Recognition of unit columns, and the keys built from them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafscope.core.errors import DatasetError
from leafscope.datasets.csv_rows import CsvRow
from leafscope.datasets.unit_keys import PLOT_ROLES, UnitKeys, check_merged_rows, get_unit_role


def build_rows(headings, *records):
    return [
        CsvRow(f"line {line_number}", {}, dict(zip(headings, record, strict=True)))
        for line_number, record in enumerate(records, start=2)
    ]


@pytest.mark.parametrize(
    ("expected", "headings"),
    [
        ("trial", ["trial_name", "studyDbId", "Experiment"]),
        ("site", ["Site", "location_name", "locationName", "LOC"]),
        ("block", ["block_id", "blockNumber", "rep_number", "Rep #", "unit Standort"]),
        ("plot", ["plot_number", "Plot No.", "PLOT_ID", "plot_name", "Plot N°", "id_plot"]),
        ("row", ["row_number", "tray_row"]),
        ("column", ["col_number", "range_number", "Column"]),
        ("plant", ["plant_name", "Tree", "observationUnitName", "unit"]),
        (None, ["plant_height", "plot_area", "row spacing", "planting_date", "report", "leaf"]),
    ],
)
def test_headings_are_recognised_in_any_spelling(expected, headings):
    assert [get_unit_role(heading) for heading in headings] == [expected] * len(headings)


def test_key_includes_every_column_of_a_role():
    rows = build_rows(
        ["plant", "rep", "block", "Site"], ["1", "2", "3", "North"], ["1", "2", "NA", "north"]
    )
    units = UnitKeys(rows)
    assert [units.get_key(row) for row in rows] == [
        ("North", "3", "2", "1"),
        ("North", "", "2", "1"),
    ]
    assert units.format_label(rows[0], PLOT_ROLES) == "North/3/2"


def test_trailing_full_stop_is_ignored_in_a_key():
    rows = build_rows(["plot"], ["1"], ["1."], ["1.5"], ["15"], ["."])
    units = UnitKeys(rows)
    assert [units.format_label(row) for row in rows] == ["1", "1", "1.5", "15", "."]


def test_field_book_coordinates_are_not_a_site():
    rows = build_rows(["plot_id", "location"], ["7", "39.190439; -96.584222"], ["7", ""])
    assert UnitKeys(rows).get_headings() == ("plot_id",)


@given(st.lists(st.tuples(*[st.sampled_from(["", "1", "2", "1/2", "2/1"])] * 3), min_size=1))
def test_distinct_keys_have_distinct_labels(records):
    rows = build_rows(["site", "block", "plot"], *records)
    units = UnitKeys(rows)
    assert len({units.format_label(row) for row in rows}) == len(set(records))


def check_column(heading, values, days):
    rows = build_rows([heading], *([value] for value in values))
    check_merged_rows(("plant 1", day, row) for day, row in zip(days, rows, strict=True))


@pytest.mark.parametrize("days", [(0, 0, 7, 7), (0, 1, 7, 8)])
def test_unrecognised_identifier_column_is_reported(days):
    with pytest.raises(DatasetError, match=r"line 2 and line 3.*'unit Standort'"):
        check_column("Standort", "ABAB", days)


@pytest.mark.parametrize(
    ("heading", "values", "days"),
    [
        ("leaf_position", "ABAB", (0, 0, 7, 7)),
        ("photo Standort", "ABAB", (0, 0, 7, 7)),
        ("SPAD", "1234", (0, 0, 7, 7)),
        ("BBCH", "AABB", (0, 7, 14, 21)),
        ("SPAD", "12", (0, 0)),
    ],
)
def test_observation_columns_are_accepted(heading, values, days):
    assert check_column(heading, values, days) is None
