import dataclasses
import itertools

import equinox as eqx
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t, norm

from jaxvq import soft
from jaxvq._core.ops import cast_floats

LENGTHS = 4, 1, 3


@pytest.fixture
def sequences(rng):
    return [10 + 3 * rng.normal(size=(length, 2)) for length in LENGTHS]


def random_model(sequences, rng, key, encoder, n_events=1):
    prior = soft.MarkovPrior.of(rng.dirichlet(np.ones(3), 3), rng.dirichlet(np.ones(3)))
    model = soft.SequenceQuantizer.init(sequences, 3, n_events, encoder, key=key, prior=prior)
    feedback = None if encoder == "exact" else jnp.asarray(rng.normal(size=(3, 3)))
    return dataclasses.replace(model, feedback=feedback, log_sigma=model.log_sigma + 0.5)


def bits_of(model, x, events):
    """Of one sequence and its events (steps, n). The k-th event follows the k-th before it."""
    means = model.codebook[events].mean(axis=1)
    nats = -norm.logpdf(x, means, float(model.sigma)).sum()
    nats -= np.log(np.asarray(model.prior.initial)[events[0]]).sum()
    nats -= np.log(np.asarray(model.prior.transitions)[events[:-1], events[1:]]).sum()
    return nats / np.log(2)


def every_choice(steps, n_events):
    choices = itertools.product(range(3), repeat=steps * n_events)
    return np.array(list(choices)).reshape(-1, steps, n_events)


@pytest.mark.parametrize("seed", range(8))
def test_viterbi_finds_the_best_of_all_paths(sequences, key, seed):
    model, total = random_model(sequences, np.random.default_rng(seed), key, "exact"), 0
    for x, found in zip(sequences, model.path(sequences), strict=True):
        paths = every_choice(len(x), 1)
        bits = [bits_of(model, x, path) for path in paths]
        np.testing.assert_array_equal(found, paths[np.argmin(bits), :, 0])
        total += min(bits)
    assert model.cost(sequences).bits == pytest.approx(total / sum(LENGTHS), rel=1e-5)


def with_noise(model, rng, carry=0.0):
    """With correlated noise of 4 degrees of freedom, and a scale for each state."""
    whitening, zero = np.array([[[2.0, 0], [-1.5, 3]]]), np.zeros(())
    noise = soft.Noise(
        whitening, rng.normal(0, 0.5, 3), zero + 1 / 4, zero, carry * np.eye(2)[None]
    )
    log_sigma = jnp.asarray(noise.log_sigma, model.log_sigma.dtype)
    return dataclasses.replace(model, noise=noise.frozen(), log_sigma=log_sigma)


def covariances(model):
    noise, scale = model.noise.thawed(), model.quantizer.frame.scale.value
    shared = np.linalg.inv(noise.whitening[0].T @ noise.whitening[0]) * scale**2
    return shared * np.exp(2 * noise.log_scales)[:, None, None]


def log_densities(model, x):
    """(steps, codes), by SciPy, of the values that each step has."""
    table, is_known = np.zeros((len(x), 3)), ~np.isnan(x)
    for known in np.unique(is_known[is_known.any(axis=1)], axis=0):
        steps = (is_known == known).all(axis=1)
        for code, (mean, shape) in enumerate(zip(model.codebook, covariances(model), strict=True)):
            density = multivariate_t(mean[known], shape[np.ix_(known, known)], df=4)
            table[steps, code] = density.logpdf(x[steps][:, known])
    return table


@pytest.mark.parametrize("has_gaps", [False, True])
def test_the_posterior_is_the_sum_over_all_paths(sequences, rng, key, has_gaps):
    model, total = with_noise(random_model(sequences, rng, key, "exact"), rng), 0
    if has_gaps:
        sequences[0][1], sequences[0][2, 0], sequences[2][0, 1] = np.nan, np.nan, np.nan
        model = dataclasses.replace(model, allow_missing=True)
    initial, chain = np.log(model.prior.initial), np.log(model.prior.transitions)
    found = model.probabilities(sequences), model.path(sequences)
    for x, p, path in zip(sequences, *found, strict=True):
        paths = every_choice(len(x), 1)[..., 0]
        each = log_densities(model, x)[np.arange(len(x)), paths].sum(axis=1)
        each += initial[paths[:, 0]] + chain[paths[:, :-1], paths[:, 1:]].sum(axis=1)
        np.testing.assert_allclose(p, np.tensordot(softmax(each), np.eye(3)[paths], 1), atol=1e-5)
        np.testing.assert_array_equal(path, paths[each.argmax()])
        total -= logsumexp(each) / np.log(2)
    if not has_gaps:
        _, history = soft.alternate(model, sequences, max_iter=1)
        assert history.bits[0] == pytest.approx(total / sum(LENGTHS), rel=1e-5)


