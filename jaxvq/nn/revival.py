"""Moving the codes that have stopped firing."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.data import check_count
from .._core.ops import control
from .batch import Batch
from .memory import Memory

_LEAST_PATIENCE = 4


@final
class Revival(eqx.Module):
    """Moves dead codes onto vectors of the batch, drawn in proportion to their distortion.

    Time is counted in turns of `n_codes` events, in which evenly used codes would each fire once,
    so the rule is the same for every size of batch and codebook.

    Attributes:
        patience: A code is dead after this many turns without firing. Early on, while the encoder
            moves fastest, a quarter of the turns so far is enough, though never fewer than 4.
    """

    patience: int = eqx.field(static=True, default=100)

    def __check_init__(self) -> None:
        check_count(self.patience, "patience")

    def __call__(self, memory: Memory, batch: Batch, distortion: Float[Array, " rows"]) -> Memory:
        patience = jnp.minimum(self.patience, jnp.maximum(_LEAST_PATIENCE, memory.age / 4))
        dead = memory.idle >= patience

        def revive() -> Memory:
            drawn = batch.draw(distortion, len(dead), memory.key(2))
            codebook, moved = drawn.repair(memory.codebook, dead)
            # With no count, nothing of the old place weighs on the next average.
            counts, idle = (jnp.where(moved, 0, a) for a in (memory.counts, memory.idle))
            return memory._replace(codebook=codebook, counts=counts, idle=idle)

        return control.cond(dead.any(), revive, lambda: memory)
