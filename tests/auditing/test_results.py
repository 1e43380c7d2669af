"""The keys of the audit's JSON output, and the rendering of every kind of finding."""

import json
from types import SimpleNamespace

import pytest

from leafscope.auditing.report import write_report
from leafscope.auditing.results import AuditResult
from leafscope.cli.audit import _print_summary

# Output of `audit --json` in schema 1, with one finding of each kind. Users' scripts read it.
SNAPSHOT = """{
"schema": 1, "dataset": "leaves", "layout": "YOLO", "photos": {"train": 20, "test": 10},
"labels_checked": 30,
"twins": [{"photos": [{"path": "a.jpg", "split": "train", "labels": ["rust"]},
                      {"path": "b.jpg", "split": "test", "labels": ["spot"]}],
           "kinds": ["mirrored"], "across_splits": true}],
"conflicts": [{"first": {"path": "a.jpg", "split": "train", "label": "rust", "box": null},
               "second": {"path": "b.jpg", "split": "test", "label": "spot", "box": null}}],
"suspects": [{"path": "c.jpg", "split": "train", "label": "rust", "box": [1.0, 2.0, 30.0, 40.0],
              "label_probability": 0.05, "model_label": "spot", "model_probability": 0.95}],
"shortcuts": [{"crop": null, "classes": ["rust", "spot"], "photos": 30, "auroc": 0.9,
               "interval": [0.8, 1.0], "balanced_accuracy": 0.85, "found": true}],
"classes": [{"name": "rust", "photos": {"train": 9, "test": 0}, "labels": {"train": 12, "test": 0},
             "missing_from": ["test"], "rare": true}],
"problems": [{"problem": "Boxes drawn twice", "subject": "c.jpg", "detail": "", "failed": false}]
}"""


@pytest.fixture(name="result")
def parse_snapshot():
    fields = json.loads(SNAPSHOT)
    del fields["schema"]
    return AuditResult.model_validate(fields)


def test_json_keys_and_their_order_match_the_snapshot(result):
    assert json.dumps(result.to_dict()) == json.dumps(json.loads(SNAPSHOT))


def test_report_renders_every_kind_of_finding(result, tmp_path):
    gallery = SimpleNamespace(render_photo=lambda path, box: "", render_backgrounds=str.upper)
    write_report(result, gallery, tmp_path)
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    for name in result.checks.keys() - {"within"}:
        assert f'id="{name}"' in html
    assert "c.jpg at 1, 2, 30, 40" in html and "0.80 to 1.00" in html and "base64,SPOT" in html


def test_summary_prints_every_kind_of_finding(result, capsys):
    _print_summary(result.model_copy(update={"suspects": result.suspects * 5}))
    lines = [line.strip() for line in capsys.readouterr().out.splitlines()]
    assert lines.count("c.jpg: rust; predicted spot") == 3
    assert set(lines) >= {
        "a.jpg = b.jpg (mirrored)",
        "a.jpg: rust, but b.jpg: spot",
        "and 2 more",
        "all classes: AUROC 0.90",
        "rust: 9",
        "rust: not in test",
        "Boxes drawn twice: 1",
    }
