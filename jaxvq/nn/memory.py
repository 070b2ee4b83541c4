"""What a layer carries from one call to the next, and how the first batch starts it."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from .._core.fit import count_trials, greedy_seeds
from .._core.ops import control
from .batch import Batch

_SEEDING_ROWS = 4096
CALIBRATION_STEPS = 100
SHIFT_GAIN = 10.0  # lets codes keep up with the encoder at the network's learning rate
_MOST_CHANGE = 3.0  # the largest factor by which one batch may change `level`
_MOST_UNIT_RATIO = 100.0  # the largest factor between `loss_unit` and `level`


class Memory(NamedTuple):
    """A layer's state. Time passes in turns: one turn is one event for every code."""

    codebook: Float[Array, "codes d"]
    is_placed: Bool[Array, ""]  # if not, the first batch picks the codes, or gives them its units
    counts: Float[Array, " codes"]  # each code's recent events; in a soft layer, only wild ones
    idle: Float[Array, " codes"]  # turns since each code last fired
    age: Float[Array, ""]  # turns so far
    origin: Float[Array, " d"]  # running mean of the input
    spread: Float[Array, ""]  # running root mean square of a feature about it
    loss_unit: Float[Array, ""]  # the input's variance at its early peak
    level: Float[Array, ""]  # the input's recent variance; in a soft layer, that within a cell
    applied: Float[Array, "codes d"] | None  # the layer's `shift` that `codebook` includes
    seed: UInt32[Array, ""]
    steps: Int[Array, ""]

    @classmethod
    def fresh(
        cls, codebook: Array, is_placed: bool, shift: Array | None, key: PRNGKeyArray
    ) -> Self:
        (n_codes, dim), dtype = codebook.shape, codebook.dtype
        return cls(
            codebook=codebook,
            is_placed=jnp.array(is_placed),
            counts=jnp.zeros(n_codes, dtype),
            idle=jnp.zeros(n_codes, dtype),
            age=jnp.zeros((), dtype),
            origin=jnp.zeros(dim, dtype),
            spread=jnp.zeros((), dtype),
            loss_unit=jnp.zeros((), dtype),
            level=jnp.zeros((), dtype),
            applied=None if shift is None else jnp.copy(shift),  # a copy, so both can be donated
            seed=jax.random.bits(key, dtype=jnp.uint32),
            steps=jnp.zeros((), jnp.int32),
        )

    def key(self, purpose: int) -> PRNGKeyArray:
        """Randomness on which all devices agree, whatever keys the caller gives them."""
        return jax.random.fold_in(
            jax.random.fold_in(jax.random.key(self.seed), self.steps), purpose
        )

    def shifted(self, shift: Float[Array, "codes d"] | None) -> Self:
        """With the moves that the optimiser has made since the last call."""
        if shift is None or self.applied is None:
            return self
        shift = jax.lax.stop_gradient(shift).astype(self.applied.dtype)
        codebook = self.codebook + self.moves(shift - self.applied)
        return self._replace(codebook=codebook, applied=shift)

    def moves(self, change: Float[Array, "codes d"]) -> Float[Array, "codes d"]:
        """How far the code vectors move for this change in `shift`."""
        return SHIFT_GAIN * self.spread * change

    def started(self, batch: Batch, n_events: int) -> Self:
        """Set up from this batch if it is the first to hold a row, and otherwise unchanged."""

        def start() -> Self:
            origin = batch.mean(batch.x)
            return self._replace(
                codebook=control.cond(
                    ~self.is_placed, lambda: self._seeds(batch), lambda: self.codebook
                ),
                is_placed=jnp.ones_like(self.is_placed),
                counts=jnp.ones_like(self.counts) * batch.size() * n_events / len(self.counts),
                origin=origin,
                spread=jnp.sqrt(batch.scatter(origin) / len(origin)),
            )

        return control.cond((self.age == 0) & (batch.size() > 0), start, lambda: self)

    def ramp(self, steps: int) -> Float[Array, ""]:
        """Rises evenly to 1 over the first so many batches."""
        return jnp.minimum((self.steps + 1) / steps, 1).astype(self.age.dtype)

    def with_loss_unit(self, variance: Float[Array, ""]) -> Self:
        """With the unit of the loss raised to this variance, if training has only begun.

        If the unit kept following the variance, the loss would not change as z grew. With a fixed
        unit, the loss rises as z grows, and so holds its scale steady.
        """
        is_first = self.loss_unit == 0
        # The change is bounded, so that one batch with outliers cannot move the unit far.
        ratio = jnp.clip(
            variance / jnp.where(is_first, 1, self.level), 1 / _MOST_CHANGE, _MOST_CHANGE
        )
        level = jnp.where(is_first, variance, self.level * jnp.where(variance > 0, ratio, 1))
        unit = jnp.maximum(
            self.loss_unit, jnp.where(is_first | (self.steps < CALIBRATION_STEPS), level, 0)
        )
        return self._replace(
            level=level,
            loss_unit=jnp.clip(unit, level / _MOST_UNIT_RATIO, level * _MOST_UNIT_RATIO),
        )

    def aged(self, hits: Float[Array, " codes"]) -> Self:
        """After a batch in which the codes fired this often."""
        turns = hits.mean()
        idle = jnp.where(hits > 0, 0, self.idle + turns)
        return self._replace(idle=idle, age=self.age + turns, steps=self.steps + (turns > 0))

    def _seeds(self, batch: Batch) -> Float[Array, "codes d"]:
        n_codes, even = len(self.codebook), jnp.ones_like(batch.x[:, 0])
        draws = jax.random.uniform(self.key(1), (n_codes, count_trials(n_codes)))
        if len(even) * batch.shards.size <= (size := max(_SEEDING_ROWS, 4 * n_codes)):
            return greedy_seeds(batch.x, even * batch.valid, draws, batch.shards)
        pool = batch.draw(even, size, self.key(0))
        return greedy_seeds(pool.rows, (pool.error > 0).astype(even.dtype), draws)
