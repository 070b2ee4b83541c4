"""The loop of gradient training: it draws batches, revives codes and watches for divergence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
import optax
from jaxtyping import Float, PRNGKeyArray

from .._core.data import Dataset, batcher, choose_rows, pooled
from .._core.fit import Report, repeat
from .._core.ops import (
    CHUNK_ELEMENTS,
    AnyArray,
    Chunk,
    Draws,
    array_module,
    control,
    has_float64,
    is_traced,
    to_host,
    to_jax,
    voided,
)
from .evaluation import History, dead_codes
from .revival import revive
from .stage import AbstractModel
from .steps import Course, Model, initial_state, probe, run_steps

Watcher = Callable[[int, Any], None]
Sampler = Callable[[Draws, int, int], tuple[Any, Any]]
"""From a seed, some steps and the rows of each, to those rows' numbers and any weights."""

_REVIVAL_ROWS = 2048
_MOST_DENSE = 2**26  # the elements of sparse rows that one batch may make dense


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
        has_settled: Says from the losses of each run so far whether to stop. Not for a trace.
    """

    optimizer: optax.GradientTransformation
    steps: int
    key: PRNGKeyArray
    reseed: bool = False
    n_events: Float[AnyArray, " steps"] | None = None
    rate: Float[AnyArray, " steps"] | None = None
    has_settled: Callable[[list], bool] | None = None


class Descent:
    """A dataset made ready for training models that share their units, as often as wanted.

    Args:
        dataset: The rows.
        model: One of the models.
        batch_size: The rows of each step, at most all of them.
        run_length: The most steps in one compiled run. Fewer are taken if they are large.
        steps: A number of steps that the runs should divide, so that no shorter one is compiled.
        sampler: Draws the batches. By default rows are drawn in proportion to their weights.
    """

    def __init__(
        self,
        dataset: Dataset,
        model: AbstractModel,
        batch_size: int,
        run_length: int,
        steps: int,
        sampler: Sampler | None = None,
    ):
        self.dataset, self.rows, self._sampler = dataset, min(len(dataset), batch_size), sampler
        is_whole = self.rows == len(dataset)
        self._whole = _whole(dataset, model) if is_whole else None
        self._batches = None if is_whole else batcher(dataset, model.units)
        per_row = 8 if dataset.placement.is_resident else dataset.n_features
        longest = min(run_length, max(1, CHUNK_ELEMENTS // (self.rows * per_row)), -(-steps // 4))
        lengths = range(-(-longest // 4), longest + 1)
        self.run_length = max(lengths, key=lambda length: (steps % length == 0, length))

    def follow(
        self, plan: Plan, model: Model, state: Any = None, progress: Watcher | None = None
    ) -> tuple[Model, History, Any]:
        """Train from a model and any earlier state of the optimiser; give both, and the history."""
        dataset, has_settled = self.dataset, plan.has_settled
        state = initial_state(plan.optimizer, model) if state is None else state

        def watch(done: int, table: np.ndarray) -> None:
            latest = History.of(model, table)
            if not np.isfinite(table).all():
                raise _divergence(latest, done)
            if progress is not None:
                progress(done, latest)

        def identity() -> Any:
            settings = plan.n_events, plan.rate, plan.reseed, probe(plan.optimizer, model)
            return model, plan.key, self.rows, *settings

        with dataset.computing(has_float64()):
            (trained, state, _), figures, _ = repeat(
                self._run_of(plan),
                (model, state, _counter(0)),
                dataset,
                plan.steps,
                identity=identity,
                run_length=self.run_length,
                watch=watch,
                until=has_settled and (lambda runs: has_settled([_loss(run) for run in runs])),
            )
            weights = to_jax(eqx.filter(trained, eqx.is_inexact_array))
        is_stable = _is_stable(_loss(figures), self.run_length)
        if dataset.is_traced:
            weights, figures = dataset.vouched((voided(weights, unless=is_stable), figures))
        elif not is_stable:
            raise _divergence(History.of(model, figures), len(figures))
        return eqx.combine(weights, model), History.of(model, figures), state

    def _run_of(self, plan: Plan) -> Callable:
        draws, steps = Draws.of(plan.key), plan.steps
        revives = plan.reseed and (plan.rate is None or array_module(plan.rate).all(plan.rate == 0))

        def run(carry: tuple, done: Any, count: int) -> tuple[tuple, Report]:
            (model, state, next_revival), own = carry, draws.fork(done)
            rows, weight = self._draw(own, count)
            settings = (_part(values, done, count) for values in (plan.n_events, plan.rate))
            course = Course(weight, *settings, draws=own.fork(2))
            model, state, table, starved = run_steps(
                model, state, plan.optimizer, rows, count, self.rows, course
            )
            done = done + count
            if is_traced(revives) or revives:
                is_due = revives & (to_host(next_revival) <= done) & (done <= 0.75 * steps)
                model, next_revival = control.cond(
                    is_due & starved if is_traced(is_due) else is_due and starved,
                    lambda: (self._revive(model, draws.fork(done)), _counter(done + steps // 8)),
                    lambda: (model, next_revival),
                )
            return (model, state, next_revival), Report(table)

        return run

    def _draw(self, draws: Draws, steps: int) -> tuple[Any, Any]:
        if self._batches is None:
            return self._whole, None
        if self._sampler is None:
            return self._batches(choose_rows(self.dataset, draws, steps, self.rows)), None
        index, weight = self._sampler(draws, steps, self.rows)
        return self._batches(index), weight

    def _revive(self, model: Model, draws: Draws) -> Model:
        dataset = self.dataset
        n_rows = min(_REVIVAL_ROWS, CHUNK_ELEMENTS // dataset.n_features)
        sample = to_host(dataset.take(choose_rows(dataset, draws.fork(1), n_rows)))
        return revive(model, dead_codes(model, dataset), model.units.enter(sample))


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


def _loss(figures: Float[AnyArray, "steps _"]) -> Float[AnyArray, " steps"]:
    return figures[:, 0] + figures[:, 1]


def _is_stable(loss: Float[AnyArray, " steps"], last_steps: int) -> Any:
    """Whether the loss is finite, and ends below ten times its start or that of one code alone."""
    xp = array_module(loss)
    return xp.isfinite(loss).all() & (xp.median(loss[-last_steps:]) <= 10 * xp.maximum(loss[0], 2))


def _divergence(history: History, done: int) -> DivergenceError:
    return DivergenceError(
        f"Training diverged within {done} steps: the loss reached {history.loss[-1]:.4g}. "
        "Lower the learning rate."
    )
