"""All the rows in one array, for work that picks them at random."""

from typing import Any, NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..ops import AnyArray, Chunk, Shards, SparseRows, by_shard, cast_floats, compiled, take_rows
from .units import Units


class Batches(NamedTuple):
    """Step t works on the rows `order[t]` of `pool`, which may be dealt out over devices."""

    pool: Any
    order: Int[AnyArray, "steps ..."]

    def rows(self) -> Float[Array, "steps ... d"]:
        return take_rows(self.pool, jnp.asarray(self.order))


@final
class _EnteringRows(eqx.Module):
    """Sparse rows, which centring would fill, and so are centred only as they are taken."""

    rows: SparseRows
    units: Units

    def __getitem__(self, index: Int[Array, "*batch"]) -> AnyArray:
        return self.units.enter(self.rows[index])


@compiled
def joined(chunks: list[Chunk], units: Units | None, rows: int, dense: bool) -> Chunk:
    """One chunk in these units, with real rows as padding, made on the devices from the others.

    On one device, rows that came padded are cut or padded to `rows`.
    """
    if isinstance(x := chunks[0].x, SparseRows) and not dense:
        pool = x if units is None else _EnteringRows(cast_floats(x, units.dtype), units)
        return Chunk(pool, chunks[0].weight)

    def join(shards: Shards, chunks: list[Chunk], units: Units | None) -> tuple[Chunk, None]:
        chunk = chunks[0]
        if len(chunks) > 1:
            x, weight = (
                jnp.concatenate(parts) for parts in zip(*(c[:2] for c in chunks), strict=True)
            )
            chunk = Chunk(x, weight, chunk.gaps, sum(c.size for c in chunks))
        if chunk.size is not None and not shards.axes:
            chunk = chunk.window(0, rows)
        if units is None:
            return chunk._replace(size=None), None
        return Chunk(units.enter(chunk.x), chunk.weight.astype(units.dtype), chunk.gaps), None

    return by_shard(join, chunks, units)[0]
