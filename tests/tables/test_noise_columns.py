import numpy as np
import pytest
from sklearn.cluster import KMeans

from jaxvq.tables.noise_columns import find_noise_columns


@pytest.mark.parametrize("own_gap, expected", [(0, (2,)), (6, ())])
def test_a_column_that_clusters_are_cut_along_may_still_be_noise(rng, own_gap, expected):
    x = rng.normal(size=(600, 3)) + 8 * np.outer(np.arange(600) % 2, [1, 1, 0])
    x[:, 2] += own_gap * rng.integers(2, size=600)
    x /= x.std(axis=0)
    clusters = KMeans(4, n_init=3, random_state=0).fit(x)
    assert abs(clusters.cluster_centers_[:, 2] - x[:, 2].mean()).min() > 0.5
    assert find_noise_columns(x, clusters.labels_) == expected
