"""Rows one at a time, for the trainers that take a step per datum."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray

from .._core import ops
from .._core.data import (
    Batches,
    Dataset,
    Units,
    batcher,
    blocks,
    cells_are_fine,
    check_count,
    choose_rows,
    fingerprint,
)
from .._core.fit import Outcome, Report, check_no_progress, nearest_codes, repeat
from .._core.ops import AnyArray, Count, Draws
from .schedules import Schedule, sample

Learner = TypeVar("Learner")
State = TypeVar("State")

RUN_LENGTH = 4000
_PROBE_ROWS, _PROBE_CODES = 512, 32
_MOST_FOR_CPU = 2**17
_ORDER = 7  # keeps the order of the rows apart from a start made with the same key


class Run(NamedTuple):
    """One `lax.scan`: step `step[t]` sees row t of `batches`, or is padding if not `live`."""

    batches: Batches
    step: Int[AnyArray, " steps"]
    live: Bool[AnyArray, " steps"]


def visits(dataset: Dataset, key: PRNGKeyArray, first: Any, length: int) -> Int[AnyArray, " steps"]:
    """The rows that steps see from `first` on: in shuffled passes, or drawn by their weights."""
    draws = Draws.of(key).fork(_ORDER)
    if dataset.weight is not None:
        return choose_rows(dataset, draws.fork(first), length)
    return draws.shuffled(len(dataset), first, length)


def follow(
    advance: Callable[[Learner, State, Run], State],
    learner: Learner,
    first_state: Callable[[Learner], State],
    dataset: Dataset,
    units: Units,
    *,
    steps: int,
    key: PRNGKeyArray,
    settings: tuple,
    schedules: Sequence[Schedule | float],
    progress: Callable[[int], None] | None,
    length: int | None = None,
    record: Callable[[State], AnyArray | None] = lambda _: None,
) -> Outcome:
    """The last state, and what `record` takes from that of each run. Both are in these units.

    `settings` and the values of the `schedules` tell this fit's checkpoint from another's.
    """
    check_no_progress(progress, dataset)
    steps, length = check_count(steps, "steps"), length or run_length(dataset)
    dataset = dataset.for_precision(units.dtype)

    def run(state: State, done: Count, _: int) -> tuple[State, Report]:
        step = done * length + np.arange(length)
        rows = batches(visits(dataset, key, done * length, length))
        state = advance(placed, state, Run(rows, step.clip(max=steps - 1), step < steps))
        kept = record(state)
        return state, Report(np.empty((1, 0)) if kept is None else kept.reshape(1, -1))

    def identity() -> tuple:
        stretches = (np.arange(where.start, where.stop) for where in blocks(steps, RUN_LENGTH))
        values = [
            fingerprint([sample(s, at, "A schedule") for s in schedules if callable(s)])
            for at in stretches
        ]
        return (placed, *settings), steps, key, values

    watch = progress and (lambda done, _: progress(min(done * length, steps)))
    with dataset.computing(units.is_wide):
        batches = batcher(dataset, units)
        placed = dataset.placement.replicate(ops.cast_floats(ops.to_host(learner), units.dtype))
        options = {"name": "online", "identity": identity, "watch": watch}
        return ops.to_host(
            repeat(run, first_state(placed), dataset, -(-steps // length), **options)
        )


def run_length(dataset: Dataset) -> int:
    return min(RUN_LENGTH, ops.CHUNK_ELEMENTS // dataset.n_features)


def where_quickest(dataset: Dataset, n_codes: int) -> Dataset:
    """With few codes, a CPU has finished a step before an accelerator could have started it."""
    return dataset.on_cpu() if n_codes * dataset.n_features <= _MOST_FOR_CPU else dataset


def standard_units(dataset: Dataset) -> Units:
    """The rows' own frame: in float32, unless their detail is too fine for its small steps.

    A trace has the precision that JAX is set to.
    """
    if dataset.is_traced:
        return dataset.units(jax.numpy.result_type(float))
    size = min(_PROBE_ROWS, max(2 * _PROBE_CODES, 2**20 // dataset.n_features))
    index = choose_rows(dataset, Draws(*np.zeros((2, 1), np.uint32)), size)
    probe = dataset.frame.enter(ops.to_host(dataset.take(index)), np.float64)
    squared = nearest_codes(Dataset.trusted(np.asarray(probe)).on_cpu(), probe[:_PROBE_CODES])[1]
    return dataset.units(np.float64 if squared.any() and cells_are_fine(squared) else np.float32)
