"""Plant identity and missing measurements in a trial."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trials.trial_factory import analyse_trial

from leafscope import severity
from leafscope.core.errors import DatasetError
from leafscope.severity.results import LeafSegmentation, MeasuredLeaf, Severity
from leafscope.trials.report import format_summary, write_progress


def build_progress(directory, header, records):
    """Analyse a table of `records`: each a row's text without the photo, and its severity."""
    lines = [f"photo,{header}", *(f"{i}.jpg,{text}" for i, (text, _) in enumerate(records))]
    percents = {f"{index}.jpg": percent for index, (_, percent) in enumerate(records)}
    return analyse_trial(directory, "\n".join(lines), percents)


def build_result(source, *percents):
    """Return a result with one leaf of 100 pixels for each percent; None is a withheld leaf."""
    window, codes = np.array([0, 0, 10, 10]), np.ones((10, 10), np.uint8)
    leaves = tuple(
        MeasuredLeaf(
            LeafSegmentation(window, codes, (percent or 0,), {}),
            "unclear_lesions" if percent is None else None,
            whole=True,
        )
        for percent in percents
    )
    return Severity(source=source, model="severity", leaves=leaves)


@pytest.mark.parametrize(
    "heading",
    [
        "plot",
        "Plot No.",
        "rep",
        "site",
        "location_name",
        "row",
        "pot",
        "plant_id",
        "variety",
        "year",
    ],
)
def test_every_identifying_column_separates_plants(tmp_path, heading):
    records = [(f"1,{unit},1,A,{day}", unit) for unit in (1, 2, 3) for day in (0, 10)]
    rows = build_progress(tmp_path, f"block,{heading},plant,treatment,day", records).audpc_rows()
    assert [(row[heading], row["audpc"]) for row in rows] == [("1", 10), ("2", 20), ("3", 30)]
    assert {(row["treatment"], row["block"], row["plant"]) for row in rows} == {("A", "1", "1")}


def test_breedbase_headings_are_recognised(tmp_path):
    records = [(f"1,{plot},1,Line A,{day}", 1) for plot in (101, 102) for day in (0, 7)]
    header = "block_number,plot_number,plant_number,accession_name,day"
    rows = build_progress(tmp_path, header, records).audpc_rows()
    assert [(row["treatment"], row["plot_number"]) for row in rows] == [
        ("Line A", "101"),
        ("Line A", "102"),
    ]


def test_new_year_within_a_season_does_not_split_a_plant(tmp_path):
    records = [("1,2024,2024-12-27", 1), ("1,2025,2025-01-06", 3)]
    assert build_progress(tmp_path, "plant,year,date", records).treatments[0].areas == [20]


@pytest.mark.parametrize(
    ("header", "units", "message"),
    [("Standort", "AB", "differ in the column 'Standort'"), ("plot", ["7", ""], "has no plot")],
)
def test_ambiguous_plants_are_rejected(tmp_path, header, units, message):
    records = [(f"{unit},1,{day}", 1) for unit in units for day in (0, 7)]
    with pytest.raises(DatasetError, match=message):
        build_progress(tmp_path, f"{header},plant,day", records)


def test_withheld_plant_prevents_a_reversed_ranking(tmp_path):
    final_percents = {"control,1": 4, "control,2": None, "spray,1": 6, "spray,2": 8, "ideal,1": 0}
    records = [
        record
        for plant, percent in final_percents.items()
        for record in ((f"{plant},0", 0), (f"{plant},10", percent))
    ]
    progress = build_progress(tmp_path, "treatment,plant,day", records)
    control = progress.treatments[0]
    assert [treatment.rank for treatment in progress.treatments] == [None, None, 1]
    assert (control.audpc, control.audpc_bounds, control.missing_counts) == (
        20,
        (10, 260),
        {"withheld": 1},
    )
    assert format_summary(control)[1:4] == ["-", "10.0 to 260.0", "1 of 4"]
    write_progress(progress, tmp_path)
    assert "10.0 to 260.0" in (tmp_path / "progress.html").read_text("utf-8")
    row = next(csv.DictReader((tmp_path / "treatments.csv").read_text("utf-8-sig").splitlines()))
    assert (row["rank"], row["audpc_high"], row["missing_causes"]) == ("", "260.0", "1 withheld")


def test_every_kind_of_missing_measurement_is_counted(tmp_path):
    results = [build_result(f"{name}0.jpg", 0) for name in "abcdef"]
    results += [build_result("a1.jpg", None), build_result("b1.jpg")]
    results += [Severity(source="c1.jpg", model="severity", error="the file is empty")]
    results += [build_result("f1.jpg", 10, 10, 10, 10, None)]
    rows = [f"{name}{i}.jpg,{name},{2 * i}" for name in "abcdef" for i in (0, 1)]
    rows.remove("e1.jpg,e,2")
    (tmp_path / "trial.csv").write_text("\n".join(["photo,plant,day", *rows]))
    (treatment,) = severity.progress(results, tmp_path / "trial.csv").treatments
    causes = ("withheld", "unreadable", "no_leaf", "not_given", "skipped", "partial")
    assert treatment.missing_counts == dict.fromkeys(causes, 1)
    assert [curve.audpc_bounds for curve in treatment.curves] == [*[(0, 100)] * 5, (8, 28)]


def test_treatment_that_lacks_the_last_date_is_not_ranked_best(tmp_path):
    records = [("A,1,0", 1), ("A,1,7", 2), ("B,1,0", 1), ("B,1,7", 2), ("B,1,14", 3)]
    first, second = build_progress(tmp_path, "treatment,plant,day", records).treatments
    assert (first.audpc, first.missing_counts, first.rank, second.rank) == (
        None,
        {"skipped": 1},
        None,
        None,
    )


@pytest.mark.parametrize(("heading", "offset"), [("block", 1), ("site", 4)])
def test_staggered_assessments_are_not_missing(tmp_path, heading, offset):
    records = [
        (f"{unit},{name},1,{day + unit * offset}", percent)
        for name, percent in (("A", 2), ("B", 1))
        for unit in (0, 1)
        for day in (0, 7)
    ]
    treatments = build_progress(tmp_path, f"{heading},treatment,plant,day", records).treatments
    assert [(t.areas, t.missing_counts, t.rank) for t in treatments] == [
        ([14, 14], {}, 2),
        ([7, 7], {}, 1),
    ]


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 100), min_size=18, max_size=18), st.sets(st.integers(0, 17), max_size=3)
)
def test_rank_agrees_with_the_complete_data(tmp_path_factory, percents, withheld_indices):
    directory = tmp_path_factory.mktemp("trial")
    texts = [f"{name},{plant},{day}" for name in "ABC" for plant in (1, 2) for day in (0, 4, 12)]
    masked = [None if i in withheld_indices else percent for i, percent in enumerate(percents)]
    complete, incomplete = (
        build_progress(directory, "treatment,plant,day", list(zip(texts, values, strict=True)))
        for values in (percents, masked)
    )
    for expected, actual in zip(complete.treatments, incomplete.treatments, strict=True):
        assert expected.rank and actual.rank in (expected.rank, None)
        assert actual.audpc_bounds[0] <= expected.audpc <= actual.audpc_bounds[1]


def test_treatments_assessed_in_different_periods_are_not_ranked(tmp_path):
    records = [("n,1,a,0", 0), ("n,1,a,10", 1), ("s,1,b,20", 5), ("s,1,b,30", 20)]
    progress = build_progress(tmp_path, "site,plant,treatment,day", records)
    assert [treatment.rank for treatment in progress.treatments] == [None, None]
    assert "span different days" in progress.notes[0]
