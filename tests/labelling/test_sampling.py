import numpy as np

from leafscope.labelling.sampling import select_queries


def test_cold_start_covers_every_cluster_including_a_rare_diseased_one():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(5), [1200, 300, 300, 300, 20])
    points = rng.normal(size=(5, 60))[clusters] + 0.3 * rng.normal(size=(len(clusters), 60))
    symptom = 3 * (clusters == 4) + rng.normal(0, 0.5, len(clusters))
    queries = select_queries(points, symptom, np.zeros(len(clusters), bool), None, 9)
    rows = [row for row, _ in queries]
    assert len(set(rows)) == 9 and set(clusters[rows]) == set(range(5))


def test_later_queries_have_small_margins():
    points = np.random.default_rng(0).normal(size=(200, 30))
    margins, is_queried = abs(points[:, 0]), np.arange(200) < 20
    rows = [row for row, _ in select_queries(points, points[:, 1], is_queried, margins, 6)]
    assert min(rows) >= 20 and margins[rows].max() < np.quantile(margins, 0.2)
