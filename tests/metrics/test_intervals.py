import numpy as np
import pytest

from leafscope.metrics.intervals import estimate_fraction, estimate_metric
from leafscope.metrics.ranking import compute_auroc


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("photo_count", [3, 41])
def test_interval_has_the_percentiles_of_500_resamples_with_seed_0(photo_count):
    scores = np.random.default_rng(1).random(photo_count)

    def compute_statistic(indices):
        return compute_auroc(indices % 3 == 2, scores[indices])  # NaN for some resamples of 3

    rng = np.random.default_rng(0)
    values = [compute_statistic(rng.integers(photo_count, size=photo_count)) for _ in range(500)]
    expected = np.nanquantile(values, [0.025, 0.975]).tolist()
    assert estimate_metric(compute_statistic, photo_count)["interval"] == expected


def test_zero_photos_and_one_photo():
    assert estimate_fraction([]) is None
    assert estimate_fraction([True]) == {"value": 1, "interval": [0.025, 1], "photos": 1}
    assert estimate_metric(lambda indices: 0.3, 1)["interval"] == [0.3, 0.3]
