"""How a layer moves its codebook: codes that fire learn, and those that stop are revived."""

import abc
from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .. import soft
from .._core.data import check_count, check_non_negative
from .._core.fit import Cuts, Moves, RunningMoments
from .._core.ops import AnyArray, Chunk, Halves, control, halves_of
from .batch import Batch
from .memory import Memory

_FASTEST_RATE = 0.2
_EARLY_STEPS = 50  # after these, the rate may fall
_SLOWEST = 0.1  # the share of the usual rate that it may fall to
_LEAST_TURNS = 10  # an average over fewer events than this is mostly noise
_LEAST_ROWS = 1000  # the running mean and spread cover this many, as their noise moves every code

_LEAST_PATIENCE = 4  # in turns
_INERTIA = 4  # in events; it keeps a half with few events near the code of the cell that was split
_DOUBT = 1e-5  # the share of an even load that a code just found dead may still be expected to win
_FAR_OUT = 10  # a squared distance from the batch's mean, in units of the batch's variance


class AbstractUpdate(eqx.Module):
    """A way to move the code vectors after each training batch."""

    @abc.abstractmethod
    def __call__(
        self,
        memory: Memory,
        batch: Batch,
        events: Int[Array, "rows n"],
        hits: Float[Array, " codes"],
    ) -> Memory:
        """The memory after a batch that fired these events, `hits` of them on each code."""


@final
class MovingAverage(AbstractUpdate):
    r"""A code's vector is the running mean of the inputs that fire it. No optimiser is involved.

    With $h_y$ events in the batch, $N_y \leftarrow \gamma N_y + (1 - \gamma) h_y$, and $c_y$ moves
    by $(1 - \gamma) h_y / N_y$ of the way to their mean. Among n events, a code stands for
    $n x$ minus the other events, and moves at most 1/n of the way, since those move too.

    Attributes:
        decay: $\gamma$, per batch. The default is 0.8, or more if a batch has under two events for
            each code, so that a code always remembers about ten. After the first 50 batches, it
            remembers up to ten times as long while the vectors do not drift.
    """

    decay: float | None = eqx.field(static=True, default=None)

    def __check_init__(self) -> None:
        if self.decay is not None and check_non_negative(self.decay, "decay") > 1:
            raise ValueError(f"decay must lie between 0 and 1, got {self.decay!r}.")

    def __call__(
        self,
        memory: Memory,
        batch: Batch,
        events: Int[Array, "rows n"],
        hits: Float[Array, " codes"],
    ) -> Memory:
        moments = RunningMoments(memory.codebook, memory.counts)
        # Sums of differences, unlike sums of vectors, lose nothing far from the origin.
        miss = batch.x - soft.mean_code(events, memory.codebook)
        pull = batch.sum_by_code(miss, events, len(hits))
        if self.decay is None:
            squares = batch.sum_by_code(jnp.sum(miss**2, axis=1), events, len(hits))
            rate = _default_rate(hits, pull, squares, memory.steps)
        else:
            rate = jnp.where(hits.any(), 1 - self.decay, 0)
        if (n_events := events.shape[1]) > 1:
            most = moments.mass_after(hits, rate) / jnp.where(rate * hits > 0, rate * hits, 1)
            pull *= jnp.minimum(n_events, most)[:, None]
        codebook, counts = moments.after(hits, pull, rate)
        return memory._replace(codebook=codebook, counts=counts)


def _default_rate(
    hits: Float[Array, " codes"],
    pull: Float[Array, "codes d"],
    squares: Float[Array, " codes"],
    steps: Array,
) -> Float[Array, ""]:
    """A Kalman filter's gain: high while the codes lag, and low when only chance pulls at them.

    A lag shows as a correlation between the misses of vectors that fire the same code.
    """
    usual = jnp.minimum(_FASTEST_RATE, hits.mean() / _LEAST_TURNS)
    others = jnp.where(squares > 0, jnp.maximum(hits - 1, 0), 0)
    agreement = jnp.where(others > 0, jnp.sum(pull**2, axis=1) / squares - 1, 0)
    correlation = jnp.where(others.any(), agreement.sum() / others.sum(), 1)
    least = usual * jnp.clip(_EARLY_STEPS / (steps + 1), _SLOWEST, 1)
    return jnp.clip(correlation * hits.mean(), least, usual).astype(hits.dtype)


