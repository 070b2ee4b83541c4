"""All the rows in one array, for work that picks them at random."""

from collections.abc import Callable
from typing import Any, NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..ops import (
    CHUNK_ELEMENTS,
    SMALLEST_CHUNK,
    AnyArray,
    Chunk,
    Shards,
    SparseRows,
    by_shard,
    cast_floats,
    compiled,
    take_rows,
)
from .dataset import Dataset
from .numpy_reader import NumpyReader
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


def pooled(dataset: Dataset, units: Units | None, rows: int | None = None) -> Chunk:
    """Every row in one chunk, in no set order: with `rows`, dense and hardly padded.

    Without, it has one of a few sizes, so that other row counts compile nothing.
    """
    size = max(8 * SMALLEST_CHUNK, 1 << (len(dataset) - 1).bit_length())
    size = size if size * dataset.n_features <= CHUNK_ELEMENTS else len(dataset)
    with dataset.computing():
        chunks, units = dataset.placement.every_chunk(), dataset.site.adjusted(units)
        return _joined(chunks, units, rows or size, rows is not None)


def batcher(
    dataset: Dataset, units: Units | None
) -> Callable[[Int[AnyArray, "steps ..."]], Batches]:
    """A function from row numbers to `Batches` of those rows in these units, gaps and all."""
    if dataset.placement.is_resident:
        pool = pooled(dataset, units).x
        return lambda index: Batches(pool, dataset.placement.slots(index))
    assert isinstance(reader := dataset.reader, NumpyReader)

    def read(index: Any) -> Batches:
        rows = reader.read(index.ravel())
        rows = dataset.site.enter(rows) if units is None else units.enter(rows)
        order = np.arange(index.size, dtype=np.int32).reshape(index.shape)
        return Batches(dataset.placement.replicate(rows), order)

    return read


@compiled
def _joined(chunks: list[Chunk], units: Units | None, rows: int, dense: bool) -> Chunk:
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
