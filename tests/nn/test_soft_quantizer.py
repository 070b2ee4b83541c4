import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads

import jaxvq
from jaxvq import nn

Z = np.random.default_rng(0).normal(size=(8, 16, 3)).astype(np.float32)


def fresh(n_events=1, seed=0, **settings):
    key = jax.random.key(seed)
    return eqx.nn.make_with_state(nn.SoftQuantizer)(3, 8, n_events, key=key, **settings)


def test_residual_stages_of_soft_parts_keep_true_gradients(fork):
    with jax.enable_x64():
        parts = [nn.SoftQuantizer(3, 8, key=jax.random.key(seed)) for seed in range(2)]
        layer, state = eqx.nn.make_with_state(nn.Residual)(parts)
        total = jax.jit(lambda z: jnp.sum(layer(z, fork(state))[0].values ** 3))
        check_grads(total, (jnp.float64(Z),), 1, ["rev"], eps=1e-6)


def test_gradients_agree_with_finite_differences(fork):
    with jax.enable_x64():
        rng, (layer, state) = np.random.default_rng(1), fresh(n_events=3, commitment=1000)
        mask, probe = rng.random(Z.shape[:2]) < 0.8, rng.normal(size=Z.shape)

        @jax.jit
        def figures(z, shift):
            moved = eqx.tree_at(lambda layer: layer.shift, layer, shift)
            out, _ = moved(z, fork(state), mask=mask, key=jax.random.key(2))
            return jnp.stack([jnp.sum(probe * out.values), out.loss])

        point = [np.float64(Z), np.zeros((8, 3))]
        for i, jacobian in enumerate(jax.jit(jax.jacrev(figures, (0, 1)))(*point)):
            step = 1e-6 * rng.normal(size=point[i].shape)
            ends = [figures(*point[:i], point[i] + s, *point[i + 1 :]) for s in (step, -step)]
            expected = (ends[0] - ends[1]) / 2
            assert np.abs(expected).min() > 1e-9
            np.testing.assert_allclose(np.tensordot(jacobian, step, step.ndim), expected, 1e-6)


@jax.jit
def quantised_after_training(batches):
    (layer, state), adam = fresh(), optax.adam(3e-3)

    def step(carry, z):
        def loss(shift):
            out, new = eqx.tree_at(lambda layer: layer.shift, layer, shift)(z, state)
            return 1e3 * out.loss, new

        shift, state, moments = carry
        gradient, state = jax.grad(loss, has_aux=True)(shift)
        update, moments = adam.update(gradient, moments)
        return (shift + update, state, moments), None

    (shift, state, _), _ = jax.lax.scan(step, (layer.shift, state, adam.init(layer.shift)), batches)
    layer = eqx.tree_at(lambda layer: layer.shift, layer, shift)
    return eqx.nn.inference_mode(layer)(batches[-1], state)[0]


@pytest.mark.parametrize(
    ("scale", "offset", "growth"), [(1, 0, 1), (1e-12, 0, 1), (1e12, 0, 1), (1, 1e4, 1), (1, 1, 30)]
)
def test_codes_stay_in_use_at_any_scale_offset_and_drift(scale, offset, growth):
    batches = np.random.default_rng(0).normal(size=(400, 128, 3))
    batches = (scale * batches + offset) * np.geomspace(1, growth, 400)[:, None, None]
    out = quantised_after_training(np.float32(batches))
    assert out.perplexity > 6.5
    assert np.mean((out.values - batches[-1]) ** 2) < 0.45 * batches[-1].var(axis=0).mean()


@pytest.mark.parametrize("n_events", [1, 3])
def test_inference_gives_codes_that_decode_and_survive_saving(n_events, tmp_path):
    layer, state = fresh(n_events)
    _, state = layer(3 * Z + 5, state)
    layer = eqx.tree_at(lambda layer: layer.shift, layer, jnp.asarray(Z[0, :8] / 100))
    jaxvq.save((layer, state), tmp_path / "layer.npz")
    loaded, loaded_state = jaxvq.load(tmp_path / "layer.npz", like=fresh(n_events, seed=1))
    out, after = eqx.nn.inference_mode(layer)(3 * Z + 5, state, mask=Z[..., 0] < 1)
    assert after is state
    assert out.codes.shape == Z.shape[:2] + layer.code_shape and out.codes.dtype == np.int32
    np.testing.assert_array_equal(loaded.decode(out.codes, loaded_state), out.values)


@eqx.filter_jit
def with_gradient(layer, state, z, mask):
    def total(z):
        out, new = layer(z, state, mask=mask)
        return out.loss + jnp.nansum(out.values**2), (out, new)

    return jax.grad(total, has_aux=True)(z)


def test_masked_and_broken_rows_touch_nothing_else():
    z, mask = jnp.asarray(Z[0], jnp.bfloat16), np.arange(16) > 1
    gradient, (out, state) = with_gradient(*fresh(), z, mask)
    broken = z.at[0].set(np.nan).at[1].set(np.inf)
    _, (other, other_state) = with_gradient(*fresh(), broken, np.arange(16) > 0)
    assert out.values.dtype == jnp.bfloat16 and not gradient[:2].any() and gradient[2:].any()
    assert (other.codes[:2] == -1).all() and not other.values[0].any()
    assert jnp.isnan(other.values[1]).all()
    assert eqx.tree_equal((out.values[2:], out.loss), (other.values[2:], other.loss))
    assert eqx.tree_equal(jax.tree.leaves(state), jax.tree.leaves(other_state))


@pytest.mark.parametrize("count", [0, 1, 16])
def test_a_batch_without_variance_stays_finite(count):
    z = jnp.full((16, 3), 0.3, jnp.bfloat16)
    results = with_gradient(*fresh(), z, np.arange(16) < count)
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


TWO_DEVICES = """
import jax; jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_most_optimizations", True)
import equinox as eqx, numpy as np
from jaxvq import nn

def results(z, wrap=lambda call: call, **settings):
    layer, state = eqx.nn.make_with_state(nn.SoftQuantizer)(
        3, 4, 2, commitment=1e3, key=jax.random.key(0), **settings
    )
    def call(z, shift, state):
        out, state = eqx.tree_at(lambda layer: layer.shift, layer, shift)(z, state)
        return out.values, (out.loss, state)
    def total(z, shift):
        values, (loss, new) = wrap(call)(z, shift, state)
        return loss + (values**2).mean(), (values, new)
    return jax.tree.leaves(jax.jit(jax.grad(total, (0, 1), has_aux=True))(z, layer.shift))

z, P = np.random.default_rng(0).normal(size=(16, 3)).astype("f"), jax.P
mesh = jax.make_mesh((2,), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
by_hand = jax.shard_map(mesh=mesh, in_specs=(P("batch"), P(), P()), out_specs=(P("batch"), P()))
sharded = jax.device_put(z, jax.NamedSharding(mesh, P("batch")))
whole = results(z)
for split in results(z, by_hand, axis_name="batch"), results(sharded):
    for a, b in zip(whole, split, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)
"""


@pytest.mark.devices
def test_two_devices_give_the_values_gradients_and_state_of_one():
    subprocess.run([sys.executable, "-c", TWO_DEVICES], check=True, timeout=300)
