"""A study's statistics, and the stored form of its tables."""

import json

from leafscope.studies.config import StudyConfig
from leafscope.studies.report import write_report
from leafscope.studies.results import StudyResult, StudyRow, StudyTable, estimate_top1


def test_gain_is_paired_by_photo_and_resamples_seeds():
    control = [[[index % 2, 2] for index in range(50)]] * 2
    improved = [[[correct + 1, 2] for correct, _ in control[0]]] * 2
    assert estimate_top1(improved, control)["interval"] == [0.5, 0.5]
    assert estimate_top1([improved[0], control[0]], control)["interval"] == [0, 0.5]


def test_report_files_match_their_snapshots(tmp_path):
    estimate = estimate_top1([[[1, 2], [1, 2]]])
    rows = [
        StudyRow({"Method": "=<b>|$x$", "Trained on": "lab"}, {"Test": estimate}, {"ms": "3"}),
        StudyRow({"Method": "other", "Trained on": ""}, {}, {}),
    ]
    reports = {"gan": {"share_kept": 0, "distances": {}, "classes": []}}
    result = StudyResult([StudyTable("Title", "Caption", ("Test", "Absent"), rows)], reports)
    write_report(result, StudyConfig(field=tmp_path), tmp_path)

    expected_rows = [
        {
            "about": {"Method": "=<b>|$x$", "Trained on": "lab"},
            "figures": {
                "Test": {"value": 0.5, "interval": [0.5, 0.5], "photos": 2, "seeds": [0.5]}
            },
            "costs": {"ms": "3"},
        },
        {"about": {"Method": "other", "Trained on": ""}, "figures": {}, "costs": {}},
    ]
    table = {"title": "Title", "caption": "Caption", "plotted": ["Test", "Absent"]}
    expected = {"schema": 1, "tables": [table | {"rows": expected_rows}], "gates": reports}
    assert (tmp_path / "study.json").read_text() == json.dumps(expected, indent=1)
    assert (tmp_path / "study.csv").read_text().splitlines() == [
        "table,method,arm,measure,value,low,high,seeds",
        "Title,'=<b>|$x$,lab,Test,0.5,0.5,0.5,1",
    ]
    assert (tmp_path / "study.md").read_text().splitlines()[4:] == [
        "| Method | Trained on | Test | ms |",
        "| --- | --- | --- | --- |",
        "| =<b>\\|$x$ | lab | 50.0 (50.0 to 50.0) | 3 |",
        "| other |  |  |  |",
    ]
    page = (tmp_path / "study.html").read_text(encoding="utf-8")
    assert page.count("<svg") == 1 and "=&lt;b&gt;|$x$, lab" in page and "<b>" not in page
