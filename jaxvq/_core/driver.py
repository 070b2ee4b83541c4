"""The one loop behind every batch learner.

A learner says what to count in a chunk and what to do with the totals. Where chunks come from, and
where they are summarised, is known only to `Source` and `sweep`.
"""

import abc
import collections
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from .chunks import Chunk
from .devices import check_hosts_agree
from .dispatch import queued
from .journal import Loop
from .precision import placed, to_host
from .search import check_codes
from .source import Source
from .sweeps import sweep_on_device

State = TypeVar("State")
Statistics = TypeVar("Statistics")


class Report(NamedTuple):
    """What one update tells the driver: whether to stop, and any figures worth keeping."""

    converged: Bool[Array, ""]
    figures: Float[Array, " figures"]


class AbstractLearner(eqx.Module, Generic[State, Statistics]):
    """A batch algorithm. Statistics are a pytree of sums over rows and of `Farthest` nodes."""

    @abc.abstractmethod
    def init(self, codebook: Float[Array, "codes d"]) -> State:
        """The state before the first pass."""

    @abc.abstractmethod
    def summarise(self, state: State, chunk: Chunk) -> Statistics:
        """One chunk's statistics, in the chunk's precision."""

    @abc.abstractmethod
    def update(self, state: State, statistics: Statistics) -> tuple[State, Report]:
        """The next state, from the merged float64 statistics of all the rows."""


class Outcome(NamedTuple):
    """The last state and each iteration's figures, in NumPy arrays."""

    state: Any
    figures: Float[np.ndarray, "iterations figures"]
    converged: bool


def drive(
    learner: AbstractLearner,
    codebook: Float[Array, "codes d"] | Any,
    source: Source,
    max_iter: int,
    on_iteration: Callable[[int, np.ndarray], None] | None = None,
    adapt: Callable[[int, Any], AbstractLearner] | None = None,
) -> Outcome:
    """Alternate passes and updates from `codebook`, until the learner converges or `max_iter`.

    `adapt(iterations_done, state)` runs on the host, and gives the learner for the next pass.
    """
    check_codes(len(codebook))
    check_hosts_agree(learner, codebook, source.signature(), max_iter)
    with jax.enable_x64(True):
        codebook = jax.device_put(np.array(codebook, source.dtype))
        first = learner.init(codebook)

        def identity() -> Any:
            last = adapt and adapt(max_iter - 1, first)
            return learner, last, codebook, source.signature(), max_iter

        loop = Loop((first, np.False_), identity)
        check_hosts_agree(loop.state)
        source.start_remembering(codebook)
        learner, state, started = placed(learner), loop.state[0], len(loop.history)
        pending = collections.deque()
        while len(loop.history) < max_iter and not loop.state[1]:
            # The device is given its next pass before the host waits to hear about the last.
            while len(pending) < 2 and started < max_iter:
                learner = learner if adapt is None else placed(adapt(started, state))
                statistics = sweep_on_device(_summarise, (learner, state), source)
                state, report = _update(learner, state, statistics)
                pending.append((state, report))
                started += 1
            reached, report = pending.popleft()
            loop.keep((reached, np.asarray(report.converged)), np.asarray(report.figures))
            if on_iteration is not None:
                on_iteration(len(loop.history), loop.history[-1])
        return Outcome(to_host(loop.state[0]), np.stack(loop.history), bool(loop.state[1]))


def _summarise(given: tuple[AbstractLearner, Any], chunk: Chunk) -> Any:
    learner, state = given
    return learner.summarise(state, chunk)


@queued
def _update(learner: AbstractLearner, state: Any, statistics: Any) -> tuple[Any, Report]:
    new, report = learner.update(state, statistics)
    return jax.tree.map(lambda new, old: new.astype(old.dtype), new, state), report
