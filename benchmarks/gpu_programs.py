"""jaxvq's main programs at the sizes that an accelerator is given, as functions and shapes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

import jaxvq
from jaxvq import graphs, hard, nn, soft
from jaxvq.codec.stage import quantise

KEY = jax.random.key(0)
_ADAM = optax.adam(1e-3)


class Program(NamedTuple):
    name: str
    function: Callable
    shapes: tuple


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def search(rows: int = 2**20, d: int = 128, n_codes: int = 4096) -> Program:
    shapes = floats(rows, d), floats(n_codes, d)
    return Program(f"search {rows, d, n_codes}", lambda x, codes: jaxvq.nearest(x, codes), shapes)


def kmeans(rows: int = 2**20, d: int = 128, n_codes: int = 4096) -> Program:
    def fit(x: jax.Array) -> Any:
        return hard.kmeans(x, n_codes, key=KEY)

    return Program(f"k-means fit {rows, d, n_codes}", fit, (floats(rows, d),))


def lloyd(rows: int = 2**20, d: int = 128, n_codes: int = 4096) -> Program:
    def fit(x: jax.Array, codes: jax.Array) -> Any:
        return hard.train_batch(hard.KMeansRule(), codes, x, max_iter=20)

    return Program(f"Lloyd's passes {rows, d, n_codes}", fit, (floats(rows, d), floats(n_codes, d)))


def batch_map(rows: int = 480_000, d: int = 34, side: int = 30) -> Program:
    def fit(x: jax.Array, codes: jax.Array) -> Any:
        rule = hard.KohonenRule(graphs.grid((side, side)), 3.0)
        schedules = {"width": hard.decay(8, 0.5, 10)}
        return hard.train_batch(rule, codes, x, max_iter=10, schedules=schedules)

    return Program(f"batch map {rows, d, side**2}", fit, (floats(rows, d), floats(side**2, d)))


def neural_gas(rows: int = 65_536, d: int = 128, n_codes: int = 1024) -> Program:
    def fit(x: jax.Array, codes: jax.Array) -> Any:
        return hard.train_batch(hard.NeuralGasRule(3.0), codes, x, max_iter=10)

    return Program(f"Neural Gas {rows, d, n_codes}", fit, (floats(rows, d), floats(n_codes, d)))


def training_step(encoder: str, rows: int = 65_536, d: int = 128, n_codes: int = 1024) -> Program:
    def start(x: jax.Array) -> tuple:
        model = soft.Quantizer.init(x, n_codes, 4, encoder, key=KEY)
        return model, soft.TrainState.init(model, _ADAM)

    def step(model: soft.Quantizer, state: soft.TrainState, x: jax.Array) -> Any:
        return soft.step(model, state, x, _ADAM, reseed=False)

    shapes = *eqx.filter_eval_shape(start, floats(rows, d)), floats(rows, d)
    return Program(f"{encoder} step {rows, d, n_codes}", step, shapes)


def plain_loss(weights: tuple, x: jax.Array) -> jax.Array:
    """D1 + D2 for a softmax and four events, as anyone would write it."""
    weight, bias, codes = weights
    p = jax.nn.softmax(jnp.matmul(x, weight.T, precision="highest") + bias)
    mean = jnp.matmul(p, codes, precision="highest")
    spread = jnp.sum(x * (x - 2 * mean)) + jnp.sum(p.sum(axis=0) * jnp.sum(codes**2, axis=1))
    return (spread + 3 * jnp.sum((x - mean) ** 2)) / 2 / len(x)


def plain_step(rows: int = 65_536, d: int = 128, n_codes: int = 1024) -> Program:
    def step(weights: tuple, state: Any, x: jax.Array) -> Any:
        loss, gradient = jax.value_and_grad(plain_loss)(weights, x)
        change, state = _ADAM.update(gradient, state)
        return optax.apply_updates(weights, change), state, loss

    weights = floats(n_codes, d), floats(n_codes), floats(n_codes, d)
    shapes = weights, jax.eval_shape(_ADAM.init, weights), floats(rows, d)
    return Program(f"plain JAX step {rows, d, n_codes}", step, shapes)


def layer(rows: int = 65_536, d: int = 128, n_codes: int = 1024) -> Program:
    quantizer, state = eqx.nn.make_with_state(nn.VectorQuantizer)(d, n_codes, key=KEY)

    def loss(z: jax.Array, state: eqx.nn.State) -> tuple[jax.Array, eqx.nn.State]:
        out, state = quantizer(z, state)
        return jnp.sum(out.values**2) + out.loss, state

    step = jax.grad(loss, has_aux=True)
    return Program(f"layer step {rows, d, n_codes}", step, (floats(rows, d), state))


def codec_stage(rows: int = 65_536, d: int = 128, n_codes: int = 1024) -> Program:
    def encode(x: jax.Array, codebook: jax.Array) -> Any:
        return quantise(x, codebook, 4, 3)

    return Program(f"codec stage {rows, d, n_codes}", encode, (floats(rows, d), floats(n_codes, d)))


def programs() -> Iterator[Program]:
    yield from (search(), kmeans(), batch_map(), neural_gas())
    yield from map(training_step, soft.ENCODERS)
    yield from (layer(), codec_stage())
