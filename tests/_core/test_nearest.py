import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import jaxvq
from benchmarks.accuracy import awkward_data

AWKWARD = awkward_data(3000)


def brute_force(x, codebook, k):
    table = cdist(x, codebook, "sqeuclidean")
    index = np.argsort(table, axis=1, kind="stable")[:, :k]
    return index, np.take_along_axis(table, index, axis=1)


@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("name", AWKWARD)
def test_winners_are_those_of_float64_brute_force(name, k):
    x = AWKWARD[name]
    index, distance = jaxvq.nearest(x, x[:100], k)
    expected, squared = brute_force(x, x[:100], k)
    np.testing.assert_array_equal(index.reshape(-1, k), expected)
    np.testing.assert_allclose(distance.reshape(-1, k), squared, rtol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_any_shape_scale_and_number_of_ties(seed):
    rng = np.random.default_rng(seed)
    rows, features, codes = rng.integers(1, 900), rng.integers(1, 20), rng.integers(3, 70)
    scale, k = 2.0 ** rng.integers(-50, 50), rng.integers(1, 4)
    x, codebook = (np.float32(scale * rng.integers(-2, 3, (n, features))) for n in (rows, codes))
    index, _ = jaxvq.nearest(x, codebook, k)
    np.testing.assert_array_equal(index.reshape(-1, k), brute_force(x, codebook, k)[0])


def test_traced_search_is_exact_differentiable_and_compiled_once():
    x = AWKWARD["groups 1e5 apart"][:600]
    search = jax.jit(chex.assert_max_traces(jaxvq.nearest, n=1))
    for codebook in (x[:40], x[40:80]):
        index, distance = search(x, codebook)
        chex.assert_shape([index, distance], (600,))
        np.testing.assert_array_equal(index, brute_force(x, codebook, 1)[0][:, 0])
    slope = jax.grad(lambda x: jaxvq.nearest(x, codebook)[1].sum())(x)
    np.testing.assert_allclose(slope, 2 * (x - codebook[index]), rtol=1e-6)
    mapped = jax.vmap(lambda x: jaxvq.nearest(x, codebook)[0])(x.reshape(3, 200, -1))
    np.testing.assert_array_equal(mapped.ravel(), index)


def test_results_are_arrays_of_the_kind_given():
    assert isinstance(jaxvq.nearest([[1.0]], [[0.0], [3.0]])[0], np.ndarray)
    assert isinstance(jaxvq.nearest(jnp.ones((1, 1)), [[0.0], [3.0]])[0], jax.Array)


@pytest.mark.parametrize(
    ("x", "k", "message"),
    [
        ([[0, 0], [1, np.nan]], 1, "NaN at row 1, column 1"),
        ([[np.inf, 0]], 1, "infinity at row 0, column 0"),
        (np.empty((0, 2)), 1, "empty"),
        ([1, 2], 1, "reshape"),
        ([[1, 2, 3]], 1, "3 features"),
        ([["a", "b"]], 1, "real numbers"),
        ([[1, 2]], 3, "k=3"),
    ],
)
def test_bad_input_is_named(x, k, message):
    with pytest.raises(ValueError, match=message):
        jaxvq.nearest(x, np.eye(2), k)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot"])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_a_few_rows_among_many_codes(rng, metric, offset):
    codebook = np.float32(offset + rng.normal(size=(3000, 40)) * rng.lognormal(size=(3000, 1)))
    codebook[2000:2100] = codebook[:100]
    x = codebook[:9] + np.float32(1e-3 * rng.normal(size=(9, 40)))
    rows, codes = x.astype(float), codebook.astype(float)
    if metric == "cosine":
        rows, codes = (a / np.linalg.norm(a, axis=1, keepdims=True) for a in (rows, codes))
    table = (
        -(rows[:, None] * codes).sum(2) if metric == "dot" else cdist(rows, codes, "sqeuclidean")
    )
    index, distance = jaxvq.nearest(x, codebook, 7, metric=metric)
    np.testing.assert_array_equal(index, np.argsort(table, axis=1, kind="stable")[:, :7])
    np.testing.assert_allclose(distance, np.sort(table)[:, :7], rtol=1e-5)
    codebook[2999, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2999, column 3"):
        jaxvq.nearest(x, codebook, 7, metric=metric)


def test_hundreds_of_neighbours(rng):
    x, codebook = (np.float32(rng.integers(4, size=(n, 24))) for n in (300, 900))
    np.testing.assert_array_equal(
        jaxvq.nearest(x, codebook, 200)[0], brute_force(x, codebook, 200)[0]
    )


def test_distances_never_fall(rng):
    codebook, x = (np.float32(rng.normal(size=(n, 24))) for n in (3000, 200))
    assert np.diff(jaxvq.nearest(x, codebook, 1000)[1]).min() >= 0