class AbstractTrainedUpdate(AbstractUpdate):
    """The optimiser trains the codebook, through the layer's parameter `shift`.

    Vectors are held relative to the running mean and spread of the input, as in Huh et al.,
    "Straightening Out the Straight-Through Estimator". So one learning rate suits any scale, and
    codes that seldom fire keep up with an encoder that drifts.
    """

    def __call__(
        self,
        memory: Memory,
        batch: Batch,
        events: Int[Array, "rows n"],
        hits: Float[Array, " codes"],
    ) -> Memory:
        rate = jnp.minimum(_FASTEST_RATE, batch.size() / _LEAST_ROWS).astype(hits.dtype)
        origin = memory.origin + rate * batch.mean(batch.x - memory.origin)
        latest = jnp.sqrt(batch.scatter(origin) / len(origin))
        spread = memory.spread + rate * (latest - memory.spread)
        growth = jnp.where(memory.spread > 0, spread / memory.spread - 1, 0)
        moves = origin - memory.origin + growth * (memory.codebook - memory.origin)
        return memory._replace(codebook=memory.codebook + moves, origin=origin, spread=spread)


@final
class GradientUpdate(AbstractTrainedUpdate):
    """Your optimiser trains the codebook on D1 + D2, which the layer adds to its loss.

    It trains the layer's parameter `shift`, whose unit is ten times the running spread of z, so
    one learning rate suits any scale.
    """


@final
class TaskUpdate(AbstractTrainedUpdate):
    """Your optimiser trains the codebook on your own loss, by `shift` as in `GradientUpdate`.

    The gradient of the values goes to the codes that fired, as well as straight through to z.
    D1 + D2, weighted by the layer's `commitment`, keeps each code near its vectors.
    """


@final
class Revival(eqx.Module):
    """Moves each dead code to share one of the cells that serve the batch worst.

    Time is counted in turns of `n_codes` events, in which evenly used codes would each fire once,
    so the rule is the same for every size of batch and codebook. A code that has served vectors
    hundreds of times as far out as the rest waits longer, since they would lose so much.

    Attributes:
        patience: A code is dead after this many turns without firing. Early on, while the encoder
            moves fastest, a quarter of the turns so far is enough, though never fewer than 4.
    """

    patience: int = eqx.field(static=True, default=100)

    def __check_init__(self) -> None:
        check_count(self.patience, "patience")

    def __call__(self, memory: Memory, batch: Batch, events: Int[Array, "rows n"]) -> Memory:
        """The memory after a batch that fired these events."""
        patience = jnp.minimum(self.patience, jnp.maximum(_LEAST_PATIENCE, memory.age / 4))
        dead, codes = memory.idle >= patience, memory.codebook

        def revive() -> Memory:
            miss = batch.x - soft.mean_code(events, codes)
            rows, origin = Chunk(miss, batch.valid.astype(miss.dtype)), jnp.zeros_like(codes)

            def sum_halves(axes: Float[AnyArray, "codes d"]) -> Halves:
                return batch.shards.sum(halves_of(rows, events[:, -1], origin, axes))

            hits, _, error = sum_halves(origin)
            cuts = Cuts.of_batch(sum_halves, codes, hits.sum(axis=0) + 1)
            # A batch has few vectors in a cell, so its whole error stands for the gain of a split.
            moves = Moves.that_pay(error, _removal_cost(memory, batch, patience), dead)
            return memory._replace(
                codebook=cuts.split(codes, moves, _INERTIA)[0],
                counts=memory.counts[moves.source] / (1 + moves.is_new),
                idle=jnp.where(moves.leaves, 0, memory.idle),
            )

        return control.cond(dead.any(), revive, lambda: memory)


def _removal_cost(memory: Memory, batch: Batch, patience: Array) -> Float[Array, " codes"]:
    """The error that moving each idle code may add: none, unless it has served far-out vectors."""
    centre = batch.mean(batch.x)
    beyond = jnp.sum((memory.codebook - centre) ** 2, axis=1) - _FAR_OUT * batch.scatter(centre)
    hits = _DOUBT * (patience / jnp.maximum(memory.idle, 1)) ** 4 * batch.size() / len(beyond)
    return jnp.where((memory.idle < memory.age) & (beyond > 0), hits * beyond, 0)
