"""The kernel's calls, as traceable functions of float32 or float64 arrays."""

import functools
import os
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ..xla_search import squared_distances
from . import loading

_GROUP = 16


class Memory(NamedTuple):
    """What one search of a chunk leaves for the next. Losing it costs time and changes no answer.

    Only `order` is needed. `bounds` holds for the codes as they stood in `codebook`.
    """

    order: Int[Array, " codes"]
    codebook: Float[Array, "codes d"] | None = None
    winner: Int[Array, "rows 1"] | None = None
    bounds: Float[Array, "rows groups"] | None = None

    @staticmethod
    def size(rows: int, n_codes: int, n_features: int) -> int:
        """In bytes, at most."""
        return 4 * rows * (_padded_groups(n_codes) + 1) + 8 * n_codes * (n_features + 1)


@jax.jit
def group(codebook: Float[Array, "codes d"]) -> Int[Array, " codes"]:
    """An order in which each run of 16 codes lies close together, which lets searches skip runs."""
    return _ffi("group", _like((len(codebook),), np.int32, codebook))(codebook)


def memory_pays(n_codes: int, n_features: int) -> bool:
    """Whether keeping a `Memory` costs less than searching afresh."""
    return n_codes * (n_features + 5) > 1200


def search(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    k: int = 1,
    size: ArrayLike | None = None,
    order: Int[Array, " codes"] | None = None,
    excluded: Int[Array, "rows slots"] | None = None,
    gaps: bool = False,
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]]:
    """The nearest codes to the first `size` rows, and their squared distances; zeros past them."""
    return _call(x, codebook, (len(x), k), size, order=order, excluded=excluded, gaps=gaps)[:2]


