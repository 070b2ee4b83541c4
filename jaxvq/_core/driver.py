"""The one loop behind every batch learner.

A learner says what to count in a chunk and what to do with the totals. Where chunks come from, and
where they are summarised, is known only to `Source` and `sweep`.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .precision import cast_floats, to_host
from .source import Chunk, Source

State = TypeVar("State")
Statistics = TypeVar("Statistics")

_FARTHEST_ROWS = 32


class Report(NamedTuple):
    """What one update tells the driver: whether to stop, and any figures worth keeping."""

    converged: Bool[Array, ""]
    figures: Any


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


@final
class Farthest(eqx.Module):
    """The worst-served rows, worst first: the places to put codes that never fire."""

    rows: Float[Array, "few d"]
    error: Float[Array, " few"]

    @classmethod
    def of(cls, chunk: Chunk, error: Float[Array, " rows"]) -> Self:
        return cls(chunk.x, jnp.where(chunk.weight > 0, error, 0))._worst()

    def merge(self, other: Self) -> Self:
        return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), self, other)._worst()

    def repair(
        self, codebook: Float[Array, "codes d"], dead: Bool[Array, " codes"]
    ) -> tuple[Float[Array, "codes d"], Bool[Array, " codes"]]:
        """Move dead codes onto these rows, as far as they go. Also says which codes moved."""
        turn = jnp.cumsum(dead) - 1
        moved = dead & (turn < len(self.error)) & (self.error[turn] > 0)
        rows = self.rows[turn]
        return jnp.where(moved[:, None] & ~jnp.isnan(rows), rows, codebook), moved

    def _worst(self) -> Self:
        count = min(_FARTHEST_ROWS, len(self.error))
        _, index = jax.lax.top_k(self.error.astype(jnp.float32), count)
        return type(self)(self.rows[index], self.error[index])


class Outcome(NamedTuple):
    """The last state and each iteration's figures, in NumPy arrays."""

    state: Any
    figures: list[Any]
    converged: bool


def merge(left: Statistics, right: Statistics) -> Statistics:
    """The statistics of two sets of rows together."""

    def is_farthest(node: Any) -> bool:
        return isinstance(node, Farthest)

    return jax.tree.map(
        lambda a, b: a.merge(b) if is_farthest(a) else a + b, left, right, is_leaf=is_farthest
    )


def sweep(summarise: Callable[[Chunk], Any], source: Source) -> Any:
    """One pass of a jitted function over the rows. Chunks add up in float64."""
    with jax.enable_x64(True):
        return to_host(_sweep(summarise, source))


def drive(
    learner: AbstractLearner,
    codebook: Float[Array, "codes d"] | Any,
    source: Source,
    max_iter: int,
    on_iteration: Callable[[int, Any], None] | None = None,
    adapt: Callable[[int, Any], AbstractLearner] | None = None,
) -> Outcome:
    """Alternate passes and updates from `codebook`, until the learner converges or `max_iter`.

    `adapt(iterations_done, state)` runs on the host, and gives the learner for the next pass.
    """
    figures, converged = [], False
    with jax.enable_x64(True):
        state = learner.init(jnp.asarray(codebook, source.dtype))
        while len(figures) < max_iter and not converged:
            learner = learner if adapt is None else adapt(len(figures), state)
            statistics = _sweep(functools.partial(_summarise, learner, state), source)
            state, report = _update(learner, state, statistics)
            figures.append(to_host(report.figures))
            converged = bool(report.converged)
            if on_iteration is not None:
                on_iteration(len(figures), figures[-1])
        return Outcome(to_host(state), figures, converged)


def _sweep(summarise: Callable[[Chunk], Any], source: Source) -> Any:
    total = None
    for chunk in source.chunks():
        part = summarise(chunk)
        # Waiting for the chunk before last keeps a streamed file from piling up in the queue.
        total = part if total is None else _merge(jax.block_until_ready(total), part)
    return total


@eqx.filter_jit
def _summarise(learner: AbstractLearner, state: Any, chunk: Chunk) -> Any:
    return cast_floats(learner.summarise(state, chunk), jnp.float64)


@eqx.filter_jit
def _update(learner: AbstractLearner, state: Any, statistics: Any) -> tuple[Any, Report]:
    new, report = learner.update(state, statistics)
    return jax.tree.map(lambda new, old: new.astype(old.dtype), new, state), report


@jax.jit
def _merge(total: Statistics, part: Statistics) -> Statistics:
    return merge(cast_floats(total, jnp.float64), part)
