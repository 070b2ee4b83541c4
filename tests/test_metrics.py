import numpy as np
import pytest
from scipy.spatial.distance import cdist

from jaxvq import graphs, metrics


def test_the_umatrix_averages_the_neighbours_that_exist():
    assert metrics.umatrix([[0], [1], [3], [6]], graphs.hexagonal(1, 4)).tolist() == [
        1,
        1.5,
        2.5,
        3,
    ]


def test_topographic_error_on_a_hexagonal_map_that_is_not_square():
    codes, x = np.c_[[0, 10, 50, 20, 2, 40]], np.c_[[0.5, 14, 17, 44]]
    assert metrics.topographic_error(x, codes, graphs.hexagonal(2, 3)) == 0.25
    assert metrics.topographic_error(x, codes, graphs.hexagonal(2, 3), [3, 1, 1, 1]) == 0.5


def test_against_the_whole_table(blobs, rng):
    codes, weight = np.vstack([blobs[:7], [99, 99, 99]]), rng.uniform(size=400)
    table = cdist(blobs, codes)
    expected = np.average(table.min(axis=1), weights=weight)
    assert metrics.quantization_error(blobs, codes, weight) == pytest.approx(expected)
    won = table == table.min(axis=1, keepdims=True)
    np.testing.assert_array_equal(metrics.hits(blobs, codes), won.sum(axis=0))
    np.testing.assert_allclose(metrics.hits(blobs, codes, weight), weight @ won)


def test_usage_and_perplexity():
    assert metrics.code_usage([4, 0, 4, 4]) == 0.75
    assert metrics.perplexity([4, 0, 4, 4]) == pytest.approx(3)
