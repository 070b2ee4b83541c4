"""Loops over rows that bound the memory of traced code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from .control import scan, while_loop
from .devices import device_memory, likely_platform


def tile_rows(width: int) -> int:
    """Rows per tile for a table `width` wide: cache-sized on CPU, device-filling elsewhere."""
    elements = 2**18 if likely_platform() == "cpu" else device_memory() // 256
    return 1 << max(4, (elements // width).bit_length() - 1)


def map_tiles(function: Callable[..., Any], rows: int, *arrays: Array) -> Any:
    """`function(*arrays)` for a function that treats rows separately, `rows` at a time."""
    total = len(arrays[0])
    if total <= rows:
        return function(*arrays)
    results = jax.lax.map(lambda tile: function(*tile), _split(arrays, rows, "edge"))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:total], results)


def revisit(
    flagged: Bool[Array, " rows"], results: Any, redo: Callable[[Array], Any], group: int
) -> Any:
    """`results` with each flagged row replaced by `redo(row_numbers)`, `group` rows at a time.

    The cost follows the number of flagged rows, where a `cond` would redo them all for one.
    """
    group = min(group, len(flagged))

    def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        pending, results = carry
        found, rows = jax.lax.top_k(pending, group)
        rows = jnp.where(found > 0, rows, rows[0])
        results = jax.tree.map(lambda old, new: old.at[rows].set(new), results, redo(rows))
        return pending.at[rows].set(0), results

    start = flagged.astype(jnp.float32), results
    return while_loop(lambda carry: carry[0].max() > 0, step, start)[1]


def sum_tiles(function: Callable[..., Any], rows: int, *arrays: Array) -> Any:
    """`function(*arrays)` for a function that sums over rows, `rows` at a time.

    The padding is zeros, which must add nothing.
    """
    if len(arrays[0]) <= rows:
        return function(*arrays)
    tiles = _split(arrays, rows, "constant")

    def add(total: Any, tile: list[Array]) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, total, function(*tile)), None

    shapes = jax.eval_shape(function, *(tile[0] for tile in tiles))
    return scan(add, zeros_of(shapes), tiles)[0]


def zeros_of(shapes: Any) -> Any:
    """Zeros for what `jax.eval_shape` gave."""
    return jax.tree.map(lambda a: jnp.zeros(a.shape, a.dtype), shapes)


def _split(arrays: tuple[Array, ...], most: int, padding: str) -> list[Array]:
    total = len(arrays[0])
    count = -(-total // most)
    rows = -(-total // count)

    def split(a: Array) -> Array:
        widths = [(0, count * rows - total)] + [(0, 0)] * (a.ndim - 1)
        return jnp.pad(a, widths, mode=padding).reshape(count, rows, *a.shape[1:])

    return [split(a) for a in arrays]
