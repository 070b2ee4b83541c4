"""Derivatives through the exact encoder."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

from jaxvq import graphs, soft


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(("features", "n"), [(2, 4), (12, 30.5), (3, 1)])
def test_the_mean_code_moves_with_the_rows_projection_on_the_firing_codes(rng, features, n):
    x, codebook = rng.normal(size=(20, features)), rng.normal(size=(16, features))
    encoder = soft.ExactEncoder(n)
    slopes = jax.jit(jax.jacrev(lambda x: (encoder(x, codebook) @ codebook).sum(axis=0)))(x)
    for p, slope in zip(np.asarray(encoder(x, codebook)), np.moveaxis(slopes, 1, 0), strict=True):
        edges = codebook[p > 0][1:] - codebook[p > 0][0]
        expected = n / (n - 1) * np.linalg.pinv(edges) @ edges if len(edges) else 0
        np.testing.assert_allclose(slope, expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("leak", [None, soft.lattice_leak(graphs.chain(7), 0.6)])
def test_first_and_second_derivatives_by_rows_codes_and_events(rng, leak):
    @jax.jit
    def probabilities(x, codebook, n):
        return soft.optimal_probabilities(x, codebook, n, leak=leak)

    given = jnp.array(rng.normal(size=(9, 3))), jnp.array(rng.normal(size=(7, 3))), jnp.array(5.5)
    check_grads(probabilities, given, order=1, eps=1e-6, atol=1e-6, rtol=1e-6)
    slope = jax.jit(jax.grad(lambda *given: jnp.sum(probabilities(*given) ** 3), (0, 1, 2)))
    check_grads(slope, given, order=1, eps=1e-6, atol=1e-5, rtol=1e-5)


def test_the_losss_second_derivative(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 4, "exact", key=key)

    def loss(codes):
        return soft.loss(eqx.tree_at(lambda m: m.codes, model, codes), blobs[:30])

    check_grads(jax.jit(jax.grad(loss)), (model.codes,), 1, ["fwd"], eps=1e-7, atol=1e-5, rtol=1e-5)


@pytest.mark.slow
def test_a_chain_may_have_exact_layers_anywhere(blobs, key):
    chain = soft.Chain.init(blobs, [6, 4], 3, "exact", key=key, importance=[1, 1])
    assert max(soft.check_gradients(chain, blobs[:20])) < 1e-6


def test_float32_gradients_agree_with_float64(rng):
    x, codebook, toward = (rng.normal(size=s) for s in [(200, 16), (100, 16), (200, 100)])
    slope = jax.grad(lambda x, c: jnp.sum(soft.ExactEncoder(16)(x, c) * toward), (0, 1))
    wide, narrow = (jax.jit(slope)(kind(x), kind(codebook)) for kind in (np.float64, np.float32))
    for a, b in zip(wide, narrow, strict=True):
        assert np.linalg.norm(a - b) < 1e-3 * np.linalg.norm(a)
