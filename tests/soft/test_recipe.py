"""The public recipe: its start, its coordinates, its step, and what it does with awkward rows."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB

import jaxvq
from benchmarks.datasets import patches
from jaxvq import hard, soft

ADAM = optax.adam(1e-2)


@eqx.filter_jit
def recipe(x, key, rate, n_codes=32, encoder="piecewise-linear"):
    start = soft.Quantizer.init(x, n_codes, 4, encoder, key=key)
    return start, soft.train(start, x, optax.adam(rate), steps=1000, batch_size=256, key=key)[0]


def four_groups(apart=10.0):
    rng = np.random.default_rng(0)
    return np.float32(rng.normal(size=(2000, 8)) + apart * np.eye(8)[rng.integers(4, size=2000)])


def by_definition(model, x):
    """Each row's D1 + D2 in float64, by subtraction."""
    p, x = np.asarray(model.probabilities(x), float), np.asarray(x, float)
    p, offsets = p / p.sum(axis=1, keepdims=True), model.codebook - x[:, None]
    spread, miss = np.einsum("ry,ryd->r", p, offsets**2), np.einsum("ry,ryd->rd", p, offsets)
    return (2 * spread + 2 * (model.n_events - 1) * np.sum(miss**2, axis=1)) / model.n_events


@pytest.mark.parametrize("encoder", ["piecewise-linear", "softmax"])
def test_it_beats_kmeans_and_its_own_start_on_held_out_images(key, encoder):
    train, test = np.split(patches(10_000, 4, colour=True), [8000])
    kmeans = -2 * KMeans(256, random_state=0).fit(train).score(test) / len(test)
    for rate in 1e-2, 1e-3:
        start, model = recipe(train, key, np.array(rate, "f"), 256, encoder)
        assert soft.evaluate(model, test).loss < min(0.97 * kmeans, soft.evaluate(start, test).loss)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("apart", "n_far", "far"),
    [(1e3, 0, 0), (1e4, 0, 0), (10, 1, 1e4), (10, 1, 1e6), (10, 5, 1e4), (10, 5, 1e6)],
)
def test_far_groups_and_far_rows(key, apart, n_far, far):
    """k-means has 11, and the exact encoder 8.8 to 9.4."""
    x = four_groups(apart)
    x[:n_far] += far
    estimator = jaxvq.StochasticVQ(32, 4, random_state=0).fit(x)
    for model in recipe(x, key, np.array(1e-2, "f"))[1], estimator.model_:
        errors = by_definition(model, x)
        assert errors.mean() < 9.8 and errors[:n_far].max(initial=0) < 500


@pytest.mark.parametrize("encoder", ["piecewise-linear", "softmax", "exact"])
def test_fine_cells_have_the_loss_and_gradient_of_float64(rng, key, encoder):
    x = np.float32(rng.normal(size=(1000, 2)) + 1e4 * (np.arange(1000) % 2)[:, None])
    direct = soft.Quantizer.init(x, 16, 4, encoder, key=key)
    as_if_traced = soft.Quantizer(direct.held("encoder"), direct.held("codes"), direct.frame, 4)
    assert direct.fine and not as_if_traced.fine

    def plainly(model, x):
        rows, codes = model.enter(x), model.codes
        p, offsets = model.encoder(rows, codes), codes - rows[:, None]
        spread, miss = jnp.einsum("ry,ryd", p, offsets**2), jnp.einsum("ry,ryd->rd", p, offsets)
        return (spread.sum() / 2 + 3 * jnp.sum(miss**2) / 2) / len(x) * model.frame.scale.value**2

    with jax.enable_x64(True):
        wide = jax.tree.map(lambda a: a.astype(float) if eqx.is_inexact_array(a) else a, direct)
        if encoder == "piecewise-linear":  # its gradient jumps where a code begins to fire
            logits, p = wide.encoder.logits(rows := wide.enter(x)), wide.encoder(rows, wide.codes)
            level = (logits.max(axis=1) - p.max(axis=1))[:, None]
            x = x[np.asarray(jnp.abs(logits - level).min(axis=1) > 0.01)]
            assert len(x) > 800
        expected = jax.device_get(eqx.filter_jit(eqx.filter_value_and_grad(plainly))(wide, x))
    slope = eqx.filter_value_and_grad(soft.loss)
    for found in slope(direct, x), eqx.filter_jit(slope)(as_if_traced, x):
        for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            assert np.linalg.norm(ours - theirs) <= 0.01 * np.linalg.norm(theirs)


