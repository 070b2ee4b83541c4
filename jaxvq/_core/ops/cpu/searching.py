"""The calls of search.h, for float32 or float64 arrays.

They are traceable. If both the rows and the codes are NumPy's, the kernel is called directly.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .. import control
from ..chunk import Cells, Chunk
from . import direct
from .calls import add_shares, count_tasks, kernel, result

MOST_RANKS = 1024  # it keeps each row's best codes by insertion
_GROUP = 16
_CHUNK_ELEMENTS = 2**25


class Notes(NamedTuple):
    """What one search of a chunk leaves for the next. Losing it costs time and changes no answer.

    All are None before the first search. `bounds` holds for the codes as they stood in `codebook`.
    """

    order: Int[Array, " codes"] | None = None
    codebook: Float[Array, "codes d"] | None = None
    winner: Int[Array, "rows 1"] | None = None
    bounds: Float[Array, "rows groups"] | None = None

    @staticmethod
    def size(rows: int, n_codes: int, n_features: int) -> int:
        """In bytes, at most."""
        return 4 * rows * (_padded_groups(n_codes) + 1) + 8 * n_codes * (n_features + 1)


def chunk_rows(n_rows: int, n_features: int) -> int:
    """Large, since the kernel skips padding, but prepares the codes at every call."""
    rows = 4096 if 4096 * n_features <= _CHUNK_ELEMENTS else 512
    while rows < n_rows and min(4 * rows, n_rows) * n_features <= _CHUNK_ELEMENTS and rows < 2**18:
        rows *= 4
    return rows


def notes_pay(n_codes: int, n_features: int) -> bool:
    """Whether keeping `Notes` costs less than searching afresh."""
    return n_codes * (n_features + 5) > 1200


def rank(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    excluded: Int[Array, "rows slots"] | None,
    k: int,
    gaps: bool,
) -> Int[Array, "rows k"]:
    chunk, codebook = Chunk(x, None, gaps), jnp.asarray(codebook)
    return _search(chunk, codebook, k, _order_for_one_search(chunk, codebook), None, excluded)[0]


def nearest(
    chunk: Chunk, codebook: Float[Array, "codes d"], k: int, notes: Notes | None
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"], Notes | None]:
    chunk, xp = chunk._replace(weight=None), _module(chunk, codebook)
    if k == 1 and notes is not None and notes.order is not None:
        index, distance, bounds, *_ = _search(chunk, codebook, 1, notes.order, notes)
        notes = Notes(notes.order, xp.copy(codebook), index, bounds)
    else:
        index, distance = _search(chunk, codebook, k, _order_for_one_search(chunk, codebook))[:2]
    if chunk.gaps:  # the kernel adds up only the features that are there
        share = xp.mean(~xp.isnan(chunk.x), axis=1, keepdims=True, dtype=distance.dtype)
        distance /= xp.where(share > 0, share, np.nan)
    return index, distance, notes


def sum_cells(
    chunk: Chunk, codebook: Float[Array, "codes d"], notes: Notes | None
) -> tuple[Cells, Float[Array, " rows"], Notes | None]:
    xp = _module(chunk, codebook)
    order = notes and (_group(xp.asarray(codebook)) if notes.order is None else notes.order)
    winner, errors, bounds, *sums = _search(chunk, codebook, 1, order, notes)
    notes = notes and Notes(order, xp.copy(codebook), winner, bounds)
    return Cells(*map(add_shares, sums[: 4 if chunk.gaps else 3])), errors[:, 0], notes


def _module(chunk: Chunk, codebook: Any) -> Any:
    return np if isinstance(chunk.x, np.ndarray) and isinstance(codebook, np.ndarray) else jnp


def _group(codebook: Any) -> Any:
    """An order in which each run of 16 codes lies close together, which lets searches skip runs."""
    if isinstance(codebook, np.ndarray):
        return direct.group(np.ascontiguousarray(codebook))
    return kernel("group", result((len(codebook),), np.int32, codebook))(codebook)


def _order_for_one_search(chunk: Chunk, codebook: Any) -> Int[Array, " codes"] | None:
    """The groups if the rows win back the time that they take. A trace says no order by -1."""
    if len(codebook) < 128:
        return None
    pays = (len(chunk.x) if chunk.size is None else chunk.size) >= max(2048, 2 * len(codebook))
    if _module(chunk, codebook) is np:
        return _group(codebook) if pays else None
    return control.cond(
        pays, lambda: _group(jnp.asarray(codebook)), lambda: jnp.full(len(codebook), -1, "int32")
    )


def _search(
    chunk: Chunk,
    codebook: Any,
    k: int,
    order: Any,
    notes: Notes | None = None,
    excluded: Array | None = None,
) -> Any:
    """Indices, distances, bounds, and each task's sums if the chunk has weights."""
    (x, weight, gaps, size), (n_codes, d), xp = chunk, codebook.shape, _module(chunk, codebook)
    rows, dtype, summed = len(x), xp.result_type(x, codebook), 0 if weight is None else n_codes
    is_small = xp is np and direct.threads_for(rows, n_codes, d) == 1
    tasks = 1 if is_small else count_tasks(rows, summed)
    kinds = [
        ((rows, k), np.int32),
        ((rows, k), dtype),
        ((rows if notes else 0, _padded_groups(n_codes)), np.float32),
        ((tasks, summed), dtype),
        ((tasks, summed, d), dtype),
        ((tasks, summed), dtype),
        ((tasks, summed if gaps else 0, d), dtype),
    ]
    _, previous, winner, bounds = notes or Notes()
    arguments = [
        (x, dtype),
        (codebook, dtype),
        (excluded, np.int32),
        (order, np.int32),
        (weight, dtype),
        (previous, dtype),
    ]
    if xp is np:
        results: list = [np.empty(shape, t) if all(shape) else None for shape, t in kinds]
        if bounds is not None:
            results[0], results[2] = winner, bounds
        given = [None if a is None else direct.plain(a, t) for a, t in arguments]
        direct.search(given, results, gaps, tasks)
        return results
    arguments.insert(2, (rows if size is None else size, np.int32))
    arguments += [(winner, np.int32), (bounds, np.float32)]
    # Under `shard_map`, an empty array from NumPy would crash JAX 0.11.2.
    arrays = [jnp.zeros((0, 0), t) if a is None else jnp.asarray(a, t) for a, t in arguments]
    in_place = {} if bounds is None else {7: 0, 8: 2}
    call = kernel("search", [result(*kind, x, codebook) for kind in kinds], in_place)
    return call(*arrays, gaps=gaps)


def _padded_groups(n_codes: int) -> int:
    return -(-n_codes // _GROUP**2) * _GROUP
