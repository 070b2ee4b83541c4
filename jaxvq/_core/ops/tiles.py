"""Loops over rows that bound the memory of traced code."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from .control import scan, while_loop
from .devices import is_accelerator

_CPU_TILE, _ACCELERATOR_TILE = 2**18, 2**26


def tile_rows(width: int) -> int:
    """Rows per tile of a table `width` wide: they fit a cache, or keep an accelerator busy."""
    elements = _ACCELERATOR_TILE if is_accelerator() else _CPU_TILE
    return 1 << max(4, (elements // width).bit_length() - 1)


def map_tiles(function: Callable[..., Any], rows: int, *arrays: Array) -> Any:
    """`function(*arrays)` for a function that treats rows separately, `rows` at a time."""
    total = len(arrays[0])
    if total <= rows:
        return function(*arrays)
    results = jax.lax.map(lambda tile: function(*tile), _split(arrays, rows, "edge"))
    return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[:total], results)


def revisit(
    flagged: Bool[Array, " rows"], results: PyTree, redo: Callable[[Array], Any], group: int
) -> Any:
    """`results` with each flagged row replaced by `redo(row_numbers)`, `group` rows at a time.

    The cost follows the number of flagged rows, where a `cond` would redo them all for one.
    """
    order, count = flagged_rows(flagged)

    def step(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        first, results = carry
        return first + group, _redo(order, count, first, results, redo, group)

    return while_loop(lambda carry: carry[0] < count, step, (0 * count, results))[1]


def revisit_some(
    flagged: Bool[Array, " rows"], results: PyTree, redo: Callable[[Array], Any], group: int
) -> Any:
    """The same for only the first group, with no loop."""
    return _redo(*flagged_rows(flagged), 0, results, redo, group)


def flagged_rows(flagged: Bool[Array, " rows"]) -> tuple[Int[Array, " rows"], Int[Array, ""]]:
    """Their numbers, followed by zeros, and their count."""
    rows, running = jnp.arange(len(flagged), dtype=jnp.int32), jnp.cumsum(flagged, dtype=jnp.int32)
    place = jnp.where(flagged, running - 1, len(rows))
    return jnp.zeros_like(running).at[place].set(rows, mode="drop"), running[-1]


def _redo(
    order: Array, count: Array, first: Any, results: PyTree, redo: Callable, group: int
) -> Any:
    places = first + jnp.arange(min(group, len(order)), dtype=jnp.int32)
    rows = order[jnp.where(places < count, places, first)]
    written = jnp.where(places < count, rows, len(order))
    return jax.tree.map(lambda old, new: old.at[written].set(new, mode="drop"), results, redo(rows))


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
