"""One round of training: choose the events, then move the codebook towards the best for them."""

from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .._core import AbstractLearner, AnyArray, Chunk, Farthest, Report, matmul
from ..soft.objectives import Moments
from .cascade import quantise

_WEIGHT_POWER, _WEIGHT_FLOOR = 0.4, 0.02
_INERTIA = 5.0  # in rows: how firmly a code holds its place against one batch
_RARE = 0.15  # the share of the mean usage below which a code is moved
_SPLIT = 0.3  # how far it then lies from a busy code, as a share of one row's miss
_TINY = 1e-20


class Fit(NamedTuple):
    """The codebook, a moving average of its codes' firings, and the last mean squared error."""

    codebook: Float[AnyArray, "codes d"]
    usage: Float[AnyArray, " codes"]
    error: Float[AnyArray, ""]


class _Statistics(NamedTuple):
    firings: Float[Array, " codes"]
    moments: Moments  # of the misses, with `pairs` for two different events of one row
    squared_misses: Float[Array, " d"]
    new_codes: Farthest


@final
class Round(AbstractLearner[Fit, _Statistics]):
    """A damped least-squares step on a batch of rows, which lie on their principal axes.

    Rows that are coded badly weigh less. Otherwise their noise blurs the codes that they share
    with well-coded rows, whose near neighbours can then no longer be told apart.

    Attributes:
        last: What the last round left.
        step: The share of the full step to take.
        batch_share: The batch's rows as a share of all the training rows.
        revives: Whether rare codes move.
    """

    last: Fit
    step: Float[AnyArray, ""]
    batch_share: Float[AnyArray, ""]
    revives: Bool[AnyArray, ""]
    n_events: int = eqx.field(static=True)
    beam: int = eqx.field(static=True)

    def init(self, codebook: Float[Array, "codes d"]) -> Fit:
        return Fit(codebook, self.last.usage, self.last.error)

    def summarise(self, state: Fit, chunk: Chunk) -> _Statistics:
        codebook, n = jnp.asarray(state.codebook), self.n_events
        events, miss = quantise(chunk.x, codebook, n, self.beam)
        errors = jnp.sum(miss**2, axis=1)
        weight = chunk.weight * (errors + _WEIGHT_FLOOR * state.error + _TINY) ** -_WEIGHT_POWER

        def by_code(values: Array) -> Array:
            return jax.ops.segment_sum(jnp.repeat(values, n, axis=0), events.ravel(), len(codebook))

        pairs = _pair_sums(events, weight, len(codebook))
        moments = Moments(by_code(weight), pairs, by_code(weight[:, None] * miss))
        busiest = jnp.take_along_axis(events, state.usage[events].argmax(axis=1)[:, None], 1)[:, 0]
        # Any rows will do, and in a shuffled batch the first lie where the rows are dense.
        new_codes = Farthest(codebook[busiest] + _SPLIT * n * miss, chunk.weight * (errors > 0))
        return _Statistics(
            by_code(chunk.weight), moments, matmul(chunk.weight, miss**2), new_codes.worst()
        )

    def update(self, state: Fit, statistics: _Statistics) -> tuple[Fit, Report]:
        firings, moments, squared_misses, new_codes = statistics
        noise = squared_misses * self.n_events / firings.sum()
        damped = moments._replace(usage=moments.usage * (1 + _INERTIA / jnp.maximum(firings, 1)))
        codebook = state.codebook + self.step * damped.solve(self.n_events)
        codebook = self._shrink(codebook, firings, noise)

        usage = jnp.where(state.usage.any(), 0.7 * state.usage + 0.3 * firings, firings)
        codebook, moved = new_codes.repair(codebook, (usage < _RARE * usage.mean()) & self.revives)
        fit = Fit(codebook, jnp.where(moved, usage.mean(), usage), noise.sum())
        return fit, Report(jnp.array(False), noise.sum()[None])

    def _shrink(
        self, codebook: AnyArray, firings: Float[Array, " codes"], noise: Float[Array, " d"]
    ) -> Array:
        """A ridge from a Gaussian prior with the codes' own variance along each axis.

        It takes most from rare codes, and along axes where the codes explain little.
        """
        signal = matmul(firings, (codebook / self.n_events) ** 2) / firings.sum()
        ridge = self.batch_share * noise / (signal + _TINY)
        return jnp.divide(codebook, 1 + self.step * ridge / (firings[:, None] + _INERTIA))


def _pair_sums(
    events: Int[Array, "rows n"], weight: Float[Array, " rows"], n_codes: int
) -> Float[Array, "codes codes"]:
    n = events.shape[1]
    terms = weight[:, None, None] * (1 - jnp.eye(n, dtype=weight.dtype)) / max(n - 1, 1)
    return (
        jnp.zeros((n_codes, n_codes), weight.dtype)
        .at[events[:, :, None], events[:, None]]
        .add(terms)
    )
