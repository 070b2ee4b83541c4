"""The few lowest values in each row of a table, as an accelerator finds them best."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .. import control
from ..devices import likely_platform

_MOST_BY_BLOCKS = 33  # values wanted; each takes two passes over a short row
_LEAST_BLOCK = 4

Lowest = tuple[Int[Array, "rows count"], Float[Array, "rows count"]]


def few_lowest(table: Float[Array, "rows codes"], count: int) -> Lowest:
    """Their places and values, lowest first. Equal values come in any order.

    An infinite value may come with any place that exists. So may every value of a row that has
    NaN, and those need not be its lowest.
    """
    if likely_platform() == "gpu" and count <= _MOST_BY_BLOCKS:
        places, values = _by_blocks(table, count)
        return jnp.minimum(places, table.shape[1] - 1), values
    # Slicing its results directly would turn XLA's quick top-k into a full sort.
    top, places = jax.lax.optimization_barrier(jax.lax.top_k(-table, count))
    return places, -top


def two_lowest_in_one_pass(
    table: Float[Array, "rows codes"],
) -> tuple[Int[Array, " rows"], Float[Array, " rows"], Float[Array, " rows"]]:
    """The place of the lowest value, that value, and the next, which may be infinite."""

    def merge(left: tuple, right: tuple) -> tuple:
        second = jnp.minimum(jnp.maximum(left[1], right[1]), jnp.minimum(left[2], right[2]))
        code = jnp.where(right[1] < left[1], right[0], left[0])
        return code, jnp.minimum(left[1], right[1]), second

    each = jax.lax.broadcasted_iota(jnp.int32, table.shape, 1), table, jnp.full_like(table, jnp.inf)
    return jax.lax.reduce(each, (jnp.int32(0), *[jnp.float32(jnp.inf)] * 2), merge, [1])


def sort_short(keys: Array, *others: Array) -> list[Array]:
    """The keys in order along their short rows, and other arrays with them. No key may be NaN.

    On a GPU it compares every pair, since XLA's sort would give each row a block of threads.
    """
    if likely_platform() != "gpu" or keys.shape[1] > _MOST_BY_BLOCKS:
        return list(jax.lax.sort((keys, *others)))
    places = jnp.arange(keys.shape[1], dtype=jnp.int32)
    rank = jnp.zeros_like(keys, jnp.int32)
    for place in range(len(places)):
        own = keys[:, place, None]
        rank += jnp.where(place < places, own <= keys, own < keys)

    def in_order(table: Array) -> Array:
        ordered = table
        for place in range(len(places)):
            ordered = jnp.where(rank[:, place, None] == places, table[:, place, None], ordered)
        return ordered

    return [in_order(table) for table in (keys, *others)]


def _by_blocks(table: Float[Array, "rows codes"], count: int) -> Lowest:
    """The lowest values lie in the blocks with the lowest minima, so the table is read only once.

    On a GPU, XLA's own top-k takes over ten times as long as that reading.
    """
    rows, width = table.shape
    size = 1 << (width // count).bit_length() // 2
    if size < _LEAST_BLOCK:
        return _one_by_one(table, count)
    padded = jnp.pad(table, ((0, 0), (0, -width % size)), constant_values=jnp.inf)
    blocks, minima = _one_by_one(padded.reshape(rows, -1, size).min(axis=2), count)
    blocks = jnp.where(minima < jnp.inf, blocks, width // size + 1)  # or one could come twice
    places = (size * blocks[..., None] + jnp.arange(size, dtype=jnp.int32)).reshape(rows, -1)
    inner, values = _one_by_one(jnp.take_along_axis(table, places, 1, fill_value=jnp.inf), count)
    return jnp.take_along_axis(places, inner, axis=1, mode="clip"), values


def _one_by_one(table: Float[Array, "rows codes"], count: int) -> Lowest:
    def precedes(left: tuple, right: tuple) -> Array:
        return (left[1] < right[1]) | ((left[1] == right[1]) & (left[0] < right[0]))

    def first(left: tuple, right: tuple) -> tuple:
        is_left = precedes(left, right)
        return jnp.where(is_left, left[0], right[0]), jnp.minimum(left[1], right[1])

    def following(last: tuple, _: None) -> tuple[tuple, tuple]:
        places = jax.lax.broadcasted_iota(jnp.int32, table.shape, 1)
        is_later = precedes(tuple(a[:, None] for a in last), (places, table))
        rest = places, jnp.where(is_later, table, jnp.inf)
        found = jax.lax.reduce(rest, (jnp.int32(0), jnp.array(jnp.inf, table.dtype)), first, [1])
        return found, found

    start = jnp.full(len(table), -1, jnp.int32), jnp.full_like(table[:, 0], -jnp.inf)
    found, values = control.scan(following, start, length=count, unroll=True)[1]
    return found.T, values.T