def test_a_long_recording_is_one_across_its_blocks(sequences, rng, key):
    model = with_noise(random_model(sequences, rng, key, "exact"), rng, carry=0.6)
    x = 10 + 3 * rng.normal(size=(9000, 2))
    table, chain = log_densities(model, x), np.log(np.float64(model.prior.transitions))
    first = np.log(model.prior.initial) + table[0]
    ahead, best, behind = [first], [first], [np.zeros(3)]
    for own, later in zip(table[1:], table[:0:-1], strict=True):
        ahead.append(own + np.logaddexp.reduce(ahead[-1][:, None] + chain))
        best.append(own + np.max(best[-1][:, None] + chain, axis=0))
        behind.append(np.logaddexp.reduce(chain + later + behind[-1], axis=1))
    expected = softmax(np.array(ahead) + behind[::-1], axis=1)
    np.testing.assert_allclose(model.probabilities(x), expected, atol=1e-4)
    path, cost = model.path_and_cost(x)
    links = np.log(model.prior.initial)[path[0]] + chain[path[:-1], path[1:]].sum()
    assert links + table[np.arange(len(x)), path].sum() == pytest.approx(max(best[-1]), abs=0.01)

    # The cost sends only what the noise of the step before leaves open.
    shapes, noise = covariances(model), x - model.codebook[path]
    widths, total = np.sqrt(shapes[:, 0, 0])[path, None], links + table[0, path[0]]
    fresh = noise[1:] - 0.6 * noise[:-1] * widths[1:] / widths[:-1]
    for code, shape in enumerate(shapes):
        total += multivariate_t(None, (1 - 0.6**2) * shape, 4).logpdf(fresh[path[1:] == code]).sum()
    assert cost.bits == pytest.approx(-total / np.log(2) / len(x), rel=1e-5)


def test_the_causal_cost_is_the_mean_over_all_events(sequences, rng, key):
    sequences = [x[:3] for x in sequences]
    model, total = random_model(sequences, rng, key, "softmax", n_events=2), 0
    for x, p in zip(sequences, model.probabilities(sequences), strict=True):
        before = np.zeros(3)
        for logits, own in zip(
            model.quantizer.encoder.logits(model.quantizer.enter(x)), p, strict=True
        ):
            np.testing.assert_allclose(
                own, before := softmax(logits + before @ model.feedback), atol=1e-5
            )
        for events in every_choice(len(x), 2):
            total += np.take_along_axis(p, events, axis=1).prod() * bits_of(model, x, events)
    assert model.cost(sequences).bits == pytest.approx(total / 7, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "n"), [("exact", 1), ("softmax", 3), ("piecewise-linear", 2)])
def test_a_uniform_prior_without_feedback_is_the_static_model(blobs, key, encoder, n):
    model = soft.SequenceQuantizer.init([blobs[:150], blobs[150:]], 5, n, encoder, key=key)
    p = np.concatenate(model.probabilities([blobs[:150], blobs[150:]]))
    if encoder == "exact":
        p = np.eye(5)[p.argmax(axis=1)]
    np.testing.assert_allclose(p, model.quantizer.probabilities(blobs), atol=1e-5)
    cost, static = model.cost(blobs), model.quantizer
    assert cost.d1 + cost.d2 == pytest.approx(float(soft.loss(static, blobs)), rel=1e-4)
    expected = soft.description_length(blobs, p, static.codebook, n, prior="uniform")
    assert cost.bits == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("encoder", "n"), [("exact", 1), ("softmax", 3)])
