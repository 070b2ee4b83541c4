"""The kernel's calls, as traceable functions of float32 or float64 arrays."""

import functools
import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from . import loading

_GROUP = 16
_TILE = 256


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
    return _call(x, codebook, k, size, Memory(order), excluded, None, gaps, False)[:2]  # pyright: ignore


def sum_cells(
    x: Float[Array, "rows d"],
    weight: Float[Array, " rows"] | None,
    codebook: Float[Array, "codes d"],
    size: ArrayLike | None,
    memory: Memory | None,
    gaps: bool,
) -> tuple[Int[Array, " rows"], Float[Array, " rows"], list[Array], Memory | None]:
    """Winners, squared distances, the sums of `Cells`, and the next memory if one was given."""
    given = memory or Memory(None)  # pyright: ignore[reportArgumentType]
    winner, errors, bounds, *sums = _call(
        x, codebook, 1, size, given, None, weight, gaps, bool(memory)
    )
    memory = memory and Memory(memory.order, jnp.copy(codebook), winner, bounds)
    # XLA adds the threads' shares one by one faster than it reduces so short an axis.
    return (
        winner[:, 0],
        errors[:, 0],
        [functools.reduce(jnp.add, shares) for shares in sums],
        memory,
    )


def _call(
    x: Array,
    codebook: Array,
    k: int,
    size: ArrayLike | None,
    memory: Memory,
    excluded: Array | None,
    weight: Array | None,
    gaps: bool,
    remember: bool,
) -> Any:
    (rows, d), n_codes, dtype = x.shape, len(codebook), jnp.result_type(x, codebook)
    summed = 0 if weight is None else n_codes
    # Each task has sums of its own, which must not outweigh the rows.
    tasks = min(_threads(), -(-rows // _TILE), max(2, rows // max(summed, 1)))
    results = [
        ((rows, k), np.int32),
        ((rows, k), dtype),
        ((rows * remember, _padded_groups(n_codes)), np.float32),
        ((tasks, summed), dtype),
        ((tasks, summed, d), dtype),
        ((tasks, summed), dtype),
    ]
    arguments = [
        (x, dtype),
        (codebook, dtype),
        (rows if size is None else size, np.int32),
        (excluded, np.int32),
        (memory.order, np.int32),
        (weight, dtype),
        (memory.codebook, dtype),
        (memory.winner, np.int32),
        (memory.bounds, np.float32),
    ]
    in_place = {} if memory.bounds is None else {7: 0, 8: 2}
    call = _ffi("search", [_like(*result, x, codebook) for result in results], in_place)
    empty = np.empty((0, 0))
    return call(*(jnp.asarray(empty if a is None else a, t) for a, t in arguments), gaps=gaps)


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


def _threads() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
