from pathlib import Path
from xml.etree import ElementTree

import jinja2
import pytest

import leafscope
from leafscope.reporting import charts
from leafscope.reporting.csv_writer import open_csv_writer
from leafscope.reporting.environment import render_template

LABELS = ("$\\unknown{$", "<b>&", "东田 हिन्दी العربية")


def render_chart(**options):
    axes = charts.create_axes(LABELS[0], LABELS[1], diagonal=True)
    style = charts.get_line_style(8, 6)
    axes.plot([0, 100], [10, 90], "o-", label=LABELS[2], gid=f'{charts.TOOLTIP}<i>"\\1', **style)
    axes.legend()
    return charts.render_svg(axes, **options)


@pytest.mark.filterwarnings("error::UserWarning")
def test_chart_labels_and_tooltips_are_literal_text():
    document = ElementTree.fromstring(render_chart(standalone=True))
    assert {*LABELS, '<i>"\\1'} <= set(document.itertext())


def test_chart_label_from_a_non_utf8_file_name_is_escaped():
    assert ">a\\udcff<" in charts.render_svg(charts.create_axes("a\udcff", "y"))


def test_inline_chart_is_deterministic_and_self_contained():
    svg = render_chart()
    assert svg == render_chart() and svg.startswith("<svg viewBox")
    assert "http" not in svg and "<b>" not in svg and "<metadata" not in svg


def test_template_names_are_unique_across_packages():
    names = [path.name for path in Path(leafscope.__file__).parent.glob("**/templates/*.*")]
    assert "page.html" in names and len(names) == len(set(names))


def test_template_escapes_values_and_rejects_undefined_ones():
    assert "<li>&lt;b&gt;</li>" in render_template("page.html", notes=["<b>"])
    with pytest.raises(jinja2.UndefinedError, match="notes"):
        render_template("page.html")


def test_csv_has_the_given_columns_and_no_formula(tmp_path):
    with open_csv_writer(path := tmp_path / "a.csv", ["b", "a", "missing"]) as write_rows:
        write_rows([{"a": ("x", "y"), "b": " =1+1", "extra": 1}, {"b": -1}])
        assert not path.exists()
    assert path.read_text().splitlines() == ["b,a,missing", "' =1+1,x|y,", "-1,,"]
