import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, ward
from sklearn.metrics import adjusted_rand_score, silhouette_score

from jaxvq.tables.cluster_count import score_counts
from jaxvq.tables.clustering import WardTree, cluster_codes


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


def test_the_number_has_no_ceiling(rng):
    group = np.arange(135) % 45
    codes = np.eye(45)[group] + rng.normal(0, 0.01, (135, 45))
    assert adjusted_rand_score(group, cluster_codes(codes, np.ones(135)).of_code) == 1


def verdict(rows):
    """With a code on every row, so that no map need be trained."""
    return score_counts(WardTree(rows, np.ones(len(rows))), rows, np.arange(len(rows))).verdict


@pytest.mark.parametrize("seed, n_columns", [(1, 1), (2, 2), (3, 5), (4, 20)])
def test_noise_is_told_from_clusters(seed, n_columns):
    rng = np.random.default_rng(seed)
    normal, even = rng.normal(size=(200, n_columns)), rng.random((200, n_columns))
    assert verdict(normal) == verdict(even) == "noise"
    assert verdict(normal + 7 * rng.integers(2, size=(200, 1))) == "clusters"


def test_one_long_cloud_is_not_called_clusters(rng):
    assert verdict(rng.normal(size=(300, 4)) + 3 * rng.normal(size=(300, 1))) == "cloud"
