"""Gradient training of encoder and codebook together, with any optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from .._core.data import (
    Batches,
    Dataset,
    Scalar,
    batcher,
    check_count,
    check_events,
    choose_rows,
    pooled,
)
from .._core.fit import Report, check_no_progress, repeat
from .._core.ops import (
    CHUNK_ELEMENTS,
    AnyArray,
    Chunk,
    Draws,
    array_module,
    cast_floats,
    compiled,
    control,
    has_float64,
    is_traced,
    is_transforming,
    to_host,
    to_jax,
    voided,
)
from .evaluation import FIRING, History, dead_codes
from .loss import Objective, Terms, checked_rate
from .revival import revive
from .stage import AbstractModel

Model = TypeVar("Model", bound=AbstractModel)
Schedule = Callable[[Any], Any]
Watcher = Callable[[int, History], None]

_LONGEST_RUN = 250
_REVIVAL_ROWS = 2048
_MOST_DENSE = 2**26  # the elements of sparse rows that one batch may make dense


class DivergenceError(FloatingPointError):
    """Training blew up. The model that was passed in is unchanged."""


def train(
    model: Model,
    x: Float[ArrayLike, "rows d"] | Dataset,
    optimizer: optax.GradientTransformation,
    *,
    steps: int,
    batch_size: int | None = None,
    key: PRNGKeyArray,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    n_events: Scalar | Schedule | None = None,
    rate: Scalar | Schedule = 0.0,
    reseed: bool = True,
    progress: Watcher | None = None,
) -> tuple[Model, History]:
    """Minimise `loss`, in runs of steps that are each one `lax.scan`.

    The optimiser sees working units, so its settings mean the same for any data. It works under
    `jit` and `vmap`, where a run that blows up gives a model of NaN. Each device takes a share of
    every batch.

    Args:
        model: A `Quantizer` or `Chain`.
        x: The rows.
        optimizer: Any optax optimiser. Line searches, as in `optax.lbfgs()`, are given the loss.
        steps: The number of updates.
        batch_size: Rows drawn for each step. None, or the row count or more, takes them all.
        key: Seeds the batches, and an encoder that takes a key.
        sample_weight: One weight per row.
        n_events: The n to train with, in place of the model's own, which it keeps. It may be a
            function of the step's number, such as an optax schedule.
        rate: The price of a bit, or its schedule; see `loss`. It makes some codes die, so none is
            reseeded.
        reseed: Revive codes that fire for no row, during the first three quarters of the steps.
        progress: Called after each run with the steps done and that run's history.

    Raises:
        DivergenceError: If the loss or a weight stops being finite, or the loss explodes.
    """
    steps = check_count(steps, "steps")
    events_at = _by_step(n_events, steps, lambda n: None if n is None else check_events(n))
    rate_at = _by_step(rate, steps, lambda rate: checked_rate(model, rate))
    if not hasattr(optimizer, "update"):
        raise ValueError(f"Expected an optimiser, such as optax.adam(1e-3); got {optimizer!r}.")
    state = _initial_state(optimizer, model)
    settings = _probe(optimizer, model) if is_transforming() else None
    dataset = model.source(x, sample_weight, beside=(key, state, settings, events_at, rate_at))
    check_no_progress(progress, dataset)
    rows = min(
        len(dataset), len(dataset) if batch_size is None else check_count(batch_size, "batch_size")
    )
    draws, units = Draws.of(key), model.units
    whole, batches = None, None
    if rows == len(dataset):
        whole = _whole(dataset, model)
    else:
        batches = batcher(dataset, units)
    per_row = 8 if dataset.placement.is_resident else dataset.n_features
    length = _run_length(steps, max(1, CHUNK_ELEMENTS // (rows * per_row)))
    revives = reseed and (rate_at is None or array_module(rate_at).all(rate_at == 0))

    def with_revival(model: Model, done: Any) -> tuple[Model, Any]:
        n_rows = min(_REVIVAL_ROWS, CHUNK_ELEMENTS // dataset.n_features)
        index = choose_rows(dataset, draws.fork(done).fork(1), n_rows)
        sample = units.enter(to_host(dataset.take(index)))
        return revive(model, dead_codes(model, dataset), sample), _counter(done + steps // 8)

    def run(carry: tuple, done: Any, count: int) -> tuple[tuple, Report]:
        model, state, next_revival = carry
        given = batches(choose_rows(dataset, draws.fork(done), count, rows)) if batches else whole
        course = _Course(
            _part(events_at, done, count), _part(rate_at, done, count), draws.fork(done).fork(2)
        )
        model, state, table, starved = _run(model, state, optimizer, given, count, rows, course)
        done = done + count
        if is_traced(revives) or revives:
            is_due = revives & (to_host(next_revival) <= done) & (done <= 0.75 * steps)
            model, next_revival = control.cond(
                is_due & starved if is_traced(is_due) else is_due and starved,
                lambda: with_revival(model, done),
                lambda: (model, next_revival),
            )
        return (model, state, next_revival), Report(table)

    def watch(done: int, table: np.ndarray) -> None:
        latest = History.of(model, table)
        if not np.isfinite(table).all():
            raise _divergence(latest, done)
        if progress is not None:
            progress(done, latest)

    with dataset.computing(has_float64()):
        (trained, _, _), figures, _ = repeat(
            run,
            (model, state, _counter(0)),
            dataset,
            steps,
            identity=lambda: (
                model,
                key,
                rows,
                events_at,
                rate_at,
                reseed,
                _probe(optimizer, model),
            ),
            run_length=length,
            watch=watch,
        )
        weights = to_jax(eqx.filter(trained, eqx.is_inexact_array))
    is_stable = _is_stable(figures, length)
    if dataset.is_traced:
        weights, figures = dataset.vouched((voided(weights, unless=is_stable), figures))
    elif not is_stable:
        raise _divergence(History.of(model, figures), steps)
    return eqx.combine(weights, model), History.of(model, figures)


class _Course(NamedTuple):
    """What changes from step to step in one run."""

    n_events: Float[AnyArray, " steps"] | None
    rate: Float[AnyArray, " steps"] | None
    draws: Draws


def _by_step(setting: Any, steps: int, check: Callable) -> Float[AnyArray, " steps"] | None:
    """A number or a schedule as one checked value for each step, or None if `check` gives that."""
    if not callable(setting):
        value = to_host(check(setting))
        return None if value is None else array_module(value).full(steps, value, float)
    values = to_host(jax.vmap(setting)(jnp.arange(steps))).astype(float)
    if is_traced(values):
        return jax.vmap(check)(values)
    check(values.min()), check(values.max())  # pyright: ignore[reportUnusedExpression]
    return values


def _part(values: Any, done: Any, count: int) -> Any:
    return (
        None
        if values is None
        else array_module(values, done).asarray(values)[done + np.arange(count)]
    )


def _whole(dataset: Dataset, model: AbstractModel) -> Chunk:
    """All the rows as the one batch, without weights if they would all be 1."""
    if dataset.is_sparse and len(dataset) * dataset.n_features > _MOST_DENSE:
        raise ValueError("A batch is made dense, so these sparse rows need a smaller batch_size.")
    chunk = pooled(dataset, model.units, len(dataset))
    is_plain = dataset.weight is None and len(chunk.x) == len(dataset)
    return chunk._replace(weight=None) if is_plain else chunk


def _counter(steps: Any) -> AnyArray:
    return array_module(steps).asarray(steps, np.int32)


def _run_length(steps: int, limit: int) -> int:
    """Steps per scan: a few runs at least, and if possible no shorter last one to compile."""
    longest = min(_LONGEST_RUN, limit, -(-steps // 4))
    return max(range(-(-longest // 4), longest + 1), key=lambda n: (steps % n == 0, n))


@compiled
def _initial_state(optimizer: optax.GradientTransformation, model: AbstractModel) -> Any:
    state = optimizer.init(eqx.filter(model, eqx.is_inexact_array))  # pyright: ignore
    # Weakly typed leaves would come back strongly typed, and compile the second run afresh.
    return jax.tree.map(lambda a: a.astype(a.dtype) if eqx.is_inexact_array(a) else a, state)


@compiled
def _probe(optimizer: optax.GradientTransformation, model: AbstractModel) -> Array:
    """How far two steps go down a parabola.

    An optimiser hides its settings. This tells a checkpoint of them, and is traced if `vmap`
    sweeps one.
    """
    update = optax.with_extra_args_support(optimizer).update

    def height(weights: Any) -> Array:
        return jnp.asarray(optax.tree.vdot(weights, weights)) / 2

    def descend(_: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        weights, state = carry
        change, state = update(
            weights, state, weights, value=height(weights), grad=weights, value_fn=height
        )
        return optax.apply_updates(weights, change), state

    start = eqx.filter(model, eqx.is_inexact_array), _initial_state(optimizer, model)
    return height(control.fori_loop(0, 2, descend, start)[0])


@compiled
def _run(
    model: Model,
    state: Any,
    optimizer: optax.GradientTransformation,
    rows: Batches | Chunk,
    steps: int,
    n_rows: int,
    course: _Course,
) -> tuple[Model, Any, Float[Array, "steps _"], Bool[Array, ""]]:
    """`steps` updates, each on one of some batches or all on one chunk, of `n_rows` either way.

    Also gives each step's `Terms` side by side, and whether some code has all but stopped firing.
    """
    weights, fixed = eqx.partition(model, eqx.is_inexact_array)
    update = optax.with_extra_args_support(optimizer).update

    def step(carry: tuple[Any, Any], inputs: tuple) -> tuple[tuple[Any, Any], Terms]:
        (weights, state), (number, index, *settings) = carry, inputs
        pool = rows.pool if isinstance(rows, Batches) else rows
        key = course.draws.fork(number).key()
        objective = Objective(
            pool, index, n_rows, *cast_floats(settings, model.units.dtype), key=key
        )
        (loss, terms), grad = objective.value_and_gradient(eqx.combine(weights, fixed))
        change, state = update(
            grad,
            state,
            weights,
            value=loss,
            grad=grad,
            value_fn=lambda weights: objective.value(eqx.combine(weights, fixed))[0],
        )
        moved: Any = eqx.combine(optax.apply_updates(weights, change), fixed)
        return (eqx.filter(moved.constrained(), eqx.is_inexact_array), state), terms

    order = rows.order if isinstance(rows, Batches) else None
    with jax.default_matmul_precision("highest"):  # for users' modules and optax's own products
        (weights, state), terms = control.scan(
            step, (weights, state), (jnp.arange(steps), order, course.n_events, course.rate)
        )
    finite = jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(weights)]).all()
    starved = terms.usage[steps // 2 :].mean(axis=0).min() * len(model.codes) < FIRING
    return eqx.combine(weights, fixed), state, voided(jnp.column_stack(terms), finite), starved


def _is_stable(figures: Float[AnyArray, "steps _"], last_steps: int) -> Any:
    """Whether the loss is finite, and ends below ten times its start or that of one code alone."""
    xp, loss = array_module(figures), figures[:, 0] + figures[:, 1]
    return xp.isfinite(loss).all() & (xp.median(loss[-last_steps:]) <= 10 * xp.maximum(loss[0], 2))


def _divergence(history: History, done: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged within {done} steps: the loss reached {history.loss[-1]:.4g}. "
        "Lower the learning rate."
    )