def test_divergence_is_seen_in_fine_cells(key):
    x = four_groups(1e4)
    start = soft.Quantizer.init(x, 32, 4, key=key)

    def drift(gradient, _):
        still = jax.tree.map(jnp.zeros_like, gradient)
        return eqx.tree_at(lambda m: m.held("codes").move, still, replace_fn=lambda a: a + 0.1)

    with pytest.raises(
        soft.DivergenceError, match=r"reached \d{3,4}\b|e\+0[34]"
    ):  # one code: 1.5e8
        soft.train(start, x, optax.stateless(drift), steps=100, batch_size=256, key=key)


@pytest.mark.slow
def test_tiny_entries_under_jit_give_the_direct_results(digits, key):
    x = np.float32(GaussianNB().fit(digits, load_digits().target).predict_proba(digits))
    direct = hard.kmeans(x, 10, key=key)
    assert jax.jit(lambda x: hard.kmeans(x, 10, key=key))(x).inertia == pytest.approx(
        direct.inertia, rel=1e-3
    )
    np.testing.assert_array_equal(jax.jit(jaxvq.nearest)(x, direct.codebook)[0], direct.labels)
    assert soft.evaluate(recipe(x, key, np.array(1e-2, "f"), 10)[1], x).loss < (
        2 * direct.inertia / len(x)
    )
    codes = np.float32([[1, 0], [1, 1e-20], [5, 0]])
    assert jax.jit(jaxvq.nearest)(np.float32([[5, 1e-20]]), codes)[0].tolist() == [2]


@pytest.mark.slow
@pytest.mark.parametrize("weight", [None, np.arange(400) % 3, np.arange(400) % 3 > 0])
def test_a_plain_loop_keeps_cosine_codes_at_unit_length(blobs, key, weight):
    start = soft.Quantizer.init(blobs, 6, 1, metric="cosine", key=key, codebook=blobs[:6])

    @eqx.filter_jit
    def update(model, state):
        slope = eqx.filter_grad(soft.loss)(model, blobs, sample_weight=weight)
        change, state = ADAM.update(slope, state)
        return eqx.apply_updates(model, change), state

    model, state = start, ADAM.init(eqx.filter(start, eqx.is_inexact_array))
    for _ in range(200):
        model, state = update(model, state)
    np.testing.assert_allclose(np.linalg.norm(model.codebook, axis=1), 1, rtol=1e-5)
    assert soft.loss(model, blobs) < 0.8 * soft.loss(start, blobs)


def test_weights_in_the_loss_are_repeats_and_a_masked_row_may_hold_anything(blobs, key, rng):
    model, weight = soft.Quantizer.init(blobs, 6, 4, key=key), rng.integers(3, size=400)
    padded = np.where(weight[:, None] > 0, blobs, np.nan).reshape(4, 100, 3)
    slope = eqx.filter_value_and_grad(soft.loss)
    expected = jax.tree.leaves(slope(model, np.repeat(blobs, weight, axis=0)))
    for call in slope, eqx.filter_jit(slope):
        found = jax.tree.leaves(call(model, padded, sample_weight=weight.reshape(4, 100)))
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)
    assert soft.loss(model, blobs, sample_weight=np.zeros(400, bool)) == 0
    with pytest.raises(ValueError, match="sample_weight"):
        soft.loss(model, blobs, sample_weight=weight - 1)
    with pytest.raises(ValueError, match=r"shape \(400,\)"):
        soft.loss(model, blobs, sample_weight=weight[:9])


def test_the_plain_weights_are_those_that_the_model_uses(blobs, key):
    start = soft.Quantizer.init(blobs, 6, 4, "softmax", key=key)
    model, _ = soft.train(start, blobs, ADAM, steps=40, key=key)
    logits = model.enter(blobs) @ model.encoder.network.weight.T + model.encoder.bias
    np.testing.assert_allclose(model.probabilities(blobs), jax.nn.softmax(logits), atol=1e-5)
    assert soft.loss(model.plain(), blobs) == pytest.approx(float(soft.loss(model, blobs)), 1e-5)
    moved = model.with_codebook(blobs[:6])
    np.testing.assert_allclose(moved.codebook, blobs[:6], atol=1e-5)
    np.testing.assert_array_equal(moved.probabilities(blobs), model.probabilities(blobs))


def test_steps_and_an_iterator_are_what_train_repeats(blobs, key):
    start = soft.Quantizer.init(blobs, 6, 4, key=key, codebook=blobs[:6])
    trained, history = soft.train(start, blobs, ADAM, steps=12, key=key)
    model, state, losses = start, soft.TrainState.init(start, ADAM), []
    for _ in range(12):
        model, state, loss = soft.step(model, state, blobs, ADAM)
        losses.append(loss)
    fed, told = soft.train(start, [blobs] * 12, ADAM, steps=99, key=key)
    np.testing.assert_allclose([losses, told.loss], [history.loss] * 2, rtol=1e-4)
    np.testing.assert_allclose([model.codebook, fed.codebook], [trained.codebook] * 2, atol=1e-3)


