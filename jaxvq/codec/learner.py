"""One round of training: choose the events, then move the codebook towards the best for them."""

from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._core.data import Batches
from .._core.fit import Cuts, Moves, Report, sum_batch
from .._core.ops import AnyArray, Chunk, Firing, Halves, cast_floats, compiled, halves_of, matmul
from ..soft.objectives import Moments
from .stage import quantise

_WEIGHT_SPREAD = 0.85  # the standard deviation of the rows' log weights: about a factor of two
_STEEPEST = 3.0  # the highest power of the error that may be used to reach it
_ERROR_FLOOR = 0.02  # as a share of the mean error; rows below it weigh alike
_INERTIA = 5.0  # in rows: how firmly a code holds its place against one batch
_RARE = 0.15  # the share of the mean usage below which a code is moved
_TINY = 1e-20


class StageState(NamedTuple):
    """What one round hands to the next.

    Attributes:
        usage: A moving average of each code's firings.
        error: The last batch's mean squared error.
        power: A row's weight is its relative error, raised to minus this power.
    """

    codebook: Float[AnyArray, "codes d"]
    usage: Float[AnyArray, " codes"]
    error: Float[AnyArray, ""]
    power: Float[AnyArray, ""]


class _Statistics(NamedTuple):
    firings: Float[Array, " codes"]
    moments: Moments  # of the misses, with `pairs` for two different events of one row
    squared_misses: Float[Array, " d"]
    log_errors: Float[Array, " 2"]  # their sum, and that of their squares
    halves: Halves  # of the misses, by each row's busiest event


@final
class Round(eqx.Module):
    """A damped least-squares step on a batch of rows, which lie on their principal axes.

    Rows that are coded badly weigh less. Otherwise they add noise to the codes that they share
    with well-coded rows, whose near neighbours can then no longer be told apart.

    Attributes:
        step: The share of the full step to take.
        batch_share: The batch's rows as a share of all the training rows.
        revives: Whether rare codes move.
    """

    step: Float[AnyArray, ""]
    batch_share: Float[AnyArray, ""]
    revives: Bool[AnyArray, ""]
    n_events: int = eqx.field(static=True)
    beam: int = eqx.field(static=True)

    def summarise(self, state: StageState, chunk: Chunk) -> _Statistics:
        codebook, n = jnp.asarray(state.codebook), self.n_events
        if chunk.weight is None:
            chunk = chunk._replace(weight=jnp.ones_like(chunk.x[:, 0]))
        events, miss = quantise(chunk.x, codebook, n, self.beam)
        errors = jnp.sum(miss**2, axis=1)
        logs = jnp.log(errors / (state.error + _TINY) + _ERROR_FLOOR)
        weight = chunk.weight * jnp.exp(-state.power * logs)

        counts = Firing.counting(events, len(codebook), weight.dtype)
        usage = counts.usage(weight)
        pairs = (counts.pairs(weight) - jnp.diag(usage)) / max(n - 1, 1)
        moments = Moments(usage, pairs, counts.sum_by_code(weight[:, None] * miss))
        busiest = jnp.take_along_axis(events, state.usage[events].argmax(axis=1)[:, None], 1)[:, 0]
        misses, origin = Chunk(n * miss, chunk.weight), jnp.zeros_like(codebook)
        return _Statistics(
            counts.usage(chunk.weight),
            moments,
            matmul(chunk.weight, miss**2),
            matmul(jnp.stack([logs, logs**2]), chunk.weight),
            halves_of(misses, busiest, origin, Cuts.blank(origin).axes),
        )

    def update(self, state: StageState, statistics: _Statistics) -> tuple[StageState, Report]:
        firings, moments, squared_misses, log_errors, halves = statistics
        rows = firings.sum() / self.n_events
        noise, (mean, mean_square) = squared_misses / rows, log_errors / rows
        spread = jnp.sqrt(jnp.maximum(mean_square - mean**2, _TINY))
        damped = moments._replace(usage=moments.usage * (1 + _INERTIA / jnp.maximum(firings, 1)))
        codebook = state.codebook + self.step * damped.solve(self.n_events)
        codebook = self._shrink(codebook, firings, noise)

        usage = jnp.where(state.usage.any(), 0.7 * state.usage + 0.3 * firings, firings)
        is_rare = (usage < _RARE * usage.mean()) & self.revives
        moves = Moves.that_pay(halves.error, jnp.zeros_like(usage), is_rare)
        cuts = Cuts(halves.mass, (halves.offset[1] - halves.offset[0]) / 2)
        codebook = cuts.split(codebook, moves, _INERTIA)[0]
        usage = usage[moves.source] / (1 + moves.is_new)
        power = jnp.minimum(_WEIGHT_SPREAD / spread, _STEEPEST)
        state = StageState(codebook, usage, noise.sum(), power)
        return state, Report(noise.sum()[None, None])

    def _shrink(
        self, codebook: AnyArray, firings: Float[Array, " codes"], noise: Float[Array, " d"]
    ) -> Array:
        """A ridge from a Gaussian prior with the codes' own variance along each axis.

        It takes most from rare codes, and along axes where the codes explain little.
        """
        signal = matmul(firings, (codebook / self.n_events) ** 2) / firings.sum()
        ridge = self.batch_share * noise / (signal + _TINY)
        return jnp.divide(codebook, 1 + self.step * ridge / (firings[:, None] + _INERTIA))


@compiled
def run_round(round_: Round, state: StageState, batch: Batches) -> tuple[StageState, Report]:
    """One round, on a batch that the devices share."""
    given = round_, state
    statistics = sum_batch(
        lambda g, chunk: g[0].summarise(g[1], chunk), given, batch.pool, jnp.asarray(batch.order)
    )
    after, report = round_.update(state, cast_floats(statistics, float))
    return cast_floats(after, state.codebook.dtype), report
