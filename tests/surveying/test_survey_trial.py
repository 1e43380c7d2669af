"""The analysis of a survey whose table has treatments."""

import sqlite3
from collections import Counter
from contextlib import closing
from itertools import product

import pytest
from surveying.helpers import read_csv, write_photo

import leafscope
from leafscope.surveying.incidence import UnitCounts
from leafscope.surveying.trial import analyse_incidence
from leafscope.trials.analysis_report import ANALYSIS_FILES
from leafscope.trials.options import AnalysisOptions
from leafscope.trials.units import ExperimentalUnit


def test_incidence_counts_abnormal_plants_and_bounds_the_uncertain_ones():
    def count_units(diseased, abnormal):
        statuses = Counter(diseased=diseased, uncertain=abnormal + 2, no_leaf=5)
        return UnitCounts(statuses + Counter(healthy=8 - diseased - abnormal), Counter(), abnormal)

    first, second = (ExperimentalUnit("", "", name, "1", "") for name in "AB")
    counts = {
        (first, "2026-05-01"): count_units(1, 1),
        (first, "2026-05-11"): count_units(2, 4),
        (second, "2026-05-01"): count_units(0, 0),
        (second, "2026-05-11"): count_units(2, 0),
        (second, None): count_units(8, 0),
    }
    analysis, notes = analyse_incidence(counts, AnalysisOptions("A"))
    values = [(x["percent"], x["percent_low"], x["percent_high"]) for x in analysis.tidy_rows()]
    assert values == [(25, 20, 40), (75, 60, 80), (0, 0, 20), (25, 20, 40)]
    summary = [(row["audpc"], row["audpc_percent_control"]) for row in analysis.summary_rows()]
    assert summary == [(500, 0), (125, 75)] and "without a date" in notes[0]


@pytest.fixture
def trial_table(tmp_path, rust_photo):
    """Two treatments in two blocks, in each of which the plants are numbered from 1."""
    lines = ["photo,block,treatment,plant,date"]
    for index, cells in enumerate(product("12", ("Check", "Copper"), "12")):
        write_photo(rust_photo, tmp_path / f"field/{index}.jpg", latitude=index, longitude=0)
        lines.append(",".join([f"{index}.jpg", *cells, "2026-05-01"]))
    (table := tmp_path / "trial.csv").write_text("\n".join(lines))
    return table


def test_archived_photos_keep_their_treatment_and_outdated_files_are_removed(tmp_path, trial_table):
    def run_survey(**options):
        return leafscope.survey(tmp_path / "field", out=tmp_path / "out", **options)

    result = run_survey(table=trial_table)
    assert result.analysis.check == "Check" and result.incidence[0]["units"] == 8
    plots = read_csv(tmp_path / "out/plots.csv")
    assert [(x["treatment"], x["block"], x["final"]) for x in plots] == [
        (name, block, "100.0") for name, block in product(("Check", "Copper"), "12")
    ]
    for index in range(2):
        (tmp_path / f"field/{index}.jpg").unlink()
    assert run_survey(table=trial_table).analysis.plot_rows() == result.analysis.plot_rows()

    (tmp_path / "out/anova.csv").write_text("edited")
    assert run_survey().analysis is None
    assert [name for name in ANALYSIS_FILES if (tmp_path / "out" / name).exists()] == ["anova.csv"]


def test_format_3_gains_the_analysis_without_new_diagnoses(tmp_path, trial_table):
    out = leafscope.survey(tmp_path / "field", out=tmp_path / "out").out
    with closing(sqlite3.connect(out / "survey.sqlite")) as database:
        database.executescript("ALTER TABLE files DROP COLUMN table_unit; PRAGMA user_version = 3")
    result = leafscope.survey(tmp_path / "field", out=out, table=trial_table)
    assert result.diagnosed == 0 and len(result.analysis.plot_rows()) == 4


def test_command_refuses_an_unknown_check_and_prints_the_means(tmp_path, trial_table, run_cli):
    command = "survey", tmp_path / "field", "--out", tmp_path / "out", "--table", trial_table
    status, _, stderr = run_cli(*command, "--check", "Water")
    assert status == 2 and "the table has: Check, Copper" in stderr
    status, stdout, stderr = run_cli(*command, "--check", "copper")
    assert status == 0 and "Means of plots" in stdout and "do not vary" in stderr
