"""ANOVA, Tukey's letters and percent control, on whole trial tables.

The expected values are from R's agricolae 1.3.7, and for the unbalanced trial from emmeans 2.0.3.
`POTATO` and `SWEET_POTATO` are the International Potato Center's trials that agricolae publishes
as `disease` and `sweetpotato`.
"""

import csv
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from trials.trial_factory import analyse_trial

from leafscope.core.errors import UsageError
from leafscope.trials.analysis_report import ANALYSIS_FILES
from leafscope.trials.anova import assign_letters, fit_anova
from leafscope.trials.report import write_progress

DAYS = 7, 14, 28
POTATO = {  # three blocks of three assessments
    "T0": [(7, 14, 23), (6, 16, 21), (11, 21, 35)],
    "T1": [(4, 9, 10), (6, 12, 14), (7, 8, 12)],
    "T2": [(3, 6, 7), (3, 7, 14), (8, 11, 14)],
    "T3": [(3, 4, 6), (2, 3, 5), (3, 5, 13)],
    "T4": [(0, 0, 2), (2, 4, 8), (5, 12, 15)],
    "T5": [(0, 0, 2), (0, 0, 2), (2, 9, 15)],
    "T6": [(2, 2, 4), (1, 2, 4), (3, 6, 12)],
}
POTATO_AUDPC = [390.8333, 205.3333, 182.0, 107.3333, 122.5, 78.16667, 88.66667]
SWEET_POTATO = {
    "cc": (28.5, 21.7, 23.0),
    "fc": (14.9, 10.6, 13.1),
    "ff": (41.8, 39.2, 28.0),
    "oo": (38.2, 40.4, 32.1),
}


def list_potato_rows():
    """Return (block, plot, treatment, day, percent) for every assessment."""
    return [
        (block, f"{block}0{treatment[1]}", treatment, day, percent)
        for treatment, blocks in POTATO.items()
        for block, percents in enumerate(blocks, start=1)
        for day, percent in zip(DAYS, percents, strict=True)
    ]


def create_table(rows, header):
    """Return a table's text and each photo's percentage, which is the last value of its row."""
    lines = [",".join(map(str, (f"{index}.jpg", *row[:-1]))) for index, row in enumerate(rows)]
    percents = {f"{index}.jpg": row[-1] for index, row in enumerate(rows)}
    return "\n".join([f"photo,{header}", *lines]), percents


@pytest.fixture
def analyse_rows(tmp_path):
    def analyse(rows, header="block,plot,treatment,day", **options):
        return analyse_trial(tmp_path, *create_table(rows, header), **options).analysis

    return analyse


def get_column(analysis, name):
    return [row[name] for row in analysis.summary_rows()]


def get_terms(analysis, response="audpc"):
    rows = (row for row in analysis.anova_rows() if row["response"] == response)
    keys = "df", "sum_of_squares", "f_value", "p_value"
    return {
        row["source"]: pytest.approx([row[k] for k in keys if row[k]], rel=1e-4) for row in rows
    }


def test_block_design_matches_agricolae(analyse_rows):
    analysis = analyse_rows(list_potato_rows(), check="t0")
    assert get_terms(analysis) == {
        "block": [2, 62861.1667, 12.93765, 0.0010115],
        "treatment": [6, 214076.3333, 14.68657, 6.6849e-05],
        "residual": [12, 29152.6667],
    }
    assert get_column(analysis, "audpc") == pytest.approx(POTATO_AUDPC, rel=1e-5)
    assert get_column(analysis, "audpc_letters") == [*"abbbbbb"]
    assert analysis.strata[0].responses["audpc"].anova.hsd == pytest.approx(140.850204)
    assert analysis.strata[0].design_title == "Randomised complete block design"
    expected_audps = [298.0833, 267.75, 163.3333, 178.5, 114.9167, 134.1667]
    assert get_column(analysis, "audps")[1:] == pytest.approx(expected_audps, rel=1e-5)
    plot = next(row for row in analysis.plot_rows() if row["plot"] == "101")
    assert (plot["audpc"], plot["relative_audpc"], plot["audps"]) == (178.5, 0.085, 252)
    assert get_column(analysis, "audpc_percent_control")[::5] == pytest.approx([0, 80])


def test_completely_randomised_design_matches_agricolae(analyse_rows):
    without_blocks = analyse_rows([row[1:] for row in list_potato_rows()], "plot,treatment,day")
    for analysis in (without_blocks, analyse_rows(list_potato_rows(), design="CRD")):
        assert get_terms(analysis) == {
            "treatment": [6, 214076.3333, 5.42866, 0.0043461],
            "residual": [14, 92013.8333],
        }
        assert get_column(analysis, "audpc_letters") == ["a", "ab", "ab", *"bbbb"]


