"""Reading a trial table, and the area under the progress curve."""

import pytest
from trials.trial_factory import analyse_trial

from leafscope.core.errors import DatasetError

PERCENTS = {"a.jpg": 0.0, "b.jpg": 10.0, "c.jpg": 40.0}
TABLE = """photo,plant,treatment,date
a.jpg,1,control,2024-05-01
b.jpg,1,control,2024-05-08
c.jpg,1,control,2024-05-22
"""


@pytest.fixture
def analyse_table(tmp_path):
    return lambda text, percents=PERCENTS: analyse_trial(tmp_path, text, percents)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        "\ufeff" + TABLE.replace(",", ";").replace("\n", "\r\n"),
        "Rust trial,,,\n\n" + TABLE.upper().replace("\n", "\n,,,\n"),
        TABLE.replace(".jpg", "").replace("control", "Control ", 1),
        "File,Plant ID,DAI\nc.jpg,1,21\na.jpg,1,0\nb.jpg,1,7\n",
    ],
)
def test_audpc_is_the_trapezoid_sum_in_any_table_format(analyse_table, text):
    (row,) = analyse_table(text).audpc_rows()
    assert row["audpc"] == 7 * 5 + 14 * 25
    assert row["audpc_per_day"] == pytest.approx(385 / 21, abs=1e-3)


def test_withheld_photo_is_not_counted_as_zero(analyse_table):
    interpolated = analyse_table(TABLE, PERCENTS | {"b.jpg": None})
    assert interpolated.treatments[0].audpc == 21 * 20
    assert interpolated.point_rows()[1]["severity_percent"] is None
    truncated = analyse_table(TABLE, PERCENTS | {"c.jpg": None})
    assert truncated.treatments[0].audpc is None
    assert [(r["audpc"], r["complete"]) for r in truncated.audpc_rows()] == [(35, False)]


def test_plants_are_keyed_by_treatment_and_block_and_photos_are_averaged(analyse_table):
    rows = [
        (f"{treatment}{block}{day}{leaf}.jpg", block, treatment, day, level * day * leaf)
        for treatment, block, level in (("x", 1, 1), ("x", 2, 3), ("y", 1, 5))
        for day in (0, 2)
        for leaf in (1, 3)
    ]
    text = "photo,block,treatment,day,plant\n" + "".join("{},{},{},{},1\n".format(*r) for r in rows)
    first, second = analyse_table(text, {row[0]: row[-1] for row in rows}).treatments
    assert (first.areas, first.standard_error, second.areas) == ([4, 12], pytest.approx(4), [20])
    assert first.mean_curve == [(0, 0), (2, 8)]


def test_photos_with_equal_names_need_their_directory(analyse_table):
    photos = {"scans/may/a.jpg": 1.0, "scans/june/a.jpg": 3.0, "scans/stray.jpg": 9.0}
    progress = analyse_table(
        "photo,plant,day\nmay\\a.jpg,1,0\nC:\\old\\june\\a.jpg,1,10\njuly/a.jpg,1,20\n", photos
    )
    assert progress.treatments[0].audpc == 20
    assert "july/a.jpg" in progress.notes[0] and "stray.jpg" in progress.notes[1]
    with pytest.raises(DatasetError, match="could be"):
        analyse_table("photo,plant,day\na.jpg,1,0\n", photos)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("photo,plant\na.jpg,1\n", "no column headed date or day"),
        ("photo,date\na.jpg,2024-05-01\n", "no header row"),
        (TABLE.replace("b.jpg,1", "b.jpg,"), "line 3 has no plant"),
        (TABLE.replace("b.jpg", "a.jpg"), "line 3: an earlier row"),
        (TABLE.replace(".jpg", ".png"), "no row"),
        ("photo,plant,day\na.jpg,1,0\nb.jpg,1,soon\n", "line 3: 'soon'"),
    ],
)
def test_invalid_table_error_names_the_cause(analyse_table, text, message):
    with pytest.raises(DatasetError, match=message):
        analyse_table(text)


@pytest.mark.parametrize("cells", ["1.,control", "1,control."])
def test_trailing_full_stop_does_not_split_a_plant(analyse_table, cells):
    (row,) = analyse_table(TABLE.replace("b.jpg,1,control", f"b.jpg,{cells}")).audpc_rows()
    assert (row["plant"], row["treatment"], row["audpc"]) == ("1", "control", 385)
