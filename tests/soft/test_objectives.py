import itertools

import chex
import jax
import numpy as np
import pytest
from scipy.stats import norm

from jaxvq import soft


@pytest.fixture
def case(reference):
    return [np.array(reference["objective"][name]) for name in ("x", "p", "codebook")]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-11, rtol=0)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_reference_values(reference, case, n):
    x, p, codebook = case
    expected = reference["objective"]["by_n"][str(n)]
    close(soft.distortion(x, p, codebook, n), [expected["D1"], expected["D2"]])
    close(sum(soft.distortion(x, p, codebook, n)), expected["D_VQ_mean_decoder"])
    close(soft.best_decoder_distortion(x, p, n), expected["D_VQ_best_decoder"])
    solved = soft.optimal_codebook(x, p, n)
    close(solved, expected["solved_codebook"])
    close(sum(soft.distortion(x, p, solved, n)), expected["D_at_solved_codebook"])
    for prior in ("uniform", "marginal", "joint"):
        bits = soft.description_length(x, p, codebook, n, sigma=0.5, prior=prior)
        close(bits, expected[f"bits_{prior}"])


@pytest.mark.parametrize("n", [1, 2, 3])
def test_reference_gradients(reference, case, n):
    x, p, codebook = case
    expected = reference["objective"]["by_n"][str(n)]

    def total(p, codebook):
        return sum(soft.distortion(x, p, codebook, n))

    with jax.enable_x64(True):
        by_p, by_codebook = jax.grad(total, (0, 1))(p, codebook)
        by_logits = jax.grad(lambda a: total(jax.nn.softmax(a), codebook))(np.log(p))
        close(by_p, expected["grad_p"])
        close(by_codebook, expected["grad_codebook"])
        close(by_logits, expected["grad_logits"])


def test_correlated_events(reference, case):
    x, p, codebook = case
    joint = p[:, :, None] * p[:, None, :] * (1 - np.eye(3))
    joint /= joint.sum(axis=(1, 2), keepdims=True)
    expected = reference["correlated_events"]
    close(soft.correlated_distortion(x, joint, codebook), [expected["D1"], expected["D2"]])


def test_any_joint_table_gives_the_error_of_the_mean_code(rng):
    x, codebook = rng.normal(size=(5, 2)), rng.normal(size=(3, 2))
    joint = rng.dirichlet(np.ones(27), 5).reshape(5, 3, 3, 3)
    error = sum(
        joint[:, *y] @ np.sum((x - codebook[list(y)].mean(axis=0)) ** 2, axis=1)
        for y in itertools.product(range(3), repeat=3)
    )
    close(sum(soft.correlated_distortion(x, joint, codebook)), 2 * error / 5)


def test_description_length_is_a_gaussian_log_density(rng):
    x, codebook, y = rng.normal(size=(9, 3)), rng.normal(size=(4, 3)), rng.integers(4, size=9)
    expected = -norm.logpdf(x, codebook[y], 0.7).sum(axis=1).mean() / np.log(2) + 2
    close(
        soft.description_length(x, np.eye(4)[y], codebook, 1, sigma=0.7, prior="uniform"), expected
    )


def test_offset_and_jit_change_nothing(case):
    x, p, codebook = case
    expected = soft.distortion(x, p, codebook, 3)
    np.testing.assert_allclose(soft.distortion(x + 1e9, p, codebook + 1e9, 3), expected, rtol=1e-6)
    jitted = jax.jit(soft.distortion, static_argnums=3)(x + 1e3, p, codebook + 1e3, 3)
    chex.assert_trees_all_close(jitted, expected, rtol=1e-4)


def test_sampled_events_reconstruct_with_error_d1_plus_d2(case, key):
    x, p, codebook = case
    events = soft.sample_events(np.tile(p, (20_000, 1)), 3, key=key)
    chex.assert_shape(events, (80_000, 3))
    error = np.sum((np.tile(x, (20_000, 1)) - soft.mean_code(events, codebook)) ** 2, axis=1)
    assert 2 * error.mean() == pytest.approx(sum(soft.distortion(x, p, codebook, 3)), rel=0.01)


def test_a_code_of_probability_zero_never_fires(key):
    events = soft.sample_events([[0, 0.3, 0, 0.7, 0]], 100_000, key=key)
    assert set(np.unique(events)) == {1, 3}


def test_mismatched_shapes_are_named(case):
    x, p, codebook = case
    with pytest.raises(ValueError, match=r"p of shape \(rows, codes\) = \(4, 3\)"):
        soft.distortion(x, p.T, codebook, 2)
    with pytest.raises(ValueError, match="n_events"):
        soft.distortion(x, p, codebook, 0)
    with pytest.raises(ValueError, match="multisets"):
        soft.best_decoder_distortion(x, np.full((4, 100), 0.01), 8)
