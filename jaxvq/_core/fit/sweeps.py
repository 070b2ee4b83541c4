"""Sums over the rows, on every device and host that holds some.

Statistics are pytrees of sums and of `Farthest` nodes. They add up in JAX's widest float, so on
the host they must be used within `dataset.computing()`. Codes that meet rows which are in no
working units must have passed through `dataset.site.enter`.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .. import ops
from ..data import Dataset, Units, check_hosts_agree, from_every_host
from ..ops import AnyArray, Cells, Chunk, Notes, Shards, compiled
from .statistics import Farthest, merge, merge_shards, merge_stacked

Summarise = Callable[[Any, Chunk], Any]
"""From what is given and some dense rows to their statistics. It is compiled, so define it once."""

_NOTES_BYTES = 5 * 2**27


def sum_tables(
    summarise: Summarise,
    given: Any,
    dataset: Dataset,
    width: int,
    units: Units | None = None,
    least_rows: int = 0,
) -> Any:
    """The statistics of all the rows, for a function that builds a table this wide for each.

    `least_rows` is how many it must take at once to outweigh what it does for every window.
    """
    rows, units = window_rows(dataset, width), dataset.site.adjusted(units)
    if least_rows > 2 * rows:
        rows = -(-len(dataset) // max(1, len(dataset) // least_rows))
    return sweep(dataset, lambda _, chunk: _sum_windows(summarise, given, chunk, units, rows))


def sum_by_winner(
    codebook: Float[AnyArray, "codes d"], dataset: Dataset, seeks_farthest: bool = False
) -> tuple[Cells, Farthest | None]:
    """The sums over the rows that each code is nearest to, in the same pass as the search."""
    notes = dataset.placement.notes
    if dataset.placement.is_direct:
        with dataset.computing():
            return _sum_directly(np.asarray(codebook), dataset, seeks_farthest)

    def summarise(number: int, chunk: Chunk) -> Any:
        kept, part = _sum_on_devices(chunk, codebook, seeks_farthest, notes.pop(number, None))
        if kept is not None:
            notes[number] = kept
        return part

    return sweep(dataset, summarise)


def keep_notes(codebook: Float[AnyArray, "codes d"], dataset: Dataset) -> None:
    """Let the searches of `sum_by_winner` learn from each other, on as many chunks as fit."""
    placement = dataset.placement
    placement.notes.clear()
    blank, size = ops.blank_notes(placement.chunk_rows, *codebook.shape)
    if blank is not None:
        # The larger the codebook, the more a search without notes costs.
        most = int(np.clip(codebook.size / 2**20, 1, 4) * _NOTES_BYTES)
        placement.notes.update(dict.fromkeys(placement.own_numbers[: most // size], blank))
    if dataset.is_traced and placement.notes:  # a traced loop needs them in their final shape
        sum_by_winner(codebook, dataset)


def sum_batch(summarise: Summarise, given: Any, pool: Any, index: Int[Array, " batch"]) -> Any:
    """The statistics of some rows of a pool, inside a program. Each device takes a share."""

    def on_device(shards: Shards, pool: Any, given: Any, index: Array) -> tuple[None, Any]:
        return None, merge_shards(shards, summarise(given, share_of_batch(shards, pool, index)))

    return ops.by_shard(on_device, pool, given, index)[1]


def share_of_batch(
    shards: Shards,
    pool: Any,
    index: Int[Array, " batch"],
    weight: Float[Array, " batch"] | None = None,
) -> Chunk:
    """Inside `by_shard`: this device's part of some rows of a pool."""
    rows = shards.take(pool, index)
    if not shards.axes:
        return Chunk(rows, weight)
    share = -(-len(index) // shards.size)
    if weight is None and len(index) % shards.size:
        weight = jnp.ones(len(index), rows.dtype)
    return Chunk(rows, weight).window(shards.own * share, share)


def _sum_directly(
    codebook: np.ndarray, dataset: Dataset, seeks_farthest: bool
) -> tuple[Cells, Farthest | None]:
    """In NumPy. No rows are sought while every code wins some."""
    notes, total, farthest = dataset.placement.notes, None, None
    for number, chunk in dataset.placement.direct_chunks(keep=True):
        cells, errors, kept = ops.sum_cells(chunk, codebook, notes.pop(number, None))
        if kept is not None:
            notes[number] = kept
        cells = Cells(*(a.astype(float) for a in cells if a is not None))
        total = cells if total is None else merge(total, cells)
        if seeks_farthest and not total.mass.all():
            found = Farthest.among(chunk, errors)
            farthest = found if farthest is None else merge(farthest, found)
    assert total is not None
    return total, farthest


def sweep(dataset: Dataset, summarise: Callable[[int, Chunk], Any]) -> Any:
    """The total of `summarise(number, chunk)` for the chunks as they lie on the devices."""
    placement, total = dataset.placement, None
    with dataset.computing():
        for number, chunk in placement.own_chunks():
            part = summarise(number, chunk)
            if total is not None and not placement.is_resident:
                jax.block_until_ready(total)  # frees the last chunk's buffer for the next
            total = part if total is None else _merge(part, total)
        if not placement.is_resident:
            jax.block_until_ready(total)
        if placement.is_shared_out:
            check_hosts_agree(lambda: dataset.signature)
            total = _merge_stacked(placement.replicate(from_every_host(total)))
    return total


_merge, _merge_stacked = compiled(merge, donate_last=True), compiled(merge_stacked)


@compiled
def _sum_windows(
    summarise: Summarise, given: Any, chunk: Chunk, units: Units | None, rows: int
) -> Any:
    def on_device(shards: Shards, chunk: Chunk, given: Any, units: Units | None) -> Any:
        chunk = chunk.share(shards)

        @jax.jit  # traced once, for its shapes and for the loop
        def part(number: Array) -> Any:
            statistics = summarise(given, window_in(units, chunk, number, rows))
            return ops.cast_floats(statistics, jnp.result_type(float))

        if len(chunk.x) <= rows:
            return None, merge_shards(shards, part(0))
        total = ops.control.fori_loop(
            0,
            chunk.count_windows(rows),
            lambda number, total: merge(total, part(jnp.int32(number))),
            ops.zeros_of(jax.eval_shape(part, jnp.int32(0))),
        )
        return None, merge_shards(shards, total)

    return ops.by_shard(on_device, chunk, given, units)[1]


@functools.partial(compiled, donate_last=True)
def _sum_on_devices(chunk: Chunk, codebook: Array, seeks_farthest: bool, notes: Notes) -> Any:
    def on_device(shards: Shards, rows: tuple[Chunk, Notes], codebook: Array) -> Any:
        chunk = rows[0].share(shards)
        cells, errors, notes = ops.sum_cells(chunk, codebook, rows[1])
        cells = shards.sum(ops.cast_floats(cells, jnp.result_type(float)))
        farthest = Farthest.of(chunk, errors, cells.mass) if seeks_farthest else None
        return notes, (cells, merge_shards(shards, farthest))

    return ops.by_shard(on_device, (chunk, notes), codebook)


def window_in(units: Units | None, chunk: Chunk, number: Any, rows: int) -> Chunk:
    """One of a chunk's windows of at most so many rows, in these units."""
    is_whole = len(chunk.x) <= rows and chunk.size is None
    window = chunk if is_whole else chunk.window(number * rows, min(rows, len(chunk.x)))
    if units is None:
        return window
    return Chunk(units.enter(window.x), ops.cast_floats(window.weight, units.dtype), chunk.gaps)


def window_rows(dataset: Dataset, width: int) -> int:
    with dataset.computing():
        return ops.table_rows(len(dataset), max(width, dataset.n_features))