def test_one_assessment_is_analysed_without_an_area(analyse_rows):
    rows = [(i, name, 0, x) for name, xs in SWEET_POTATO.items() for i, x in enumerate(xs)]
    analysis = analyse_rows(rows, "plant,treatment,day")
    assert get_terms(analysis, "final")["treatment"] == [3, 1170.209, 17.34478, 0.00073342]
    assert get_column(analysis, "final_letters") == ["bc", "c", "ab", "a"]
    assert get_column(analysis, "audpc") == [None] * 4


def test_missing_plots_give_adjusted_means_and_the_tukey_kramer_test(analyse_rows):
    analysis = analyse_rows([row for row in list_potato_rows() if row[1] not in ("102", "202")])
    terms = get_terms(analysis)
    assert terms["block"] == [2, 56816.8611, 10.10384, 0.0039757]
    assert terms["treatment"] == [6, 213378.5694, 12.64849, 0.00036642]
    row = analysis.summary_rows()[2]
    assert (row["audpc"], row["audpc_se"]) == pytest.approx((163.138889, 55.8932238), rel=1e-5)
    # T2 is further from T0 than T1 is, but has one plot: p is 0.054 against 0.019.
    assert get_column(analysis, "audpc_letters") == ["a", "b", "ab", *"bbbb"]
    assert analysis.strata[0].design_title.startswith("Unbalanced")


@pytest.mark.parametrize("has_plot_column", [True, False])
@pytest.mark.parametrize("is_resampled", [True, False])
def test_plants_are_subsamples_and_add_no_replication(analyse_rows, has_plot_column, is_resampled):
    rows = [
        (block, plot, plant + 10 * day * is_resampled, name, day, percent * factor)
        for block, plot, name, day, percent in list_potato_rows()
        for plant, factor in enumerate((0.5, 0.9, 1.6))
    ]
    header = "rep,plot,plant,trt,day" if has_plot_column else "rep,plant,trt,day"
    analysis = analyse_rows(rows if has_plot_column else [r[:1] + r[2:] for r in rows], header)
    assert get_terms(analysis)["treatment"] == [6, 214076.3333, 14.68657, 6.6849e-05]
    assert {(row["subsamples"]) for row in analysis.tidy_rows()} == {3}
    assert set(get_column(analysis, "missing_percent")) == {0}


def test_losing_the_most_diseased_plant_does_not_bend_the_curve_of_its_plot(analyse_rows):
    curves = {1: (10, 20, 30), 2: (10, None, 30), 3: (80, 90, None)}
    rows = [
        (1, plant, name, day, percent)
        for name, (plant, percents) in product("AB", curves.items())
        for day, percent in enumerate(percents)
    ]
    analysis = analyse_rows(rows, "plot,plant,treatment,day")
    assert [row["percent"] for row in analysis.tidy_rows()[:3]] == [33.3333, 43.3333, 53.3333]


@pytest.mark.parametrize("heading", ["site", "cultivar"])
def test_each_site_or_level_of_a_second_factor_has_its_own_analysis(analyse_rows, heading):
    rows = [
        (x, *row[:-1], row[-1] * k) for k, x in ((1, "N"), (2, "S")) for row in list_potato_rows()
    ]
    analysis = analyse_rows(rows, f"{heading},block,plot,treatment,day")
    assert [stratum.name for stratum in analysis.strata] == [f"{heading} N", f"{heading} S"]
    expected = POTATO_AUDPC + [2 * area for area in POTATO_AUDPC]
    assert get_column(analysis, "audpc") == pytest.approx(expected, rel=1e-5)


def test_other_spellings_of_a_cell_make_no_other_unit(analyse_rows):
    rows = list_potato_rows()
    rows[1:3] = ("１", "１００", "Ｔ0", *rows[1][3:]), (1, "100.", "t0", *rows[2][3:])
    assert get_column(analyse_rows(rows), "audpc") == pytest.approx(POTATO_AUDPC, rel=1e-5)


def test_farms_with_one_replicate_each_are_blocks(analyse_rows):
    analysis = analyse_rows(list_potato_rows(), "farm,plot,treatment,day")
    assert get_terms(analysis)["block"] == [2, 62861.1667, 12.93765, 0.0010115]


def test_a_rep_column_that_only_numbers_the_plots_is_no_block(analyse_rows):
    analysis = analyse_rows([row[1:] for row in list_potato_rows()], "rep,treatment,day")
    assert [*get_terms(analysis)] == ["treatment", "residual"]


