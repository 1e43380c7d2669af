"""Concordance and the overlap of masks."""

import numpy as np
import pytest

from leafscope.metrics.agreement import MaskOverlap, compute_concordance, compute_pooled_iou


def test_concordance_penalises_a_bias_that_correlation_ignores():
    values = np.array([0.0, 1, 2, 3])
    assert compute_concordance(np.column_stack([values, values])) == 1
    assert compute_concordance(np.column_stack([values, values + 1])) == pytest.approx(2.5 / 3.5)


def test_overlap_counts_lesions_as_leaf():
    overlap = MaskOverlap.from_masks(np.array([0, 1, 2, 2, 1]), np.array([1, 1, 1, 2, 1]))
    assert overlap.severities == pytest.approx((0.5, 0.2))
    assert overlap.severity_error == pytest.approx(0.3)
    assert compute_pooled_iou([overlap.leaf]) == pytest.approx(0.8)
    assert compute_pooled_iou([overlap.lesion]) == pytest.approx(0.5)
