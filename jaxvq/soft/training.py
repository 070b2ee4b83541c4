"""Gradient training of encoder and codebook together, with any optax optimiser."""

from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core import Batches, Chunk, Loop, Source, check_count, host_generator, queued
from .evaluation import FIRING, History, codes_in_use
from .loss import Terms, check_rate, objective
from .revival import revive
from .stage import AbstractModel

Model = TypeVar("Model", bound=AbstractModel)
Progress = Callable[[int, History], None]

_LONGEST_RUN = 250
_REVIVAL_ROWS = 2048


class DivergenceError(FloatingPointError):
    """Training blew up. The model that was passed in is unchanged."""


def train(
    model: Model,
    x: Float[ArrayLike, "rows d"] | Source,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int | None = None,
    key: PRNGKeyArray,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    rate: float = 0.0,
    reseed: bool = True,
    progress: Progress | None = None,
) -> tuple[Model, History]:
    """Minimise `loss`, in runs of steps that are each one `lax.scan`.

    The optimiser sees working units, so its settings mean the same for any data.

    Args:
        model: A `Quantizer` or `Chain`.
        x: The rows.
        optimizer: Any optax optimiser. Line searches, as in `optax.lbfgs()`, are given the loss.
        steps: The number of updates.
        batch_size: Rows drawn for each step. None, or the row count or more, takes them all.
        key: Seeds the batches.
        sample_weight: One weight per row.
        rate: The price of a bit; see `loss`. It makes some codes die, so none is reseeded.
        reseed: Revive codes that fire for no row, during the first three quarters of the steps.
        progress: Called after each run with the steps done and that run's history.

    Raises:
        DivergenceError: If the loss or a weight stops being finite, or the loss explodes.
    """
    steps = check_count(steps, "steps")
    check_rate(model, rate)
    if not hasattr(optimizer, "update"):
        raise ValueError(f"Expected an optimiser, such as optax.adam(1e-3); got {optimizer!r}.")
    source, seed = model.source(x, sample_weight), int(host_generator(key).integers(2**63))
    rows = len(source) if batch_size is None else check_count(batch_size, "batch_size")
    whole = source.whole() if rows >= len(source) else None
    if whole is not None and source.weight is None:
        whole = Chunk(whole.x, None)  # pyright: ignore[reportArgumentType]
    length = _run_length(steps, source.longest_run(min(rows, len(source))))
    price = jnp.asarray(rate, source.dtype) if rate else None
    state = _initial_state(optimizer, model)

    loop = Loop(
        (model, state, np.array(0)),
        lambda: (model, source.signature(), seed, steps, rows, rate, _habit(optimizer, model)),
    )
    model, state, next_revival = loop.state

    def draw(done: int) -> Batches | None:
        """Seeded by the step, so that a resumed run draws the same rows."""
        if whole is not None or done >= steps:
            return None
        shape = min(length, steps - done), rows
        return source.batches(source.choose(np.random.default_rng([seed, done]), *shape))

    first = len(loop.history) * length
    batches = draw(first)
    for start in range(first, steps, length):
        done = min(start + length, steps)
        weights, state, terms, finite = _run(
            model, state, optimizer, batches, whole, done - start, price
        )
        batches = draw(done)  # while the device is still busy
        model = eqx.combine(weights, model)
        table = np.column_stack(terms)
        latest = History.of(model, table)
        opening = History.of(model, loop.history[0]) if loop.history else latest
        _check_stable(model, opening, latest, bool(finite), done, last=done == steps)
        if reseed and not rate and next_revival <= done <= 0.75 * steps:
            usage = latest.usage[len(table) // 2 :].mean(axis=0)
            if usage.min() * len(model.codes) < FIRING:
                sample = source.draw(np.random.default_rng([seed, done, 1]), _REVIVAL_ROWS)
                model = revive(model, ~codes_in_use(model, source), sample)
                next_revival = done + steps // 8
        loop.keep((model, state, np.array(next_revival)), table)
        if progress is not None:
            progress(done, latest)
    return model, History.of(model, np.concatenate(loop.history))


def _habit(optimizer: optax.GradientTransformation, model: AbstractModel) -> Any:
    """Two steps down a parabola, by which a checkpoint knows its optimiser."""
    update, weights = (
        optax.with_extra_args_support(optimizer).update,
        eqx.filter(model, eqx.is_inexact_array),
    )

    def height(weights: Any) -> Array:
        return jnp.asarray(optax.tree.vdot(weights, weights)) / 2

    state = optimizer.init(weights)
    for _ in range(2):
        change, state = update(
            weights, state, weights, value=height(weights), grad=weights, value_fn=height
        )
        weights = optax.apply_updates(weights, change)
    return weights


def _run_length(steps: int, limit: int) -> int:
    """Steps per scan: a few runs at least, and if possible no shorter last one to compile."""
    longest = min(_LONGEST_RUN, limit, -(-steps // 4))
    return max(range(-(-longest // 4), longest + 1), key=lambda n: (steps % n == 0, n))


@eqx.filter_jit
def _initial_state(optimizer: optax.GradientTransformation, model: AbstractModel) -> Any:
    state = optimizer.init(eqx.filter(model, eqx.is_inexact_array))  # pyright: ignore
    # Weakly typed leaves would come back strongly typed, and compile the second run afresh.
    return jax.tree.map(lambda a: a.astype(a.dtype) if eqx.is_inexact_array(a) else a, state)


@queued
def _run(
    model: Model,
    state: Any,
    optimizer: optax.GradientTransformation,
    batches: Batches | None,
    whole: Chunk | None,
    steps: int,
    rate: Array | None,
) -> tuple[Model, Any, Terms, Array]:
    """`steps` updates, on one of `batches` each or else all on `whole`."""
    weights, fixed = eqx.partition(model, eqx.is_inexact_array)
    update = optax.with_extra_args_support(optimizer).update
    pool, order = batches or (jnp.zeros(0), None)

    def step(carry: tuple[Any, Any], index: Any) -> tuple[tuple[Any, Any], Terms]:
        weights, state = carry
        x, weight, *_ = whole or (pool[index], None)

        def value(weights: Any) -> tuple[Array, Terms]:
            return objective(eqx.combine(weights, fixed), x, weight, rate)

        (loss, terms), grad = jax.value_and_grad(value, has_aux=True)(weights)
        change, state = update(
            grad, state, weights, value=loss, grad=grad, value_fn=lambda w: value(w)[0]
        )
        return (optax.apply_updates(weights, change), state), terms

    with jax.default_matmul_precision("highest"):  # for users' modules and optax's own products
        (weights, state), terms = jax.lax.scan(step, (weights, state), order, length=steps)
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)]).all()
    return weights, state, terms, finite


def _check_stable(
    model: AbstractModel, opening: History, run: History, finite: bool, done: int, last: bool
) -> None:
    first, latest = opening.loss[0], run.loss
    no_code = 2 * float(model.frame.scale.value) ** 2  # the loss of one code at the mean
    exploded = last and np.median(latest) > 10 * max(first, no_code)
    if exploded or not (finite and np.isfinite(latest).all()):
        raise DivergenceError(
            f"Training diverged within {done} steps: the loss went from {first:.4g} to "
            f"{latest[-1]:.4g}. Lower the learning rate."
        )
