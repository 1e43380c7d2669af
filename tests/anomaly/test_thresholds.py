import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import gumbel_r

from leafscope.anomaly.fitting import AnomalyFitResult
from leafscope.anomaly.thresholds import compute_outlier_threshold, compute_threshold


@pytest.mark.parametrize(
    ("count", "rate"), [(8, 0.05), (19, 0.05), (68, 0.05), (68, 0.2), (30, 0.01)]
)
def test_false_alarms_on_new_leaves_stay_within_the_rate(count, rate):
    rng = np.random.default_rng(0)
    thresholds = [compute_threshold(rng.normal(size=count).tolist(), rate) for _ in range(2000)]
    flagged_fraction = (rng.normal(size=(200, 2000)) > thresholds).mean()
    assert 0.4 * rate < flagged_fraction < 1.08 * rate


def test_rate_holds_in_80_percent_of_fits():
    samples = np.random.default_rng(0).random((2000, 68)).tolist()
    assert 0.8 < np.mean([compute_threshold(scores, 0.05) >= 0.95 for scores in samples]) < 0.9


def create_fit_result(scores):
    indices, outlier_threshold = range(len(scores)), compute_outlier_threshold(scores)
    return AnomalyFitResult({}, dict(enumerate(scores)), indices, outlier_threshold)


def test_healthy_outliers_do_not_lower_the_threshold():
    # The scores of real healthy leaves have a long tail, in which a fit finds an outlier or two.
    results = map(create_fit_result, np.random.default_rng(0).gumbel(size=(1000, 40)))
    thresholds = [compute_threshold(result.healthy_scores, 0.05) for result in results]
    assert gumbel_r.sf(thresholds).mean() < 0.05


def test_diseased_outliers_do_not_set_the_threshold():
    result = create_fit_result([9, 12, 8, *np.random.default_rng(0).normal(size=65)])
    assert result.outliers == [1, 0, 2]
    assert compute_threshold(result.healthy_scores, 0.05) < 3.5


@given(
    scores=st.lists(st.integers(-99, 99), min_size=2, max_size=60),
    rates=st.tuples(st.floats(0.001, 0.5), st.floats(0.001, 0.5)).map(sorted),
)
def test_lower_rate_never_lowers_the_threshold(scores, rates):
    assert compute_threshold(scores, rates[0]) >= compute_threshold(scores, rates[1])


def test_outlier_threshold_tolerates_10_percent_contamination():
    rng = np.random.default_rng(0)
    healthy, diseased = rng.normal(size=900), rng.uniform(4, 8, 100)
    threshold = compute_outlier_threshold([*healthy, *diseased])
    assert (diseased > threshold).all() and (healthy > threshold).mean() < 0.01
