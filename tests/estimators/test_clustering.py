import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.metrics import adjusted_rand_score, silhouette_score

from jaxvq.estimators.clustering import cluster_codes


@pytest.mark.parametrize("n_clusters", [2, 3, 6])
def test_hits_count_as_repeated_codes(rng, n_clusters):
    codes, hits = rng.normal(size=(60, 3)), rng.integers(9, size=60)
    repeated = np.repeat(codes, hits, axis=0)
    found = cluster_codes(codes, hits, n_clusters)
    of_row = np.repeat(found.of_code, hits)
    assert adjusted_rand_score(fcluster(ward(repeated), n_clusters, "maxclust"), of_row) == 1
    assert found.silhouette == pytest.approx(silhouette_score(repeated, of_row))
    assert (np.diff(np.bincount(of_row)) <= 0).all()


def test_the_number_is_chosen_and_idle_codes_follow_their_neighbours():
    codes = np.array([0, 1, 10, 11, 20, 21, 1000.0])[:, None]
    assert cluster_codes(codes, [5, 5, 3, 3, 1, 1, 0]).of_code.tolist() == [0, 0, 1, 1, 2, 2, 2]
    with pytest.raises(ValueError, match="7 clusters of the 6 codes"):
        cluster_codes(codes, [5, 5, 3, 3, 1, 1, 0], 7)
