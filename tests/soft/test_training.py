import types

import equinox as eqx
import jax
import numpy as np
import optax
import pytest
from sklearn.cluster import KMeans

from jaxvq import graphs, soft
from jaxvq.soft import descent

ADAM = optax.adam(0.02)


def train(model, x, steps=200, **options):
    return soft.train(model, x, ADAM, steps=steps, batch_size=64, key=jax.random.key(1), **options)


def test_encoder_and_codebook_learn_together(blobs, key):
    start, seen = soft.Quantizer.init(blobs, 6, 4, key=key), []
    model, history = train(start, blobs, progress=lambda done, _: seen.append(done))
    before, after = soft.evaluate(start, blobs), soft.evaluate(model, blobs)
    assert after.loss < 0.9 * before.loss and seen[-1] == 200
    assert not np.allclose(model.encoder.network.weight, start.encoder.network.weight)
    assert history.usage.shape == (200, 6) and np.allclose(history.usage.sum(axis=1), 1)
    np.testing.assert_allclose(history.d1[-50:].mean(), after.d1, rtol=0.1)
    np.testing.assert_allclose(history.d2[-50:].mean(), after.d2, rtol=0.1)


def test_the_scan_equals_a_plain_optax_loop(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 4, "softmax", key=key)
    sgd, variance = optax.sgd(0.1), blobs.var(axis=0).sum()
    trained, _ = soft.train(model, blobs, sgd, steps=3, key=key)
    for _ in range(3):
        grad = eqx.filter_grad(lambda m: soft.loss(m, blobs) / variance)(model)
        model = eqx.apply_updates(model, sgd.update(grad, sgd.init(grad))[0])
    np.testing.assert_allclose(trained.codebook, model.codebook, atol=1e-4)


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-12), (-1e12, 1e8)])
def test_offset_and_units_do_not_matter_even_with_weight_decay(blobs, key, offset, unit):
    def fit(x):
        model = soft.Quantizer.init(x, 6, 4, "softmax", key=key)
        return soft.train(model, x, optax.adamw(0.01, weight_decay=0.1), steps=40, key=key)

    (plain, expected), (moved, history) = fit(blobs), fit(offset + unit * blobs)
    np.testing.assert_allclose((moved.codebook - offset) / unit, plain.codebook, atol=1e-3)
    np.testing.assert_allclose(history.loss / unit**2, expected.loss, rtol=1e-4)


def test_other_rows_and_other_steps_compile_nothing(blobs, key, compilations):
    train(soft.Quantizer.init(blobs, 6, 4, key=key), blobs, steps=1000, reseed=False)
    compilations.clear()
    train(soft.Quantizer.init(blobs[:333] * 2, 6, 4, key=key), blobs[:333], 1500, reseed=False)
    assert not compilations


def test_weights_equal_repeated_rows(blobs, key, rng):
    weight = rng.integers(3, size=len(blobs))
    repeated = np.repeat(blobs, weight, axis=0)
    smooth, exact = (soft.Quantizer.init(blobs, 6, 4, e, key=key) for e in ("softmax", "exact"))
    for fit in (
        lambda x, **w: soft.train(smooth, x, ADAM, steps=8, key=key, **w),
        lambda x, **w: soft.alternate(exact, x, max_iter=8, **w),
    ):
        weighted, plain = fit(blobs, sample_weight=weight)[0], fit(repeated)[0]
        np.testing.assert_allclose(weighted.codebook, plain.codebook, atol=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"n_groups": 2}, {"encoder": "softmax"}, {"encoder": "exact"}]
)
def test_dead_codes_are_reseeded(blobs, key, options):
    codebook = np.vstack([blobs[:5], [300, 300, 300]])
    start = soft.Quantizer.init(blobs, 6, 2, key=key, codebook=codebook, **options)
    left, revived = (soft.evaluate(train(start, blobs, reseed=r)[0], blobs) for r in (False, True))
    assert not left.in_use[5] and revived.in_use.all() and revived.loss < left.loss


