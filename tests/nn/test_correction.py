"""The corrected gradient in nested layers, in tiny batches, and beside rows that overflow."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxvq import nn

KEY = jax.random.key(0)


def single(dim=3, **settings):
    codebook = np.linspace(-1, 1, 4 * dim).reshape(4, dim)
    return nn.VectorQuantizer(dim, 4, codebook=codebook, key=KEY, **settings)


def residual(dim=3, **settings):
    return nn.Residual([single(dim, **settings), single(dim, **settings)])


def nested():
    groups = nn.Grouped([residual(1), residual(2)])
    stages = nn.Residual([residual(), residual()])
    return nn.Residual([groups, nn.StageDropout(stages, min_stages=2, key=KEY)])


def values_of(layer):
    """The layer's values as a function of z, once the correction has faded in."""
    step, params, state = nn.pure(layer)
    state |= {name: jnp.int32(800) for name in state if name.endswith("steps")}
    return jax.jit(lambda z: step(params, state, z)[0].values)


def by_formula(upstream, z, values):
    gradient = upstream
    for share, along in (1 - 1 / z.size, values - z), (0.5, z - z.mean(axis=0)):
        gradient = gradient - share * along * np.sum(gradient * along) / np.sum(along**2)
    return gradient


@pytest.fixture
def batch(rng):
    """128 rows, and a gradient that leans outwards."""
    z, noise = np.float32(rng.normal(size=(2, 128, 3)))
    return z, z + noise


@pytest.mark.slow
@pytest.mark.parametrize("build", [residual, nested, lambda: nn.StageDropout(residual(), key=KEY)])
def test_stages_correct_the_gradient_once_for_their_whole_error(batch, build):
    z, upstream = batch
    values, back = jax.vjp(values_of(build()), z)
    np.testing.assert_allclose(back(upstream)[0], by_formula(upstream, z, values), atol=2e-5)


@pytest.mark.parametrize("build", [single, residual])
def test_a_named_vmap_corrects_the_gradient_of_the_whole_batch(batch, build):
    z, upstream = batch
    values, back = jax.vjp(jax.vmap(values_of(build(axis_name="rows")), axis_name="rows"), z)
    np.testing.assert_allclose(back(upstream)[0], by_formula(upstream, z, values), atol=2e-5)


def test_each_group_corrects_its_own_features(batch):
    z, upstream = batch
    values, back = jax.vjp(values_of(nn.Grouped([single(1), single(2)])), z)
    groups = zip(*(np.hsplit(a, [1]) for a in (upstream, z, np.asarray(values))), strict=True)
    expected = np.hstack([by_formula(*group) for group in groups])
    np.testing.assert_allclose(back(upstream)[0], expected, atol=2e-5)


@pytest.mark.parametrize("build", [single, residual])
def test_a_batch_of_one_number_keeps_its_gradient(build):
    z = np.float32([[0.1]])
    values, back = jax.vjp(values_of(build(1)), z)
    assert values != z and back(np.float32([[3]]))[0] == pytest.approx(3)


@pytest.mark.parametrize("build", [single, residual, lambda: single(metric="cosine")])
def test_a_cotangent_that_is_not_finite_spoils_only_its_own_row(batch, build):
    z, upstream = batch
    _, back = jax.vjp(values_of(build()), z)
    upstream[0] = 0
    (expected,) = back(upstream)
    for bad in np.inf, np.nan:
        (found,) = back(jnp.asarray(upstream).at[0].set(bad))
        assert not np.isfinite(found[0]).any()
        np.testing.assert_array_equal(found[1:], expected[1:])


@pytest.mark.parametrize("build", [single, residual])
def test_a_row_that_is_not_finite_spares_the_gradient_of_the_others(batch, build):
    z, upstream = batch
    z[0] = np.inf
    values, back = jax.vjp(values_of(build()), z)
    expected = by_formula(upstream[1:], z[1:], values[1:])
    np.testing.assert_allclose(back(upstream)[0][1:], expected, atol=2e-5)


def test_forward_mode_agrees_with_the_gradient(batch):
    (z, direction), values = (a[:8] for a in batch), values_of(single())
    jacobian = jax.jacrev(values)(z).reshape(z.size, z.size)
    np.testing.assert_allclose(jax.jacfwd(values)(z).reshape(jacobian.shape), jacobian, atol=1e-5)
    direction[0] = np.inf
    assert np.isfinite(jax.jvp(values, (z,), (direction,))[1][1:]).all()