def test_a_scan_of_steps_revives_a_dead_code_but_waits_for_a_rare_row(key):
    x = four_groups()
    x[0] += 1e4
    start = soft.Quantizer.init(x, 6, 2, key=key, codebook=np.vstack([x[:5], np.full(8, -300)]))

    def one(carry, key):
        *carry, loss = soft.step(*carry, jax.random.choice(key, x, (64,)), ADAM)
        return carry, loss

    first = [start, soft.TrainState.init(start, ADAM)]
    (model, _), _ = jax.jit(lambda: jax.lax.scan(one, first, jax.random.split(key, 1000)))()
    assert not soft.evaluate(start, x).in_use[5] and soft.evaluate(model, x).in_use.all()
    assert by_definition(model, x)[0] < 100


def test_an_iterator_may_be_ragged_weighted_and_resumed(blobs, key, tmp_path):
    start = soft.Quantizer.init(blobs, 6, 4, key=key)

    def fit(stop=None):
        batches = ([blobs[i : 2 * i + 60], np.arange(i + 60) % 2] for i in range(16))

        def watch(done, _):
            if done == stop:
                raise KeyboardInterrupt

        return soft.train(start, batches, ADAM, steps=16, key=key, progress=watch)

    model, history = fit()
    assert history.loss[0] == pytest.approx(float(soft.loss(start, blobs[1:60:2])), rel=1e-4)
    with pytest.raises(KeyboardInterrupt), jaxvq.checkpoint(tmp_path / "fit.npz"):
        fit(stop=8)
    with jaxvq.checkpoint(tmp_path / "fit.npz"):
        np.testing.assert_array_equal(fit()[0].codebook, model.codebook)
    with pytest.raises(ValueError, match="no batch"):
        soft.train(start, iter([]), ADAM, steps=4, key=key)
    with pytest.raises(ValueError, match="leave out batch_size"):
        soft.train(start, iter([blobs]), ADAM, steps=4, key=key, batch_size=8)


@pytest.mark.slow
def test_running_moments_come_near_alternation_in_a_few_passes(key):
    train, test = np.split(patches(24_000, 4), [20_000])
    start = soft.Quantizer.init(train, 32, 4, "exact", key=key)
    goal = soft.evaluate(soft.alternate(start, train)[0], test).loss
    model, history = soft.alternate_online(start, train, key=key)
    assert soft.evaluate(model, test).loss < 1.02 * goal < soft.evaluate(start, test).loss
    assert len(history.loss) == 5 and np.allclose(history.usage.sum(axis=1), 1)
    traced = eqx.filter_jit(soft.alternate_online)(start, train, key=key)[0]
    np.testing.assert_allclose(traced.codebook, model.codebook, atol=0.02)


def test_one_whole_batch_of_running_moments_is_a_round_of_alternation(blobs, key, rng):
    weight = rng.integers(3, size=400)
    start = soft.Quantizer.init(blobs, 6, 4, "exact", key=key, codebook=blobs[:6])
    rows = np.repeat(blobs, weight, axis=0)
    expected = soft.optimal_codebook(rows, np.asarray(start.probabilities(rows), float), 4)
    online = eqx.filter_jit(soft.alternate_online)
    found, _ = online(start, blobs, passes=1, key=key, sample_weight=weight)
    np.testing.assert_allclose(found.codebook, expected, atol=1e-3)


def test_cosine_codes_stay_where_they_are_when_given_more_events(blobs, key):
    start = soft.Quantizer.init(blobs, 6, 1, metric="cosine", key=key)
    strayed = eqx.tree_at(lambda m: m.held("codes").move, start, replace_fn=lambda a: a + 3)
    np.testing.assert_allclose(strayed.with_events(2).codebook, strayed.codebook, atol=1e-5)


@pytest.mark.slow
def test_a_float64_model_may_be_revived_in_float32(blobs, key):
    with jax.enable_x64(True):
        start = soft.Quantizer.init(
            blobs, 6, 2, key=key, codebook=np.vstack([blobs[:5], [300] * 3])
        )
    start = jax.tree.map(jnp.asarray, jax.device_get(start))
    model, _ = eqx.filter_jit(soft.train)(start, blobs, ADAM, steps=40, key=key)
    found = soft.evaluate(model, blobs)
    assert found.in_use.all() and found.loss < soft.evaluate(start, blobs).loss


def test_a_bad_sharpness_is_named(blobs, key):
    with pytest.raises(ValueError, match="sharpness"):
        soft.Quantizer.init(blobs, 6, key=key, sharpness=np.nan)
