"""The ways in which a layer's codes learn."""

import abc
from typing import ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .. import soft
from .._core.data import check_non_negative
from .._core.fit import RunningMoments
from .batch import Batch
from .memory import Memory

_FASTEST_RATE = 0.2
_EARLY_STEPS, _SLOWEST = 50, 0.1  # the second is a share of the usual rate
_LEAST_TURNS = 10  # an average over fewer events than this is mostly noise
_LEAST_ROWS = 1000  # noise in the mean and spread shakes every code at once


class AbstractUpdate(eqx.Module):
    learns_from_task: ClassVar[bool] = False  # whether the gradient of the values reaches the codes

    @abc.abstractmethod
    def parameters(self, codebook: Float[Array, "codes d"]) -> Float[Array, "codes d"] | None:
        """What the layer must hold for the optimiser to train."""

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
    r"""Each code is the running mean of the vectors that fire it. No optimiser is involved.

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

    def parameters(self, codebook: Float[Array, "codes d"]) -> None:
        return None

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
    """The optimiser trains the codes, through the layer's parameter `shift`.

    Codes are held relative to the running mean and spread of the input, as in Huh et al.,
    "Straightening Out the Straight-Through Estimator". So one learning rate suits any scale, and
    codes that seldom fire keep up with an encoder that drifts.
    """

    def parameters(self, codebook: Float[Array, "codes d"]) -> Float[Array, "codes d"]:
        return jnp.zeros_like(codebook)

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
    """Your optimiser trains the codes on D1 + D2, which the layer adds to its loss.

    It trains the layer's parameter `shift`, whose unit is ten times the running spread of z, so
    one learning rate suits any scale.
    """


@final
class TaskUpdate(AbstractTrainedUpdate):
    """Your optimiser trains the codes on your own loss, through `shift` as in `GradientUpdate`.

    The gradient of the values goes to the codes that fired, as well as straight through to z.
    D1 + D2, weighted by the layer's `commitment`, keeps each code near its vectors.
    """

    learns_from_task: ClassVar[bool] = True