def test_gradients_are_those_of_finite_differences(sequences, rng, key, encoder, n):
    with jax.enable_x64(True):
        model = cast_floats(random_model(sequences, rng, key, encoder, n), jnp.float64)
        weights, fixed = eqx.partition(model, eqx.is_inexact_array)
        flat, restore = jax.flatten_util.ravel_pytree(weights)
        bits = jax.jit(lambda flat: eqx.combine(restore(flat), fixed).cost(sequences).bits)
        slopes = [(bits(flat + h) - bits(flat - h)) / 2e-6 for h in 1e-6 * np.eye(len(flat))]
        np.testing.assert_allclose(jax.grad(bits)(flat), slopes, atol=1e-6)
        assert np.count_nonzero(slopes) > 0.6 * len(flat)  # a code off the best path has none


def test_an_impossible_transition_is_never_taken(key):
    x = np.array([[0.0], [9], [0], [0], [9], [9]])
    prior = soft.MarkovPrior.of([[0.5, 0.5], [0, 1]], [1, 0])
    options = {"key": key, "prior": prior, "codebook": [[0], [9]], "sigma": 1e-3}
    model = soft.SequenceQuantizer.init(x, 2, 1, "exact", **options)
    assert model.path(x).tolist() == [0, 0, 0, 0, 1, 1]
    assert model.cost(x).event_bits == pytest.approx(4 / 6)


def test_a_causal_encoder_starts_with_no_impossible_transition(sequences, key):
    prior = soft.MarkovPrior.of(np.eye(3))
    model = soft.SequenceQuantizer.init(sequences, 3, key=key, prior=prior)
    np.testing.assert_allclose(model.prior.transitions, np.eye(3), atol=3e-4)
    assert model.cost(sequences).event_bits < 14


@pytest.mark.slow
def test_alternation_never_raises_the_cost_and_agrees_under_jit(blobs, key):
    sequences = blobs[np.argsort(blobs[:, 0] + 3 * blobs[:, 1])].reshape(4, 100, 3)

    def fit(x):
        start = soft.SequenceQuantizer.init(x, 5, 1, "exact", key=key, codebook=blobs[:5])
        return soft.alternate(start, x, max_iter=30)

    (model, history), (traced, _) = fit(list(sequences)), eqx.filter_jit(fit)(jnp.array(sequences))
    assert len(history.bits) > 3 and (np.diff(history.bits)[:-1] < 0).all()
    again = soft.alternate(model, list(sequences), max_iter=1)[1]
    assert history.bits[-1] == pytest.approx(again.bits[0], rel=1e-5)
    np.testing.assert_allclose(traced.codebook, model.codebook, atol=1e-3)


@pytest.mark.slow
def test_training_lowers_the_bits_under_vmap_and_holds_a_given_sigma(blobs, key):
    x = blobs[np.argsort(blobs[:, 0])]

    def fit(sigma):
        start = soft.SequenceQuantizer.init(x, 4, 2, key=key, sigma=sigma)
        model, _ = soft.train(start, x, optax.adamw(0.05), steps=60, batch_size=128, key=key)
        return start.cost(x).bits, model.cost(x), model.sigma

    before, after, sigmas = jax.jit(jax.vmap(fit))(jnp.array([1.0, 6.0]))
    np.testing.assert_allclose(sigmas, [1, 6], rtol=1e-5)
    assert (after.bits < before - 1).all() and after.event_bits[1] < after.event_bits[0]


def test_mistakes(sequences, key):
    model = soft.SequenceQuantizer.init(sequences, 3, 1, "exact", key=key)
    spoiled = jnp.array([sequences[0], sequences[0]]).at[1, 2, 0].set(jnp.nan)
    p = eqx.filter_jit(model.probabilities)(spoiled)
    assert np.isfinite(p[0]).all() and np.isnan(p[1]).all()
    for call, message in [
        (lambda: model.cost(spoiled), "sequence 1 contains NaN at row 2"),
        (lambda: model.cost([]), "there are none"),
        (lambda: soft.loss(model, sequences), "model.cost"),
        (lambda: soft.train(model, sequences, optax.sgd(1), steps=1, key=key, rate=1), "no sample"),
        (lambda: soft.SequenceQuantizer.init(sequences, 3, 2, "exact", key=key), "one event"),
        (lambda: soft.MarkovPrior.of(np.ones((3, 3))), "sum to 1"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    with pytest.raises(soft.DivergenceError):
        soft.train(model, sequences, optax.sgd(1e4), steps=20, key=key)
