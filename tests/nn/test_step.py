import subprocess
import sys

import equinox as eqx
import jax
import numpy as np
import optax
import pytest

from jaxvq import nn, soft


def built(key):
    return nn.VectorQuantizer(3, 8, key=key)


def test_the_step_scans_to_what_the_layer_learns(key, blobs):
    step, params, state = nn.pure(built(key))
    assert params == {} and all(isinstance(a, jax.Array) for a in state.values())

    def once(state, z):
        out, state = step(params, state, z)
        return state, out.codes

    state, codes = jax.lax.scan(once, state, np.float32([blobs] * 3))
    layer, inner = eqx.nn.make_with_state(built)(key)
    for expected in codes:
        out, inner = layer(blobs, inner)
        np.testing.assert_array_equal(out.codes, expected)
    np.testing.assert_allclose(step.codebook(params, state), layer.codebook(inner), atol=1e-5)

    again, _, taken = nn.pure(layer, inner)
    assert again == step and hash(again) == hash(step) and taken["memory_steps"] == 3
    with pytest.raises(ValueError, match=r"pure\(layer, state\)"):
        nn.pure(layer)


def test_only_what_an_optimiser_should_move_is_a_parameter(key):
    part = nn.VectorQuantizer(2, 4, commitment=np.array(0.1), update=nn.TaskUpdate(), key=key)
    step, params, state = nn.pure(nn.Projected(part, 5, key=key))
    assert set(params) == {"down", "down_bias", "up", "up_bias", "part_shift"}
    with pytest.raises(ValueError, match="params and then state"):
        step(state, params, np.ones((4, 5)))
    with pytest.raises(ValueError, match="other sizes"):
        step(params | {"up": np.ones((2, 6))}, state, np.ones((4, 5)))
    with pytest.raises(ValueError, match="no single codebook"):
        step.codebook(params, state)


def test_flax_is_loaded_only_on_request():
    code = (
        "import sys, jaxvq.nn; assert 'flax' not in sys.modules\n"
        "sys.modules['flax'] = None; import jaxvq.nn.flax"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install flax" in result.stderr


def test_the_step_of_a_frozen_layer_learns_when_it_is_told_to(key, blobs):
    step, params, state = nn.pure(nn.VectorQuantizer(3, 8, inference=True, key=key))
    _, learned = step(params, state, blobs)
    assert not np.array_equal(step.codebook(params, learned), step.codebook(params, state))


def test_a_soft_quantizer_trains_with_plain_grad_as_in_its_own_loop(blobs, key):
    model, adam = soft.Quantizer.init(blobs, 6, 4, key=key, codebook=blobs[:6]), optax.adam(1e-2)
    step, params, state = nn.pure(model)
    slope = jax.jit(jax.grad(lambda params: step(params, state, blobs)[0].loss))
    moments = adam.init(params)
    for _ in range(12):
        change, moments = adam.update(slope(params), moments)
        params = optax.apply_updates(params, change)
    expected, _ = soft.train(model, blobs, adam, steps=12, key=key, reseed=False)
    np.testing.assert_allclose(step.codebook(params, state), expected.codebook, atol=1e-3)

    mask = np.arange(400) % 2 == 0
    out, _ = step(params, state, np.where(mask[:, None], blobs, np.nan), mask=mask)
    p = np.asarray(expected.probabilities(blobs))
    np.testing.assert_allclose(out.values, mask[:, None] * (p @ expected.codebook), atol=1e-2)
    assert out.distortion == pytest.approx(float(soft.loss(expected, blobs[mask])), rel=1e-3)
    frozen, _ = step(params, state, blobs, mask=mask, inference=True)
    np.testing.assert_array_equal(step.decode(params, state, frozen.codes), frozen.values)
    assert (frozen.codes[~mask] == -1).all() and frozen.codes.shape == (400, 4)
    assert isinstance(step.layer(params, state)[0].model, soft.Quantizer)
