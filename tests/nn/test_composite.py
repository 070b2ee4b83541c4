import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxvq import nn


def frozen(*codes, n_events=1):
    codebook = np.float32(codes)[:, None]
    return nn.VectorQuantizer(
        1, len(codes), n_events, codebook=codebook, inference=True, key=jax.random.key(0)
    )


def decimal():
    """Its codes are the two digits of a number."""
    return nn.Residual([frozen(*np.arange(4.5, 100, 10)), frozen(*np.arange(-4.5, 5))])


def test_groups_of_residual_stages_spell_out_digits():
    layer, state = eqx.nn.make_with_state(lambda: nn.Grouped([decimal(), decimal()]))()
    z, mask = jnp.array([[42.25, 7], [90, 58.5 + 0.25], [1, 2]]), np.array([True, True, False])

    def total(z):
        out, _ = layer(z, state, mask=mask)
        return out.values.sum(), out

    gradient, out = jax.jit(jax.grad(total, has_aux=True))(z)
    assert out.codes.tolist() == [[[4, 2], [0, 7]], [[9, 0], [5, 9]], [[-1, -1], [-1, -1]]]
    assert out.values.tolist() == layer.decode(out.codes, state).tolist()
    assert out.values.tolist() == [[42, 7], [90, 59], [0, 0]]
    assert out.distortion == 2 * 0.25**2 and out.perplexity == pytest.approx(2)
    assert gradient.tolist() == [[1, 1], [1, 1], [0, 0]]
    assert layer.decode([[4, -1], [0, -1]], state).tolist() == [44.5, 4.5]


def test_each_residual_stage_learns_what_the_last_one_missed(key):
    z = jnp.array([[0], [1], [100], [101]], jnp.bfloat16)
    stages = [nn.VectorQuantizer(1, 2, key=k) for k in jax.random.split(key)]
    layer, state = eqx.nn.make_with_state(nn.Residual)(stages)
    for _ in range(100):
        out, state = layer(z, state)
    first, second = (np.sort(part.codebook(state).ravel()) for part in layer.parts)
    np.testing.assert_allclose([first, second], [[0.5, 100.5], [-0.5, 0.5]], atol=1e-3)
    assert out.values.dtype == z.dtype and out.distortion < 1e-6


def test_parts_that_do_not_fit_together_are_refused(key):
    with pytest.raises(ValueError, match="one dim"):
        nn.Residual([frozen(0, 1), nn.VectorQuantizer(2, 2, key=key)])
    with pytest.raises(ValueError, match="one shape"):
        nn.Grouped([frozen(0, 1), frozen(0, 1, n_events=2)])
    with pytest.raises(ValueError, match="without state"):
        nn.Grouped([eqx.nn.make_with_state(frozen)(0, 1)])
    with pytest.raises(ValueError, match="one or more"):
        nn.Residual([])
