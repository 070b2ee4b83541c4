"""Lists of the firing codes give what the whole table gives, however many codes fire."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxvq import soft
from jaxvq.soft import routes

# The share of the rows that overflow their lists: none, some, or nearly all.
CASES = {
    "sparse": ("piecewise-linear", 1.0, (0, 0)),
    "partly overflowing": ("piecewise-linear", 0.07, (0.02, 0.45)),
    "sharp softmax": ("softmax", 0.5, (0.02, 0.45)),
    "diffuse softmax": ("softmax", 0.01, (0.9, 1)),
}


@pytest.fixture(autouse=True)
def lists_on_any_backend(monkeypatch):
    monkeypatch.setattr(soft.encoders, "list_width", lambda _, wanted, least: wanted)


def started(rng, key, case):
    encoder, sharpness, (least, most) = CASES[case]
    x = rng.normal(size=(300, 5))
    model = soft.Quantizer.init(x, 150, 4, encoder, key=key, sharpness=sharpness).plain()
    overflows = ~model.encoder.fire(model.enter(x), model.codes).is_listed
    assert least <= overflows.mean() <= most
    return model, jnp.asarray(x)


def by_definition(model, x):
    x = model.enter(x)
    p = model.encoder(x, model.codes)
    spread = jnp.sum(p * jnp.sum((x[:, None] - model.codes) ** 2, axis=2), axis=1)
    miss = jnp.sum((x - p @ model.codes) ** 2, axis=1)
    return jnp.mean(spread / 2 + 3 * miss / 2) * model.frame.scale.value**2


def assert_close(ours, theirs, tolerance):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert np.linalg.norm(a - b) <= tolerance * np.linalg.norm(b)


@pytest.mark.parametrize("case", CASES)
def test_loss_gradients_a_step_and_the_evaluation_are_the_dense_ones(rng, key, case):
    model, x = started(rng, key, case)
    ours, theirs = (
        eqx.filter_jit(eqx.filter_value_and_grad(lambda both, f=f: f(*both)))((model, x))
        for f in (soft.loss, by_definition)
    )
    assert_close(ours, theirs, 2e-4)
    assert soft.evaluate(model, x).loss == pytest.approx(float(theirs[0]), rel=1e-5)
    step = float(model.frame.scale.value) ** 2
    moved, _ = soft.train(model, x, optax.sgd(step), steps=1, key=key)
    assert_close(model.codes - moved.codes, theirs[1][0].codes, 1e-3)
    labels = jax.jit(lambda x: routes.map_stages(lambda s: s.firing.likeliest(), model, x))
    np.testing.assert_array_equal(labels(model.enter(x)), model.probabilities(x).argmax(axis=1))


@pytest.mark.slow
def test_forward_mode_second_derivatives_and_vmap(rng, key):
    with jax.enable_x64(True):
        model, x = started(rng, key, "partly overflowing")
        weights, fixed = eqx.partition((model, x), eqx.is_inexact_array)
        toward = jax.tree.map(lambda a: rng.normal(size=a.shape), weights)

        def derivatives(loss):
            def value(weights):
                return loss(*eqx.combine(weights, fixed))

            def slope(weights):
                return optax.tree.vdot(jax.grad(value)(weights), toward)

            stacked = jax.tree.map(lambda a: jnp.stack([a, 1.1 * a]), weights)
            forward = jax.jvp(value, (weights,), (toward,))
            return forward, jax.grad(slope)(weights), jax.vmap(value)(stacked)

        ours, theirs = (
            jax.jit(derivatives, static_argnums=0)(f) for f in (soft.loss, by_definition)
        )
        assert_close(ours, theirs, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["piecewise-linear", "softmax", "sigmoid"])
def test_a_gradients_memory_does_not_grow_with_rows_times_codes(rng, key, encoder):
    codes = rng.normal(size=(16_384, 8))
    model = soft.Quantizer.init(codes[:50], len(codes), 4, encoder, key=key, codebook=codes)
    gradient = jax.jit(lambda model, x: eqx.filter_grad(soft.loss)(model, x))
    program = gradient.lower(model, jax.ShapeDtypeStruct((65_536, 8), np.float32)).compile()
    assert program.memory_analysis().temp_size_in_bytes < 4e8  # one table would take 4.3e9


def test_nan_in_a_row_or_a_weight_reaches_the_loss(rng, key):
    model, x = started(rng, key, "sparse")
    spoilt = eqx.tree_at(lambda m: m.encoder.bias, model, model.encoder.bias.at[77].set(jnp.nan))
    loss = eqx.filter_jit(soft.loss)
    assert np.isnan([loss(model, x.at[5, 0].set(jnp.nan)), loss(spoilt, x)]).all()


class NearestTwo(eqx.Module):
    """A user's encoder that hands over its firing codes."""

    beta: jax.Array
    mistake: float = 0.0

    def fire(self, x, codebook):
        nearness, code = jax.lax.top_k(-jnp.sum((x[:, None] - codebook) ** 2, axis=2), 2)
        return soft.Firing(code, jax.nn.softmax(self.beta * nearness), len(codebook))

    def __call__(self, x, codebook):
        honest = dataclasses.replace(self, beta=self.beta + self.mistake)
        return honest.fire(x, codebook).table()


def test_users_encoders_may_hand_over_lists(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 4, NearestTwo(jnp.array(2.0)), key=key)
    assert max(soft.check_gradients(model, blobs[:20])) < 1e-6
    with pytest.raises(ValueError, match="`fire` must list"):
        soft.Quantizer.init(blobs, 6, 4, NearestTwo(jnp.array(2.0), mistake=5), key=key)


def test_lists_refuse_arrays_of_the_wrong_shape(key):
    firing = soft.Firing(jnp.array([[0, 40], [2, 63]]), jnp.full((2, 2), 0.5), 64)
    for wrong in firing.times, firing.sum_by_code, firing.with_p(jnp.ones((2, 1))).times:
        with pytest.raises(ValueError, match="do not suit"):
            wrong(jnp.ones((8, 3)))


class Gappy(eqx.Module):
    """Fires the nearest code, and lists it after an empty slot."""

    def __call__(self, x, codebook):
        return jax.nn.one_hot(self.fire(x, codebook).code[:, 1], len(codebook))

    def fire(self, x, codebook):
        winner = jnp.sum((x[:, None] - codebook) ** 2, axis=2).argmin(axis=1)
        code = jnp.column_stack([jnp.full(len(x), -1), winner])
        return soft.Firing(code, 1.0 * (code >= 0), len(codebook), may_overflow=False)


def test_an_encoder_may_leave_gaps_in_its_lists(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 1, Gappy(), key=key)
    nearest = np.sum((blobs[:, None] - model.codebook) ** 2, axis=2).min(axis=1)
    assert soft.loss(model, blobs) == pytest.approx(2 * nearest.mean(), rel=1e-4)


class NoisyCall(Gappy):
    def __call__(self, x, codebook, *, key=None):
        p = super().__call__(x, codebook)
        return p if key is None else jax.random.permutation(key, p, axis=1)


def test_lists_that_take_no_key_do_not_replace_a_noisy_call(blobs, key):
    model = soft.Quantizer.init(blobs, 6, 1, NoisyCall(), key=key)
    expected = sum(soft.distortion(blobs, model.probabilities(blobs, key=key), model.codebook, 1))
    assert soft.loss(model, blobs, key=key) == pytest.approx(expected, rel=1e-4)
