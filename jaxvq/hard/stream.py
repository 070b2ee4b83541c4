"""Rows one at a time, for the trainers that take a step per datum."""

import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._core import Loop, Source, check_count, host_generator, nearest

State = TypeVar("State")

RUN_LENGTH = 4000
_PROBE_ROWS = 512
_FLOAT32_CELL = 3e-3  # small steps in cells below this share of the data's spread would round away


class Run(NamedTuple):
    """One `lax.scan`: step `step[t]` sees `pool[order[t]]`, or is padding if not `live`."""

    pool: Float[Array, "rows d"]
    order: Int[np.ndarray, " steps"]
    step: Int[np.ndarray, " steps"]
    live: Bool[np.ndarray, " steps"]


def runs(source: Source, steps: int, key: PRNGKeyArray, length: int = RUN_LENGTH) -> Iterator[Run]:
    """Runs of one shape: shuffled passes over the rows, or draws by weight if they have weights."""
    rng, waiting = host_generator(key), np.empty(0, np.intp)
    for start in range(0, check_count(steps, "steps"), length):
        if source.weight is not None:
            waiting = source.choose(rng, length)
        elif len(waiting) < length:
            passes = np.tile(np.arange(len(source)), (-(-length // len(source)), 1))
            waiting = np.append(waiting, rng.permuted(passes, axis=1))
        index, waiting = waiting[:length], waiting[length:]
        step = np.arange(start, start + length)
        yield Run(*source.batches(index), np.minimum(step, steps - 1), step < steps)


def follow(
    advance: Callable[[State, Run], State],
    state: State,
    source: Source,
    steps: int,
    key: PRNGKeyArray,
    settings: Any,
    progress: Callable[[int], None] | None,
    length: int = RUN_LENGTH,
) -> State:
    """The state after every run. `settings` tells this fit's checkpoint from another's."""

    def identity() -> Any:
        course = np.linspace(0, steps - 1, 9).astype(int)
        values = jax.tree.map(lambda s: s(course) if inspect.isfunction(s) else s, settings)
        return state, values, source.signature(), steps, jax.random.key_data(key)

    loop = Loop(state, identity)
    for run in itertools.islice(runs(source, steps, key, length), len(loop.history), None):
        following = advance(loop.state, run)
        jax.block_until_ready(loop.state)  # the device stays one run ahead, and no more
        loop.keep(following)
        if progress is not None:
            progress(int(run.step[-1]) + 1)
    return loop.state


def centred(source: Source) -> Source:
    """The rows in standard units: in float32, unless their detail is too fine for its steps.

    Work on the result inside `jax.enable_x64(result.dtype == np.float64)`.
    """
    frame = source.frame or source.standard_frame()
    probe = np.unique(source.filled(source.choose(np.random.default_rng(0), _PROBE_ROWS)), axis=0)
    few = np.resize(probe[:: len(probe) // 32 + 2], (32, source.n_features)).astype(np.float64)
    squared = nearest(probe, few)[1]
    cell = np.sqrt(np.median(squared[squared > 0])) if squared.any() else np.inf
    fine = cell < _FLOAT32_CELL * frame.scale.value
    return source.framed(frame, np.float64 if fine else np.float32)
