"""Pooling of leaves, masks and JSON keys, without the networks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leafscope.severity.report import open_leaf_table
from leafscope.severity.results import LeafSegmentation, MeasuredLeaf, Severity

METRIC_KEYS = (
    "severity_percent,lesion_count,leaf_area_px,lesion_area_px,median_lesion_px,largest_lesion_px,"
    "leaf_area_mm2,lesion_area_mm2,median_lesion_mm2,largest_lesion_mm2"
)


def build_leaf(x, side, lesion_side, reason=None):
    """Return a square leaf at half the photo's resolution, with a square lesion."""
    codes = np.ones((side // 2, side // 2), np.uint8)
    codes[: lesion_side // 2, : lesion_side // 2] = 2
    window = np.array([x, 4.0, x + side, 4 + side])
    return MeasuredLeaf(LeafSegmentation(window, codes, (lesion_side**2,), {}), reason, whole=True)


def build_result(*leaves):
    return Severity(source="a", model="m", width=400, height=200, leaves=leaves)


@given(st.integers(0, 200), st.integers(20, 90), st.integers(1, 20))
def test_mask_has_the_reported_areas(x, half_side, half_lesion_side):
    result = build_result(build_leaf(x, 2 * half_side, 2 * half_lesion_side))
    mask, document = np.asarray(result.mask()), result.to_dict()
    assert (mask > 0).sum() == document["leaf_area_px"]
    assert (mask == 2).sum() == document["lesion_area_px"]
    assert list(result.mask().getbbox()) == document["leaves"][0]["box"]


def test_photo_pools_leaf_area_unless_too_much_is_withheld():
    large, small = build_leaf(0, 100, 10), build_leaf(200, 40, 20)
    assert build_result(large, small).severity_percent == pytest.approx(100 * 500 / 11600, abs=1e-3)
    partial = build_result(large, build_leaf(200, 40, 20, "unclear_outline"))
    assert (partial.status, partial.severity_percent) == ("partial", 1)
    withheld = build_result(build_leaf(0, 100, 10, "unclear_lesions"), small).to_dict()
    assert (withheld["status"], withheld["reason"]) == ("withheld", "unclear_lesions")
    assert withheld["severity_percent"] is withheld["leaves"][0]["lesion_area_px"] is None
    assert withheld["leaves"][1]["severity_percent"] == 25


def test_json_keys_and_csv_columns_match_the_snapshot(tmp_path):
    result = build_result(build_leaf(0, 100, 10))
    assert ",".join(result.to_dict()) == (
        f"schema,source,width,height,model,status,reason,advice,mm2_per_pixel,{METRIC_KEYS},leaves"
    )
    leaf_keys = ",".join(result.leaves[0].to_dict())
    assert leaf_keys == f"box,reason,whole,{METRIC_KEYS},lesions_px,lesions_mm2"
    with open_leaf_table(tmp_path / "leaves.csv", None) as write_result:
        write_result(result)
    assert (tmp_path / "leaves.csv").read_text().splitlines() == [
        "source,photo_status,photo_severity_percent,error,leaf,x0,y0,x1,y1,whole,reason,"
        + METRIC_KEYS,
        "a,measured,1.0,,1,0.0,4.0,100.0,104.0,True,,1.0,1,10000.0,100.0,100.0,100.0,,,,",
    ]
