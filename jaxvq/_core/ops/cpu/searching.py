"""The calls of search.h, as traceable functions of float32 or float64 arrays."""

import dataclasses
from typing import Any, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .. import control
from ..chunk import Cells, Chunk
from ..sums import sum_by_code
from .calls import add_shares, count_tasks, kernel, result

MOST_RANKS = 64  # it keeps each row's best codes by insertion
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


@final
@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Borrowed:
    """Rows that stay in NumPy's memory.

    JAX copies arrays unless they start on a 64-byte boundary, which for few codes takes as long as
    the search. So the kernel gets their address, and JAX an aligned piece that keeps them alive.
    """

    anchor: Float[Array, "1 16"]
    address: Int[np.ndarray, " 2"]
    capacity: int = dataclasses.field(metadata={"static": True})

    def __len__(self) -> int:
        return self.capacity


def borrow(x: np.ndarray, capacity: int) -> Borrowed | None:
    if not (x.flags.c_contiguous and x.flags.aligned) or x.size < 32:
        return None
    piece = x.reshape(1, -1)[:, -x.ctypes.data % 64 // x.itemsize :][:, :16]
    if (anchor := jax.device_put(piece)).unsafe_buffer_pointer() != piece.ctypes.data:
        return None
    return Borrowed(anchor, np.array([x.ctypes.data], np.uintp).view(np.int32), capacity)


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
    order = _order_for_one_search(len(x), codebook)
    return _search(Chunk(x, None, gaps), codebook, k, order, excluded=excluded)[0]


def nearest(
    chunk: Chunk, codebook: Float[Array, "codes d"], k: int, notes: Notes | None
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"], Notes | None]:
    chunk = chunk._replace(weight=None)
    if k == 1 and notes is not None and notes.order is not None:
        index, distance, bounds, *_ = _search(chunk, codebook, 1, notes.order, notes)
        notes = Notes(notes.order, jnp.copy(codebook), index, bounds)
    else:
        order = _order_for_one_search(len(chunk.x) if chunk.size is None else chunk.size, codebook)
        index, distance = _search(chunk, codebook, k, order)[:2]
    if chunk.gaps:  # the kernel adds up only the features that are there
        distance /= jnp.mean(~jnp.isnan(chunk.x), axis=1, keepdims=True, dtype=distance.dtype)
    return index, distance, notes


def sum_cells(
    chunk: Chunk, codebook: Float[Array, "codes d"], notes: Notes | None
) -> tuple[Cells, Float[Array, " rows"], Notes | None]:
    order = notes and (_group(codebook) if notes.order is None else notes.order)
    winner, errors, bounds, *sums = _search(chunk, codebook, 1, order, notes)
    present = None
    if chunk.gaps:
        has = chunk.weight[:, None] * ~jnp.isnan(chunk.x)
        present = sum_by_code(has, winner[:, 0], len(codebook))
    mass, offset, error = map(add_shares, sums)
    notes = notes and Notes(order, jnp.copy(codebook), winner, bounds)
    return Cells(mass, offset, error, present), errors[:, 0], notes


def _group(codebook: Float[Array, "codes d"]) -> Int[Array, " codes"]:
    """An order in which each run of 16 codes lies close together, which lets searches skip runs."""
    return kernel("group", result((len(codebook),), np.int32, codebook))(codebook)


def _order_for_one_search(n_rows: Any, codebook: Array) -> Int[Array, " codes"] | None:
    """The groups if so many rows win back the time that they take; else -1, which is no order."""
    if len(codebook) < 128:
        return None
    pays = n_rows >= max(2048, 2 * len(codebook))
    return control.cond(
        pays, lambda: _group(codebook), lambda: jnp.full(len(codebook), -1, "int32")
    )


def _search(
    chunk: Chunk,
    codebook: Array,
    k: int,
    order: Array | None,
    notes: Notes | None = None,
    excluded: Array | None = None,
) -> Any:
    """Indices, distances, bounds, and each task's sums if the chunk has weights."""
    rows, (n_codes, d) = len(chunk.x), codebook.shape
    x, address = (
        (chunk.x.anchor, chunk.x.address) if isinstance(chunk.x, Borrowed) else (chunk.x, None)
    )
    dtype, summed = jnp.result_type(x, codebook), 0 if chunk.weight is None else n_codes
    tasks = count_tasks(rows, summed)
    results = [
        ((rows, k), np.int32),
        ((rows, k), dtype),
        ((rows if notes else 0, _padded_groups(n_codes)), np.float32),
        ((tasks, summed), dtype),
        ((tasks, summed, d), dtype),
        ((tasks, summed), dtype),
    ]
    _, previous, winner, bounds = notes or Notes()
    arguments = [
        (x, dtype),
        (address, np.int32),
        (codebook, dtype),
        (rows if chunk.size is None else chunk.size, np.int32),
        (excluded, np.int32),
        (order, np.int32),
        (chunk.weight, dtype),
        (previous, dtype),
        (winner, np.int32),
        (bounds, np.float32),
    ]
    # Under `shard_map`, an empty array from NumPy would crash JAX 0.11.2.
    arrays = [jnp.zeros((0, 0), t) if a is None else jnp.asarray(a, t) for a, t in arguments]
    in_place = {} if bounds is None else {8: 0, 9: 2}
    call = kernel("search", [result(*kind, x, codebook) for kind in results], in_place)
    return call(*arrays, gaps=chunk.gaps)


def _padded_groups(n_codes: int) -> int:
    return -(-n_codes // _GROUP**2) * _GROUP
