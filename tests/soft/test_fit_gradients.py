"""Gradients through whole fits, against central differences in float64."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxvq import hard, soft


@pytest.fixture(autouse=True)
def in_float64():
    with jax.enable_x64(True):
        yield


def assert_true_gradient(function, *given, rtol=1e-5, step=1e-6):
    rng, value = np.random.default_rng(1), jax.jit(function)
    gradients = jax.jit(jax.grad(function, range(len(given))))(*given)
    for place, gradient in enumerate(gradients):
        toward = rng.normal(size=np.shape(gradient))
        ends = (
            value(*given[:place], given[place] + side * toward, *given[place + 1 :])
            for side in (step, -step)
        )
        expected = np.subtract(*ends) / (2 * step)
        assert expected and np.sum(gradient * toward) == pytest.approx(expected, rel=rtol), place


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_through_kmeans(blobs, rng, key, metric):
    def outcome(x, weight):
        fit = hard.kmeans(x, 5, key=key, sample_weight=weight, metric=metric)
        return jnp.sum(jnp.sin(fit.codebook)) + fit.inertia / 100

    assert_true_gradient(outcome, blobs, rng.uniform(0.5, 2, 400))


@pytest.mark.slow
def test_kmeans_without_jit_and_with_memory_that_ignores_the_passes(blobs, key):
    def first_centre(x, max_iter=50):
        return hard.kmeans(x, 5, start=x[:5], max_iter=max_iter).codebook[0, 0]

    is_own = hard.kmeans(blobs, 5, start=blobs[:5]).labels == 0
    np.testing.assert_allclose(jax.grad(first_centre)(blobs)[:, 0], is_own / is_own.sum())
    programs = (
        jax.jit(jax.grad(first_centre), static_argnums=1).lower(blobs, n) for n in (50, 5000)
    )
    few, many = (program.compile().memory_analysis().temp_size_in_bytes for program in programs)
    assert many - few <= 2 * 8 * 5000  # the energies


@pytest.mark.slow
@pytest.mark.parametrize(("n_events", "metric"), [(3, "euclidean"), (1, "cosine")])
def test_through_alternation(blobs, rng, key, n_events, metric):
    start = soft.Quantizer.init(blobs[:120], 4, n_events, "exact", key=key, metric=metric)

    def outcome(x, weight):
        model, _ = soft.alternate(start, x, sample_weight=weight, max_iter=500, tol=0)
        return jnp.sum(jnp.sin(model.codebook))

    assert_true_gradient(outcome, blobs[:120], rng.uniform(0.5, 2, 120), rtol=5e-3, step=1e-4)


@pytest.mark.slow
def test_alternation_goes_on_to_rest_when_it_is_differentiated(blobs, key):
    start = soft.Quantizer.init(blobs[:120], 4, 3, "exact", key=key)

    def outcome(x, tol):
        return jnp.sum(jnp.sin(soft.alternate(start, x, tol=tol)[0].codebook))

    early, rested = (jax.jit(functools.partial(outcome, tol=tol)) for tol in (0.1, 0))
    assert abs(early(blobs[:120]) - rested(blobs[:120])) > 1e-5
    np.testing.assert_allclose(*(jax.grad(f)(blobs[:120]) for f in (early, rested)), atol=1e-9)


@pytest.mark.slow
def test_alternation_without_jit_by_a_weight_of_zero(blobs, key):
    x, weight = blobs[:60], np.arange(60) % 3.0
    start = soft.Quantizer.init(x, 3, 2, "exact", key=key)

    def outcome(weight):
        model, _ = soft.alternate(start, x, sample_weight=weight, max_iter=500, tol=0)
        return jnp.sum(jnp.sin(model.codebook))

    expected = (outcome(weight + 1e-3 * np.eye(60)[0]) - outcome(weight)) / 1e-3
    assert jax.grad(outcome)(weight)[0] == pytest.approx(float(expected), rel=0.02)


def test_padding_without_a_direction_spoils_no_gradient(blobs):
    def outcome(scale, x, weight):
        fit = hard.kmeans(x * scale, 4, start=blobs[:4], metric="cosine", sample_weight=weight)
        return jnp.sum(jnp.sin(fit.codebook))

    gradient, weight = jax.jit(jax.grad(outcome)), 1.0 * (np.arange(400) < 397)
    padded, plain = (gradient(np.ones(3), x, weight) for x in (blobs * weight[:, None], blobs))
    np.testing.assert_allclose(padded, plain, equal_nan=False)


@pytest.mark.slow
def test_through_training_with_a_revival(blobs, rng, key):
    start = soft.Quantizer.init(blobs, 6, 3, "softmax", key=key).plain()
    start = eqx.tree_at(lambda m: m.encoder.bias, start, start.encoder.bias.at[0].add(-200))

    def trained(x, weight, n_events, learning_rate):
        settings = {"steps": 8, "key": key, "sample_weight": weight, "n_events": n_events}
        return soft.train(start, x, optax.sgd(learning_rate), **settings)

    given = blobs, rng.uniform(0.5, 2, 400), 3.0, 0.05
    usage = trained(*given)[1].usage[:, 0]
    assert usage[0] < 1e-9 and usage[-1] > 0.01
    assert_true_gradient(lambda *a: jnp.sum(jnp.sin(trained(*a)[0].codebook)), *given)


@pytest.mark.slow
def test_a_differentiated_fit_in_a_models_own_units_revives_no_code(blobs, key):
    start = soft.Quantizer.init(blobs, 4, 1, "exact", key=key)
    start = start.with_codebook(np.vstack([start.codebook[:3], [[99, 99, 99]]]))

    def outcome(x, reseed):
        model, _ = soft.train(start, x, optax.sgd(0.01), steps=4, key=key, reseed=reseed)
        return model.codebook.sum()

    by_default, never = (
        jax.jit(jax.value_and_grad(functools.partial(outcome, reseed=r)))(blobs)
        for r in (True, False)
    )
    assert jax.jit(functools.partial(outcome, reseed=True))(blobs) < 99 < by_default[0]
    assert by_default[0] == pytest.approx(never[0])
    np.testing.assert_allclose(by_default[1], never[1], equal_nan=False)


@pytest.mark.slow
def test_through_batches_and_the_price_of_a_bit(blobs, key):
    start = soft.Quantizer.init(blobs, 6, 3, key=key)

    def outcome(x, rate):
        adam = optax.adam(1e-2, eps_root=1e-12)
        model, _ = soft.train(start, x, adam, steps=8, batch_size=128, key=key, rate=rate)
        return jnp.sum(jnp.sin(model.codebook))

    assert_true_gradient(outcome, blobs, 0.01, rtol=1e-4, step=1e-7)
