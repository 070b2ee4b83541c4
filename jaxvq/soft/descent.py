"""The loop of gradient training: it draws batches, revives codes and watches for divergence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
import optax
from jaxtyping import Float, PRNGKeyArray

from .._core.data import Dataset, fingerprint
from .._core.fit import Report, journal, repeat
from .._core.ops import (
    AnyArray,
    Count,
    Draws,
    array_module,
    control,
    has_float64,
    invalidated,
    is_traced,
    to_host,
    to_jax,
)
from .batches import AbstractBatches
from .coordinates import moved_to, plain
from .evaluation import History
from .revival import is_dead, may_revive, revive
from .steps import Model, StepInputs, TrainState, probe, run_steps, starting_loss

Watcher = Callable[[int, Any], None]

_REVIVING = 0.75  # of the steps
_EXPLODED = 10  # times the loss at the start
_ROUNDING = 1e-13  # the loss that float32 leaves of an exact fit


class DivergenceError(FloatingPointError):
    """Training blew up. The model that was passed in is unchanged."""


class Plan(NamedTuple):
    """One stretch of training.

    Attributes:
        optimizer: Any optax optimiser.
        steps: The most steps.
        key: Seeds the batches, and an encoder that takes a key.
        reseed: Whether dead codes are revived, during the first three quarters of the steps.
        n_events, rate: Their values at each step, if they are given.
    """

    optimizer: optax.GradientTransformation
    steps: int
    key: PRNGKeyArray
    reseed: bool = False
    n_events: Float[AnyArray, " steps"] | None = None
    rate: Float[AnyArray, " steps"] | None = None


def follow(
    plan: Plan, model: Model, state: TrainState, batches: AbstractBatches, progress: Watcher | None
) -> tuple[Model, History, TrainState]:
    """Train from a model and a state. Gives both, and the history."""
    dataset, draws = batches.dataset, Draws.of(plan.key)
    is_free = plan.rate is None or array_module(plan.rate).all(plan.rate == 0)

    def run(carry: tuple, done: Count, count: int) -> tuple[tuple, Report]:
        (model, state), tables = carry, []
        for part in batches.run(draws.fork(done), done, count):
            n_events, rate = (_part(a, done, part.steps) for a in (plan.n_events, plan.rate))
            inputs = StepInputs(part.weight, n_events, rate, draws.fork(done).fork(2))
            model, state, table = run_steps(
                model, state, plan.optimizer, part.rows, part.steps, part.n_rows, inputs
            )
            done, tables = done + part.steps, [*tables, table]
        is_due = plan.reseed and is_free & (done <= _REVIVING * plan.steps)
        model, state = revived(model, state, is_due, lambda: batches.sample(draws.fork(done)))
        table = tables[0] if len(tables) == 1 else np.concatenate(tables)
        return (model, state), Report(table, batches.is_spent)

    def watch(done: int, table: np.ndarray) -> None:
        latest = History.of(model, table)
        if not np.isfinite(table).all():
            raise _divergence(latest, done)
        if progress is not None:
            progress(done, latest)

    def identity() -> Any:
        settings = plan.n_events, plan.rate, plan.reseed, probe(plan.optimizer, model, plan.steps)
        return model, plan.key, batches.n_rows, *settings

    with dataset.computing(has_float64()):
        (trained, state), figures, _ = repeat(
            run,
            (saved_start(model, dataset), state),
            dataset,
            plan.steps,
            name="soft.train",
            identity=identity,
            run_length=batches.run_length,
            watch=watch,
            is_direct=not batches.may_read_ahead,
        )
        weights, fixed = eqx.partition(to_jax(trained), eqx.is_inexact_array)
    loss = figures[:, 0] + figures[:, 1]
    # A price on bits may rightly leave one code alone, whose loss is 2.
    usual = array_module(loss).where(is_free, starting_loss(model), 2)
    is_stable = _is_stable(loss, usual, batches)
    if dataset.is_traced:
        weights, figures = dataset.flag_bad_input((invalidated(weights, unless=is_stable), figures))
    elif not is_stable:
        raise _divergence(History.of(model, figures), len(figures))
    return eqx.combine(weights, fixed), History.of(model, figures), state


def revived(
    model: Model, state: TrainState, is_due: Any, sample: Callable[[], AnyArray]
) -> tuple[Model, TrainState]:
    """If that is due and some codes are dead, they move into a sample of rows in working units."""
    if not (is_traced(is_due) or is_due):
        return model, state
    model, missed = control.cond(
        is_due & may_revive(model) & is_dead(to_host(state.missed)).any(),
        lambda: revive(model, state.missed, sample()),
        lambda: (model, state.missed),
    )
    return model, state._replace(missed=missed)


def saved_start(model: Model, dataset: Dataset) -> Model:
    """The model, with any weights that a checkpoint holds for its start."""
    if dataset.is_traced or journal.ACTIVE.get() is None:
        return model
    weights, fixed = eqx.partition(to_host(plain(model)), eqx.is_inexact_array)
    saved = journal.remembered("soft start", weights, lambda: model)
    is_same = np.array_equal(fingerprint(saved), fingerprint(weights))
    return model if is_same else to_jax(moved_to(model, eqx.combine(saved, fixed)))


def _part(values: Any, done: Count, count: int) -> Any:
    if values is None:
        return None
    return array_module(values, done).asarray(values)[done + np.arange(count)]


def _is_stable(loss: Float[AnyArray, " steps"], usual: Any, batches: AbstractBatches) -> Any:
    """Whether the loss is finite, and has not exploded for most rows or for a rare one."""
    xp, last = array_module(loss), loss[-batches.run_length :]
    limit = _EXPLODED * (xp.maximum(loss[0], usual) + _ROUNDING)
    # One row may hold the whole loss, and then weighs that much more in a few batches.
    rare = max(1, batches.population / (len(last) * batches.n_rows))
    return xp.isfinite(loss).all() & (xp.median(last) <= limit) & (last.mean() <= rare * limit)


def _divergence(history: History, done: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged within {done} steps: the loss reached {history.loss[-1]:.4g}. "
        "Lower the learning rate."
    )
