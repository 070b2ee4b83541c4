import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.test_util import check_grads
from scipy.spatial.distance import cdist
from scipy.special import softmax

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


@pytest.mark.parametrize("n_events", [1, 3])
@pytest.mark.parametrize("factor", [1e2, 1e6, 1e15])
def test_one_wild_vector_changes_the_state_as_a_masked_one_would(n_events, factor):
    step, params, state = nn.pure(*fresh(n_events))
    batches = np.float32(np.random.default_rng(0).normal(size=(21, 64, 3)))
    for z in batches[:-1]:
        _, state = step(params, state, z)
    z = batches[-1]
    z[0] = factor
    (out, after), (masked, expected) = (
        step(params, state, z, mask=np.arange(64) >= first) for first in (0, 1)
    )
    np.testing.assert_allclose(out.values[1:], masked.values[1:], atol=1e-5)
    assert out.loss == pytest.approx(masked.loss) and (out.codes >= 0).all()
    np.testing.assert_allclose(*(step.codebook(params, s) for s in (after, expected)), atol=1e-5)
    assert after["memory_level"] == pytest.approx(expected["memory_level"])


@pytest.mark.parametrize("n_events", [1, 3])
def test_a_wild_vector_that_returns_gets_a_code_and_leaves_the_others_alone(n_events):
    batches = np.float32(np.random.default_rng(0).normal(size=(60, 64, 3)))

    def errors(batches):
        step, params, state = nn.pure(*fresh(n_events))
        for z in batches:
            _, state = step(params, state, z)
        z = batches[-5]
        return np.sum((step(params, state, z, inference=True)[0].values - z) ** 2, axis=1)

    usual = errors(batches)
    batches[::5, 0] = 1e5
    found = errors(batches)
    assert found[0] < 1 and found[1:].mean() < 1.5 * usual[1:].mean()


def test_given_codes_keep_their_place_when_the_first_batch_sets_the_units():
    codes, z = 5 * Z[0, :8] + 100, 2 * Z + 101
    step, params, state = nn.pure(*fresh(codebook=codes))
    np.testing.assert_allclose(step.codebook(params, state), codes, 1e-6)
    _, state = step(params, state, z, mask=np.zeros(z.shape[:2], bool))
    out, state = step(params, state, z[:1])
    np.testing.assert_array_equal(out.codes[0], cdist(z[0], codes).argmin(axis=1))
    np.testing.assert_allclose(step.codebook(params, state), codes, 1e-6)
    with pytest.raises(ValueError, match="shape"):
        fresh(codebook=codes[:3])


@pytest.mark.parametrize("n_events", [1, 3])
def test_probabilities_are_a_softmax_over_each_events_choices(n_events):
    step, params, state = nn.pure(*fresh(n_events))
    z = 3 * Z.reshape(-1, 3) + 5
    out, state = step(params, state, z)
    codes, mask = np.float64(step.codebook(params, state)), np.arange(len(z)) > 0
    events = np.reshape(step(params, state, z, inference=True)[0].codes, (len(z), -1))
    others = codes[events].sum(axis=1, keepdims=True) - codes[events]
    squares = cdist((n_events * z[:, None] - others).reshape(-1, 3), codes, "sqeuclidean")
    cell = state["memory_level"] * state["memory_spread"] ** 2
    expected = softmax(-1.5 * squares / float(cell), axis=1).reshape(*out.codes.shape, 8)
    p = step.probabilities(params, state, z, mask=mask, inference=True)
    np.testing.assert_allclose(p[1:], expected[1:], atol=1e-4)
    assert not p[0].any()
    np.testing.assert_allclose(step.probabilities(params, state, 7 * z - 1), expected, atol=1e-4)


def test_probabilities_have_true_gradients_from_given_codes():
    with jax.enable_x64():
        step, params, state = nn.pure(*fresh(2, codebook=Z[1, :8]))
        loss = jax.jit(lambda params, z: nn.usage_loss(step.probabilities(params, state, z)))
        check_grads(loss, (params, jnp.float64(Z[0])), 1, ["rev"], eps=1e-7)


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
