"""Moving the codes that have stopped firing."""

from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .. import soft
from .._core.data import check_count
from .._core.fit import Cuts, Moves
from .._core.ops import Chunk, Halves, control, halves_of
from .batch import Batch
from .memory import Memory

_LEAST_PATIENCE = 4
_INERTIA = 4  # in events
_DOUBT = 1e-5  # the share of its due that a code is still expected to win when it is found dead
_AMID = 10  # times the batch's variance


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

            def sum_halves(axes: Any) -> Halves:
                return batch.shards.sum(halves_of(rows, events[:, -1], origin, axes))

            hits, _, error = sum_halves(origin)
            cuts = Cuts.of_batch(sum_halves, codes, hits.sum(axis=0) + 1)
            # A cell's error tells more surely than its few vectors what a split would gain.
            moves = Moves.that_pay(error, _removal(memory, batch, patience), dead)
            return memory._replace(
                codebook=cuts.split(codes, moves, _INERTIA)[0],
                counts=memory.counts[moves.source] / (1 + moves.is_new),
                idle=jnp.where(moves.leaves, 0, memory.idle),
            )

        return control.cond(dead.any(), revive, lambda: memory)


def _removal(memory: Memory, batch: Batch, patience: Array) -> Float[Array, " codes"]:
    """What a batch may lose without a silent code: nothing, unless it has served far out."""
    centre = batch.mean(batch.x)
    beyond = jnp.sum((memory.codebook - centre) ** 2, axis=1) - _AMID * batch.scatter(centre)
    hits = _DOUBT * (patience / jnp.maximum(memory.idle, 1)) ** 4 * batch.size() / len(beyond)
    return jnp.where((memory.idle < memory.age) & (beyond > 0), hits * beyond, 0)