def test_a_price_on_bits_trades_distortion_for_entropy(blobs, key):
    start = soft.Quantizer.init(blobs, 8, 2, "softmax", key=key)
    (free, wide), (priced, narrow) = train(start, blobs), train(start, blobs, rate=0.1)
    assert narrow.perplexity[-20:].mean() < 0.8 * wide.perplexity[-20:].mean()
    assert soft.loss(priced, blobs) > soft.loss(free, blobs)
    usage = np.asarray(start.probabilities(blobs)).mean(axis=0)
    price = 0.1 * blobs.var(axis=0).sum() * 2 * -(usage @ np.log2(usage))
    charged = soft.loss(start, blobs, rate=0.1) - soft.loss(start, blobs)
    np.testing.assert_allclose(charged, price, rtol=1e-4)


def test_a_chain_trains_every_layer(blobs, key):
    start = soft.Chain.init(blobs, [8, 3], 3, "softmax", key=key)
    model, history = train(start, blobs)
    assert soft.loss(model, blobs) < 0.8 * soft.loss(start, blobs)
    assert history.usage.shape == (200, 11) and model.probabilities(blobs).shape == (400, 3)
    for before, after in zip(start.layers, model.layers, strict=True):
        assert not np.allclose(before.codes, after.codes, atol=0.01)


def test_divergence_is_reported(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 4, "softmax", key=key)
    with pytest.raises(soft.DivergenceError, match="learning rate"):
        soft.train(model, blobs, optax.sgd(1e3), steps=40, key=key)


@pytest.mark.parametrize("leak", [None, soft.lattice_leak(graphs.chain(6))])
def test_alternation_never_raises_the_loss(blobs, key, leak):
    start = soft.Quantizer.init(blobs, 6, 4, "exact", key=key, leak=leak, codebook=blobs[:6])
    model, history = soft.alternate(start, blobs)
    losses = np.append(history.loss, soft.evaluate(model, blobs).loss)
    assert (np.diff(losses) <= 1e-6 * losses[1:]).all() and losses[-1] < 0.8 * losses[0]


def test_alternation_with_one_event_is_lloyds_algorithm(blobs, key):
    start = soft.Quantizer.init(blobs, 6, 1, "exact", key=key, codebook=blobs[:6])
    expected = KMeans(6, init=blobs[:6], tol=0).fit(blobs).cluster_centers_
    np.testing.assert_allclose(soft.alternate(start, blobs, tol=0)[0].codebook, expected, atol=1e-5)


def test_alternation_moves_dead_codes(key):
    x = np.array([[0.0], [1], [10], [11]])
    start = soft.Quantizer.init(x, 3, 1, "exact", key=key, codebook=[[0], [1], [100]])
    assert soft.evaluate(soft.alternate(start, x)[0], x).loss == pytest.approx(2 * 0.5 / 4)


@pytest.mark.parametrize("encoder", ["softmax", "exact"])
def test_the_loss_does_not_cancel_for_groups_far_apart(rng, key, encoder):
    x = rng.normal(size=(400, 2)) + 1e4 * rng.integers(2, size=(400, 1))
    model = soft.Quantizer.init(x, 6, 3, encoder, key=key)
    p = np.asarray(model.probabilities(x), float)
    expected = sum(soft.distortion(x, p / p.sum(axis=1, keepdims=True), model.codebook, 3))
    assert float(soft.loss(model, x)) == pytest.approx(expected, rel=1e-3)


def test_cosine_codes_follow_the_n_that_is_trained_with(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 1, metric="cosine", key=key)
    given, held = (
        soft.train(start, blobs, optax.adam(1e-2), steps=100, key=key, n_events=n)[0].codebook
        for start, n in [(model, 16), (model.with_events(16), None)]
    )
    np.testing.assert_allclose(given, held, atol=1e-3)


def test_alternation_stops_only_where_a_plain_round_gains_little(rng, key):
    x = rng.normal(size=(600, 4))
    model, _ = soft.alternate(soft.Quantizer.init(x, 16, 64, "exact", key=key), x, tol=1e-4)
    before, after = soft.alternate(model, x, max_iter=2)[1].loss
    assert before - after < 1e-4 * before


def test_a_traced_n_below_one_voids_the_exact_encoder(blobs):
    p = jax.jit(lambda n: soft.optimal_probabilities(blobs, blobs[:4], n))(0.5)
    assert np.isnan(p).all()


@pytest.mark.parametrize(("reached", "is_stable"), [(1.2e-14, True), (1e-9, False)])
def test_rounding_after_an_exact_start_is_no_divergence(reached, is_stable):
    batches = types.SimpleNamespace(run_length=8, population=64, n_rows=64)
    assert descent._is_stable(np.float32([0, *[reached] * 15]), 0, batches) == is_stable