@pytest.mark.parametrize(
    ("edit_row", "cause"),
    [
        (lambda row: row if row[0] == 1 else None, "more than one experimental unit"),
        (lambda row: (row[2], *row[1:]), "confounded with blocks"),
        (lambda row: (*row[:-1], 0), "do not vary"),
        (lambda row: row if row[0] == 1 or row[1] == "200" else None, "to estimate the error"),
    ],
)
def test_a_design_without_a_test_gets_means_and_its_cause(analyse_rows, edit_row, cause):
    analysis = analyse_rows([*filter(None, map(edit_row, list_potato_rows()))])
    assert analysis.anova_rows() == [] and set(get_column(analysis, "audpc_letters")) == {None}
    assert None not in get_column(analysis, "audpc")
    assert [note for note in analysis.notes if cause in note and note.startswith("No ANOVA,")]


def test_a_mostly_withheld_check_is_left_out_instead_of_looking_healthy(analyse_rows):
    rows = [
        (
            block,
            plot,
            plant,
            name,
            day,
            None if name == "T0" and plant else percent / (1 + 9 * (name == "T0")),
        )
        for block, plot, name, day, percent in list_potato_rows()
        for plant in range(2)
    ]
    analysis = analyse_rows(rows, "block,plot,plant,treatment,day", check="T0")
    check, *others = analysis.summary_rows()
    assert (check["audpc"], check["audpc_letters"], check["missing_percent"]) == (None, None, 50)
    assert {row["audpc_percent_control"] for row in others} == {None}
    assert "T0 (50%)" in analysis.notes[0]


def test_areas_over_different_durations_are_not_compared(analyse_rows):
    rows = [(*r[:3], 30 if r[2:4] == ("T1", 28) else r[3], r[4]) for r in list_potato_rows()]
    analysis = analyse_rows(rows, check="T0")
    assert set(get_column(analysis, "audpc_letters")) == {None}
    assert set(get_column(analysis, "audpc_percent_control")) == {None}
    assert analysis.strata[0].main_response == "relative_audpc"
    assert "different numbers of days" in analysis.notes[0]


@pytest.mark.parametrize(("name", "expected"), [("Non-treated check", 80), ("Biocontrol", None)])
def test_the_check_is_recognised_by_a_conventional_name(analyse_rows, name, expected):
    rows = [tuple(name if x == "T0" else x for x in row) for row in list_potato_rows()]
    assert get_column(analyse_rows(rows), "audpc_percent_control")[5] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"check": "T9"}, "'T9' is not a treatment; the table has: T0, T1"),
        ({"design": "latin"}, "must be crd or rcbd"),
        ({"design": "rcbd"}, "needs a block or rep column"),
    ],
)
def test_options_that_do_not_fit_the_table_are_refused(analyse_rows, options, message):
    with pytest.raises(UsageError, match=message):
        analyse_rows([row[1:] for row in list_potato_rows()], "plot,treatment,day", **options)


def test_files_have_the_rows_and_keep_names_as_text(tmp_path):
    rows = [tuple("=<b>x" if x == "T0" else x for x in row) for row in list_potato_rows()]
    table, percents = create_table(rows, "block,plot,treatment,day")
    write_progress(analyse_trial(tmp_path, table, percents, check="=<b>x"), tmp_path)
    *tables, page = ((tmp_path / name).read_text("utf-8") for name in ANALYSIS_FILES)
    summary, anova, plots, tidy = (list(csv.DictReader(text.splitlines())) for text in tables)
    assert list(map(len, (summary, anova, plots, tidy))) == [7, 12, 21, 63]
    assert summary[0]["treatment"] == tidy[0]["treatment"] == "'=<b>x"
    assert "<b>" not in page and "390.8 a" in page and "F(6, 12) = 14.69, p &lt; 0.001" in page
    assert page.count('role="img"') == 3


@given(seed=st.integers(0, 10**6))
def test_items_share_a_letter_exactly_if_they_are_similar(seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((count := rng.integers(1, 9), count)) < rng.random(), 1)
    letters = assign_letters(rng.random(count), upper | upper.T)
    assert all(letters)
    for first, second in combinations(range(count), 2):
        assert bool({*letters[first]} & {*letters[second]}) == upper[first, second]


@pytest.mark.parametrize("seed", range(3))
def test_unequal_groups_match_scipy(seed):
    rng = np.random.default_rng(seed)
    groups = [rng.normal(mean, 1, rng.integers(2, 7)) for mean in (0, 1.5, 3)]
    treatments = [str(index) for index, group in enumerate(groups) for _ in group]
    result = fit_anova(np.concatenate(groups), treatments, [""] * len(treatments))
    assert result.terms[0][-2:] == pytest.approx(stats.f_oneway(*groups))
    letters, p_values = [*result.letters.values()], stats.tukey_hsd(*groups).pvalue
    for first, second in combinations(range(3), 2):
        assert bool({*letters[first]} & {*letters[second]}) == (p_values[first, second] > 0.05)
