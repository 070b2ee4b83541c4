import equinox as eqx
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from jaxvq import graphs, soft


def costs(x, p, codebook, n):
    spread = np.sum(p * cdist(x, codebook, "sqeuclidean"), axis=1)
    return 2 / n * (spread + (n - 1) * np.sum((x - p @ codebook) ** 2, axis=1))


def gaps(x, p, codebook, n):
    g = cdist(n * x - (n - 1) * p @ codebook, codebook, "sqeuclidean")
    return 2 / n * (np.sum(p * g, axis=1) - g.min(axis=1))


@pytest.mark.parametrize("n", [1, 2, 5, 20])
def test_reference_values(reference, n):
    group = reference["optimal_encoder"]
    x, codebook = np.array(group["x"]), np.array(group["codebook"])
    p = soft.optimal_probabilities(x, codebook, n)
    np.testing.assert_allclose(p, group["by_n"][str(n)]["p"], atol=1e-11)
    np.testing.assert_allclose(costs(x, p, codebook, n), group["by_n"][str(n)]["cost"], atol=1e-11)


@pytest.mark.parametrize("n", [1, 2, 3, 5, 20])
def test_the_line(reference, n):
    expected = reference["line"]["by_n"][str(n)]
    x, codebook = (np.arange(6000)[:, None] + 0.5) / 6000, np.arange(-2.0, 4)[:, None]
    p = soft.optimal_probabilities(x, codebook, n)
    s = max(expected["s"], 1e-9)
    np.testing.assert_allclose(
        p, np.clip((2 * s + 1 - 2 * abs(x - codebook.T)) / (4 * s), 0, 1), atol=1e-9
    )
    actual = soft.distortion(x, p, codebook, n)
    np.testing.assert_allclose(actual, [expected["D1"], expected["D2"]], atol=1e-7)


@pytest.mark.parametrize(("features", "codes", "n"), [(3, 8, 50), (40, 64, 200), (2, 25, 4)])
def test_the_gap_closes_in_both_precisions(rng, features, codes, n):
    x, codebook = rng.normal(size=(200, features)), rng.normal(size=(codes, features))
    narrow = eqx.filter_jit(soft.ExactEncoder(n))(np.float32(x), np.float32(codebook))
    for p, limit in [(soft.optimal_probabilities(x, codebook, n), 1e-11), (narrow, 1e-3)]:
        p = np.asarray(p, float)
        assert p.min() >= 0 and np.allclose(p.sum(axis=1), 1)
        assert (gaps(x, p, codebook, n) <= limit * costs(x, p, codebook, n)).all()


def test_repeated_and_collinear_codes(rng):
    codebook = np.tile(np.indices((3, 3)).reshape(2, -1).T, (2, 1)).astype(float)
    x = np.vstack([rng.uniform(-1, 3, (200, 2)), codebook, codebook + 0.5])
    assert gaps(x, soft.optimal_probabilities(x, codebook, 7), codebook, 7).max() < 1e-11


def test_the_gap_bounds_the_excess_and_exposes_one_hot_codes(rng):
    x, codebook = rng.normal(size=(50, 2)), rng.normal(size=(6, 2))
    hard, best = (soft.optimal_probabilities(x, codebook, n) for n in (1, 5))
    gap = soft.duality_gap(x, hard, codebook, 5)
    np.testing.assert_allclose(gap, gaps(x, hard, codebook, 5), atol=1e-12)
    excess = costs(x, hard, codebook, 5) - costs(x, best, codebook, 5)
    assert (excess <= gap + 1e-12).all() and excess.max() > 0.01


@pytest.mark.parametrize("n", [1, 4])
def test_with_a_leak_it_matches_a_general_solver(rng, n):
    x, codebook = rng.normal(size=(6, 2)), rng.normal(size=(5, 2))
    leak = soft.lattice_leak(graphs.chain(5), 0.7)
    p = soft.optimal_probabilities(x, codebook, n, leak=leak)
    for row, cost in zip(x[:, None], costs(x, p @ leak, codebook, n), strict=True):
        best = minimize(
            lambda p, row=row: costs(row, p[None] @ leak, codebook, n)[0],
            np.full(5, 0.2),
            bounds=[(0, 1)] * 5,
            constraints={"type": "eq", "fun": lambda p: p.sum() - 1},
            tol=1e-13,
        )
        assert cost == pytest.approx(best.fun, abs=1e-8)


@pytest.mark.parametrize("leak", [None, soft.lattice_leak(graphs.chain(6))])
def test_a_round_of_alternation_is_the_two_closed_steps(blobs, key, leak):
    start = soft.Quantizer.init(blobs, 6, 4, "exact", key=key, leak=leak)
    model, history = soft.alternate(start, blobs, max_iter=1)
    p = soft.optimal_probabilities(blobs, start.codebook, 4, leak=leak)
    p = p if leak is None else p @ leak
    np.testing.assert_allclose(model.codebook, soft.optimal_codebook(blobs, p, 4), atol=1e-4)
    expected = soft.distortion(blobs, p, start.codebook, 4)
    np.testing.assert_allclose([history.d1[0], history.d2[0]], expected, rtol=1e-4)


@pytest.mark.parametrize(("n_features", "n_codes"), [(30, 40), (80, 90), (40, 300)])
def test_rows_that_fire_dozens_of_codes_are_solved(rng, n_features, n_codes):
    x, codes = 0.1 * rng.normal(size=(64, n_features)), rng.normal(size=(n_codes, n_features))
    p = soft.optimal_probabilities(x, codes, 30)
    assert np.median((p > 0).sum(axis=1)) > 16 and soft.duality_gap(x, p, codes, 30).max() < 1e-9


def test_an_exact_encoder_for_another_n_is_refused(blobs, key):
    with pytest.raises(ValueError, match="the same number"):
        soft.Quantizer.init(blobs, 8, encoder=soft.ExactEncoder(4), key=key)
