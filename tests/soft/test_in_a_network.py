"""Batch axes, keys, and settings that are real, traced or scheduled."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

import jaxvq
from jaxvq import nn, soft

SGD = optax.sgd(0.1)


def test_any_leading_axes_or_one_vector(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 3, key=key)
    flat, x = model.probabilities(blobs), blobs.reshape(4, 10, 10, 3)
    np.testing.assert_array_equal(model.probabilities(x), flat.reshape(4, 10, 10, 6))
    np.testing.assert_allclose(model.probabilities(blobs[7]), flat[7], atol=1e-6)
    np.testing.assert_allclose(jax.vmap(model.probabilities)(jnp.array(blobs)), flat, atol=1e-4)
    assert soft.loss(model, x) == soft.loss(model, blobs)
    events, one = model.sample(x, key=key), model.sample(blobs[7], key=key)
    np.testing.assert_allclose(model.reconstruct(events), model.codebook[events].mean(axis=3))
    np.testing.assert_allclose(model.reconstruct(one), model.codebook[one].mean(axis=0))
    with pytest.raises(ValueError, match=r"events\[:, None\]"):
        model.reconstruct(np.zeros(5, int))
    with pytest.raises(ValueError, match="10 features"):
        model.probabilities(np.moveaxis(x, 3, 1))


class Gumbel(eqx.Module):
    beta: jax.Array

    def __call__(self, x, codebook, *, key):
        logits = -self.beta * jnp.sum((x[:, None] - codebook) ** 2, axis=2)
        return jax.nn.softmax(logits + jax.random.gumbel(key, logits.shape))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["gumbel", "dropout", "leaky groups"])
def test_an_encoder_that_needs_a_key_gets_a_new_one_at_each_step(blobs, key, kind):
    network = eqx.nn.Sequential([eqx.nn.Linear(3, 6, key=key), eqx.nn.Dropout(0.5)])
    encoder = {
        "gumbel": Gumbel(jnp.array(3.0)),
        "dropout": soft.SoftmaxEncoder.of(network, 6),
        "leaky groups": soft.Leaky(soft.Factorial([Gumbel(jnp.array(3.0))] * 2), np.eye(6)),
    }[kind]
    model = soft.Quantizer.init(blobs, 6, 3, encoder, key=key)
    _, history = soft.train(model, blobs, optax.sgd(0.0), steps=8, key=key, reseed=False)
    assert len(set(history.loss)) == 8
    plain, keyed = (model.probabilities(blobs, key=k) for k in (None, jax.random.key(1)))
    assert not np.allclose(plain, keyed)
    np.testing.assert_array_equal(plain, model.probabilities(blobs))
    if kind == "dropout":  # which is off without a key
        first = network.layers[0]
        logits = np.asarray(model.enter(blobs)) @ np.asarray(first.weight).T + first.bias
        np.testing.assert_allclose(plain, jax.nn.softmax(logits), atol=1e-6)


def test_real_and_infinite_numbers_of_events(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 2.5, key=key)
    p = np.asarray(model.probabilities(blobs), float)
    spread = np.mean(np.sum(p * cdist(blobs, model.codebook, "sqeuclidean"), axis=1))
    miss = np.mean(np.sum((blobs - p @ model.codebook) ** 2, axis=1))
    n = np.array([1, 2.5, 64, np.inf])
    expected = 2 * (spread / n + (1 - 1 / n) * miss)
    given = jax.vmap(lambda n: soft.loss(model, blobs, n_events=n))(n)
    held = jax.vmap(lambda n: soft.loss(model.with_events(n), blobs))(n)
    plain = [sum(soft.distortion(blobs, p, model.codebook, each)) for each in n]
    np.testing.assert_allclose([given, held, plain], [expected] * 3, rtol=1e-4)
    slope = jax.grad(lambda n: soft.loss(model, blobs, n_events=n))(2.0)
    assert slope == pytest.approx((miss - spread) / 2, rel=1e-3)
    with pytest.raises(TypeError, match="no gradient"):
        jax.grad(lambda n: soft.loss(model.with_events(n), blobs))(2.0)
    with pytest.raises(ValueError, match="whole numbers"):
        model.sample(blobs, key=key)
    with pytest.raises(ValueError, match="at least 1"):
        soft.loss(model, blobs, n_events=0.5)
    assert np.isnan(jax.jit(lambda n: soft.loss(model, blobs, n_events=n))(0.5))


def test_with_infinitely_many_events_the_exact_encoder_projects_on_the_codes_hull(rng):
    x, codebook = 1.5 * rng.normal(size=(30, 3)), rng.normal(size=(9, 3))
    system = np.vstack([codebook.T, np.full(9, 1e4)])
    expected = [nnls(system, np.append(row, 1e4))[0] @ codebook for row in x]
    p = soft.optimal_probabilities(x, codebook, np.inf)
    np.testing.assert_allclose(p @ codebook, expected, atol=1e-6)
    assert soft.duality_gap(x, p, codebook, np.inf).max() < 1e-10


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["softmax", "exact"])
def test_a_sweep_over_events_is_one_fit_for_each(blobs, key, encoder, tmp_path):
    x = np.float32(blobs)

    def fit(n):
        model = soft.Quantizer.init(x, 6, n, encoder, key=key)
        if encoder == "exact":
            return soft.alternate(model, x, max_iter=4)[0]
        return soft.train(model, x, optax.adamw(0.01, weight_decay=1), steps=4, key=key)[0]

    swept = eqx.filter_jit(eqx.filter_vmap(fit))(jnp.array([1.0, 7.5]))
    np.testing.assert_allclose(swept.codebook, [fit(1).codebook, fit(7.5).codebook], atol=2e-3)
    one = jax.tree.map(lambda a: a[1], swept)
    jaxvq.save(one, tmp_path / "model.npz")
    assert jaxvq.load(tmp_path / "model.npz").n_events == one.n_events == 7.5


def test_a_whole_number_of_events_stays_static_under_plain_jit(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 3, key=key)
    assert jax.jit(lambda model: model.sample(blobs[:5], key=key))(model).shape == (5, 3)


def test_schedules_are_a_plain_loop(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 4, "softmax", key=key)
    n, rate = optax.linear_schedule(1, 9, 7), lambda step: 0.01 * step
    trained, _ = soft.train(model, blobs, SGD, steps=8, key=key, n_events=n, rate=rate)
    for step in range(8):
        grad = eqx.filter_grad(soft.loss)(model, blobs, n_events=n(step), rate=rate(step))
        step_size = -0.1 / blobs.var(axis=0).sum()
        model = eqx.apply_updates(model, jax.tree.map(lambda g, s=step_size: s * g, grad))
    np.testing.assert_allclose(trained.codebook, model.codebook, atol=1e-4)
    assert trained.n_events == 4
    with pytest.raises(ValueError, match="at least 1"):
        soft.train(model, blobs, SGD, steps=8, key=key, n_events=lambda step: 5.0 - step)


@pytest.mark.slow
def test_a_sweep_over_the_rate(blobs, key):
    x = np.float32(blobs)
    model = soft.Quantizer.init(x, 6, 4, "softmax", key=key)

    def fit(rate):
        return soft.train(model, x, SGD, steps=4, key=key, rate=rate, reseed=False)[0].encoder.bias

    np.testing.assert_allclose(jax.vmap(fit)(jnp.array([0, 0.5])), [fit(0), fit(0.5)], atol=1e-5)


@pytest.mark.slow
def test_the_layers_weights_may_be_traced_and_are_never_trained(blobs, key):
    def loss(commitment):
        make = eqx.nn.make_with_state(nn.VectorQuantizer)
        layer, state = make(3, 5, commitment=commitment, restraint=commitment, key=key)
        assert not jax.tree.leaves(eqx.filter(layer, eqx.is_inexact_array))
        return layer(blobs, state)[0].loss

    np.testing.assert_allclose(jax.vmap(loss)(jnp.array([0.1, 2])), [loss(0.1), loss(2)], 1e-5)
    layer, state = eqx.nn.make_with_state(nn.VectorQuantizer)(3, 5, restraint=2, key=key)
    scheduled = jax.jit(lambda w: eqx.tree_at(lambda q: q.commitment, layer, w)(blobs, state))
    assert scheduled(2.0)[0].loss == pytest.approx(float(loss(2)), rel=1e-5)