def search_in_place(
    x: np.ndarray, codebook: Array, shape: tuple[int, int], order: Array | None
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]] | None:
    """`search` on NumPy's own memory, with results of this shape. None if the rows need a copy.

    JAX copies arrays unless they start on a 64-byte boundary, which for few codes takes as long as
    the search. So the kernel gets their address, and JAX an aligned piece that keeps them alive.
    """
    if x.dtype != codebook.dtype or not (x.flags.c_contiguous and x.flags.aligned) or x.size < 32:
        return None
    piece = x.reshape(1, -1)[:, -x.ctypes.data % 64 // x.itemsize :][:, :16]
    if (anchor := jax.device_put(piece)).unsafe_buffer_pointer() != piece.ctypes.data:
        return None
    address = np.array([x.ctypes.data], np.uintp).view(np.int32)
    return _search_at(anchor, address, np.int32(len(x)), codebook, order, shape)


@functools.partial(jax.jit, static_argnums=5)
def _search_at(
    anchor: Array,
    address: Array,
    size: Array,
    codebook: Array,
    order: Array | None,
    shape: tuple[int, int],
) -> Any:
    return _call(anchor, codebook, shape, size, address=address, order=order)[:2]


def sum_cells(
    x: Float[Array, "rows d"],
    weight: Float[Array, " rows"] | None,
    codebook: Float[Array, "codes d"],
    size: ArrayLike | None,
    memory: Memory | None,
    gaps: bool,
) -> tuple[Int[Array, " rows"], Float[Array, " rows"], list[Array], Memory | None]:
    """Winners, squared distances, the sums of `Cells`, and the next memory if one was given."""
    order = memory and memory.order
    results = _call(
        x, codebook, (len(x), 1), size, order=order, weight=weight, memory=memory, gaps=gaps
    )
    winner, errors, bounds, *sums = results
    memory = memory and Memory(memory.order, jnp.copy(codebook), winner, bounds)
    return winner[:, 0], errors[:, 0], list(map(_add_shares, sums)), memory


def _call(
    x: Array,
    codebook: Array,
    shape: tuple[int, int],
    size: ArrayLike | None,
    *,
    address: Array | None = None,
    order: Array | None = None,
    excluded: Array | None = None,
    weight: Array | None = None,
    memory: Memory | None = None,
    gaps: bool = False,
) -> Any:
    rows, (n_codes, d), dtype = shape[0], codebook.shape, jnp.result_type(x, codebook)
    summed = 0 if weight is None else n_codes
    tasks = _tasks(rows, summed)
    results = [
        (shape, np.int32),
        (shape, dtype),
        ((rows if memory else 0, _padded_groups(n_codes)), np.float32),
        ((tasks, summed), dtype),
        ((tasks, summed, d), dtype),
        ((tasks, summed), dtype),
    ]
    previous, winner, bounds = memory[1:] if memory else [None] * 3
    arguments = [
        (x, dtype),
        (address, np.int32),
        (codebook, dtype),
        (rows if size is None else size, np.int32),
        (excluded, np.int32),
        (order, np.int32),
        (weight, dtype),
        (previous, dtype),
        (winner, np.int32),
        (bounds, np.float32),
    ]
    in_place = {} if bounds is None else {8: 0, 9: 2}
    call = _ffi("search", [_like(*result, x, codebook) for result in results], in_place)
    empty = np.empty((0, 0))
    return call(*(jnp.asarray(empty if a is None else a, t) for a, t in arguments), gaps=gaps)


class Blend(NamedTuple):
    """The optimal probabilities, or else their weighted sums, and each row's two costs."""

    p: Float[Array, "rows codes"]
    spread: Float[Array, " rows"]
    miss: Float[Array, " rows"]
    usage: Float[Array, " codes"]
    pairs: Float[Array, "codes codes"]
    pull: Float[Array, "codes d"]


def blends(n_codes: int) -> bool:
    """Whether to use `blend`, which needs the table of distances between the codes."""
    return n_codes <= 4096 and loading.in_use()


def blend(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    surcharge: Float[Array, " codes"] | None,
    n_events: int,
    tolerance: float,
    weight: Float[Array, " rows"] | None = None,
) -> Blend:
    """Solve the programme of blend.h. With `weight`, which needs float64 on, no p is built."""
    (rows, d), n_codes = x.shape, len(codebook)
    dtype, summed = jnp.result_type(x, codebook, np.float32), 0 if weight is None else n_codes
    tasks, wide = _tasks(rows, summed), jnp.result_type(float)
    results = [
        ((rows, n_codes - summed), dtype),
        ((rows,), dtype),
        ((rows,), dtype),
        ((tasks, summed), wide),
        ((tasks, summed, summed), wide),
        ((tasks, summed, d), wide),
    ]
    assert weight is None or wide == np.float64
    surcharge = jnp.zeros(n_codes) if surcharge is None else surcharge
    arguments = (
        x,
        codebook,
        squared_distances(codebook, codebook),
        surcharge,
        () if weight is None else weight,
    )
    call = _ffi("blend", [_like(*result, x, codebook) for result in results])
    settings = {"n": np.float64(n_events), "tolerance": np.float64(tolerance)}
    p, spread, miss, *sums = call(*(jnp.asarray(a, dtype) for a in arguments), **settings)
    return Blend(p, spread, miss, *map(_add_shares, sums))


def _add_shares(shares: Array) -> Array:
    """XLA adds the tasks' shares one by one faster than it reduces so short an axis."""
    return functools.reduce(jnp.add, shares)


def _tasks(rows: int, n_sums: int) -> int:
    """Several for each thread even out the work, unless their sums would outweigh the rows."""
    threads = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return 4 * threads if rows >= 256 * n_sums else min(threads, max(2, rows // n_sums))


def _ffi(name: str, results: Any, in_place: dict[int, int] | None = None) -> Any:
    target = f"jaxvq_{name}_{loading.build()}"
    return jax.ffi.ffi_call(
        target, results, vmap_method="sequential", input_output_aliases=in_place
    )


def _like(shape: tuple[int, ...], dtype: Any, *inputs: Array) -> Any:
    """A result's type, which under `shard_map` must vary across devices as its inputs do."""
    return jax.eval_shape(
        lambda *inputs: jnp.broadcast_to(
            jnp.stack([a[0, 0] for a in inputs]).sum(dtype=dtype), shape
        ),
        *inputs,
    )


def _padded_groups(n_codes: int) -> int:
    return -(-n_codes // _GROUP**2) * _GROUP
