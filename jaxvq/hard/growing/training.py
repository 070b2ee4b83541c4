"""The one loop that drives every growing algorithm."""

from collections.abc import Callable
from typing import Generic, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ..._core.data import Dataset, check_count
from ..._core.ops import CHUNK_ELEMENTS, AnyArray, compiled, control
from ..rule import setting
from ..schedules import Schedule, sample
from ..stream import Run, follow, standard_units, where_quickest
from .growth import AbstractGrowth, Network, PaddedNetwork, State, count

MOST_CODES = 4096  # the edges take a table of codes x codes
RUN_LENGTH = 8192


def grow(
    growth: AbstractGrowth,
    x: Float[ArrayLike, "rows d"] | Dataset,
    max_codes: int,
    *,
    steps: int,
    key: PRNGKeyArray,
    start: Float[ArrayLike, "first d"] | None = None,
    cooling: Schedule | float = 1.0,
    steps_per_code: int | None = None,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int], None] | None = None,
) -> Network | PaddedNetwork:
    """Take `steps` steps of one datum each, adding codes as long as there is room.

    Every array has room for `max_codes` from the first step, so one compiled loop serves all sizes.
    Under `jit` or `vmap` the result keeps that room too, and is a `PaddedNetwork`.

    Args:
        growth: The algorithm, such as `GasGrowth()`.
        x: The rows, visited in shuffled passes.
        max_codes: The capacity: from the algorithm's `first_size` to 4,096.
        steps: The number of steps.
        key: Seeds the start and the order of the rows.
        start: The first codes, in place of the algorithm's choice.
        cooling: A factor between 0 and 1 on the algorithm's rates: a number or an optax schedule.
        steps_per_code: Replaces the algorithm's interval by this many steps for each code that the
            last insertion added. Any shape is then full after `steps_per_code * max_codes` steps.
        sample_weight: Rows are drawn in proportion to these.
        progress: Called after each run of steps with the steps done.
    """
    capacity, steps = check_capacity(growth, max_codes), int(count(steps, "steps"))
    pace = None if steps_per_code is None else count(steps_per_code, "steps_per_code")
    other_inputs = growth, key, start, sample(cooling, np.arange(1), "cooling")
    dataset = where_quickest(Dataset.of(x, sample_weight, other_inputs=other_inputs), capacity)
    start = growth.start(dataset, key) if start is None else start
    if np.shape(start) != (expected := (growth.first_size, dataset.n_features)):
        raise ValueError(f"Expected start of shape {expected}, got {np.shape(start)}.")
    start, units = dataset.checked_codes(start, "start"), standard_units(dataset)

    # An insertion builds several tables from the rows of a run.
    length = min(RUN_LENGTH, max(256, CHUNK_ELEMENTS // dataset.n_features))

    def advance(growth: AbstractGrowth, growing: _Growing, run: Run) -> _Growing:
        factors = setting(sample(cooling, run.step, "cooling"), "cooling", most=1)
        return _run(growth, growing, run, factors.astype(units.dtype), pace)

    growing, *_ = follow(
        advance,
        growth,
        lambda placed: _begin(placed, growth.init(units.enter(start), capacity), pace),
        dataset,
        units,
        steps=steps,
        key=key,
        settings=(cooling, pace),
        schedules=[cooling],
        progress=progress,
        length=length,
    )
    if not dataset.is_traced:
        network = growth.network(growing.state)
        return network._replace(prototypes=np.asarray(units.leave(network.prototypes)))
    padded = growth.padded(growing.state)
    in_use = jnp.arange(capacity)[:, None] < padded.count
    prototypes = jnp.where(in_use, units.leave(padded.prototypes), 0)
    return dataset.flag_bad_input(eqx.tree_at(lambda n: n.prototypes, padded, prototypes), start)


def check_capacity(growth: AbstractGrowth, max_codes: int) -> int:
    """`max_codes` as an int, if the algorithm can start within it and its tables stay small."""
    if check_count(max_codes, "max_codes", growth.first_size) > MOST_CODES:
        raise ValueError(
            f"max_codes must be at most {MOST_CODES}, got {max_codes}. For more codes, use "
            "k-means or a map of fixed size."
        )
    return int(max_codes)


class _Growing(NamedTuple, Generic[State]):
    state: State
    wait: Int[Array, ""]  # the steps left before the next insertion


def _waiting(
    growth: AbstractGrowth[State], state: State, added: ArrayLike, pace: ArrayLike | None
) -> _Growing[State]:
    wait = growth.wait(state) if pace is None else pace * jnp.maximum(added, 1)
    return _Growing(state, jnp.asarray(wait, np.int32))


@compiled
def _begin(growth: AbstractGrowth[State], state: State, pace: ArrayLike | None) -> _Growing[State]:
    return _waiting(growth, state, growth.size(state), pace)


@compiled
def _run(
    growth: AbstractGrowth[State],
    growing: _Growing[State],
    run: Run,
    cooling: Float[AnyArray, " steps"],
    pace: ArrayLike | None,
) -> _Growing[State]:
    """Stretches of steps with an insertion between them, so that no step tests for growth."""
    rows, length = run.batches.rows(), run.live.sum(dtype=np.int32)

    def adapt(t: Array, state: State) -> State:
        return growth.adapt(state, rows[t], jnp.asarray(cooling)[t])

    def stretch(carry: tuple[Array, _Growing]) -> tuple[Array, _Growing]:
        done, (state, wait) = carry
        steps = jnp.clip(wait, 1, length - done)
        state = control.fori_loop(done, done + steps, adapt, state)
        due, size = wait <= steps, growth.size(state)
        # A loop of no trip or one updates in place, where `cond` would copy the edges.
        trips = (due & growth.has_room(state)).astype(np.int32)
        state = control.fori_loop(0, trips, lambda _, state: growth.insert(state, rows), state)
        renewed = _waiting(growth, state, growth.size(state) - size, pace).wait
        return done + steps, _Growing(state, jnp.where(due, renewed, wait - steps))

    return control.while_loop(lambda carry: carry[0] < length, stretch, (0 * length, growing))[1]
