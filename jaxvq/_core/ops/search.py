"""The exact search, for rows of any kind on any mesh.

A row with a bad value gets the code -1 and NaN, and a bad value in the codebook gives every row
those. This is decided here, so that all backends agree.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from . import backends, sparse_search
from .arithmetic import distances_to, matmul, squared_distances, with_penalty
from .backends import Notes
from .chunk import Cells, Chunk, Halves
from .precision import array_module, invalidated
from .shards import Shards, map_shards
from .sparse_rows import SparseRows
from .tiles import map_tiles, tile_rows

MAX_CODES = 2**23  # twice this is the last whole number that float32 holds exactly

Found = tuple[Int[Array, "rows k"], Float[Array, "rows k"]]


def search(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    k: int = 1,
    penalty: Float[Array, " codes"] | None = None,
) -> Found:
    """The `k` nearest codes to each row and their squared distances, nearest first.

    Ties go to the lowest index. `penalty`, never negative, adds to each code's squared distance.
    Gradients flow through the distances.
    """
    check_n_codes(len(codebook))

    def find(x: Array, codebook: Array, penalty: Array | None) -> Found:
        x, codebook = with_penalty(x, codebook, penalty)
        index = backends.rank(*jax.lax.stop_gradient((x, codebook)), None, k, False)
        distance = distances_to(x, codebook, index)
        return invalidated((index, distance), unless=is_sound(x, codebook))

    return map_shards(find, x, codebook, penalty)


def search_products(
    x: Float[Array, "rows d"] | SparseRows, codebook: Float[Array, "codes d"], k: int = 1
) -> Found:
    """The same for the largest products, which come back negated so that smaller is nearer."""
    if isinstance(x, SparseRows):
        return sparse_search.largest_products(x, codebook, k)

    def find(x: Array, codebook: Array) -> Found:
        index = backends.rank_products(*jax.lax.stop_gradient((x, codebook)), k=k)
        return invalidated((index, products_with(x, codebook, index)), unless=is_sound(x, codebook))

    return map_shards(find, x, codebook)


def products_with(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], index: Int[Array, "rows k"]
) -> Float[Array, "rows k"]:
    """Negated, for the codes that `index` lists for each row."""

    def measure(x: Array, index: Array) -> Array:
        return -jnp.sum(x[:, None].astype(float) * codebook[index], axis=2).astype(x.dtype)

    return map_tiles(measure, tile_rows(index.shape[1] * x.shape[1]), x, index)


def search_chunk(
    chunk: Chunk, codebook: Float[Any, "codes d"], k: int, notes: Notes
) -> tuple[Found, Notes]:
    """`search` on one device's rows, without gradients. A row that is all gaps gets -1."""
    if isinstance(chunk.x, SparseRows):
        return sparse_search.nearest(chunk.x, codebook, k), notes
    index, distance, notes = backends.dense_nearest(chunk, codebook, k, notes)
    if chunk.gaps:
        index = (xp := array_module(index)).where(xp.isnan(distance[:, :1]), -1, index)
    return (index, distance), notes


def sum_cells(
    chunk: Chunk, codebook: Float[Any, "codes d"], notes: Notes
) -> tuple[Cells, Float[Array, " rows"], Notes]:
    """The sums when the nearest code wins, each row's squared distance, and the next notes."""
    if isinstance(chunk.x, SparseRows):
        return *sparse_search.cells(chunk, codebook), notes
    return backends.dense_cells(chunk, codebook, notes)


def sum_halves(
    chunk: Chunk,
    code: Int[Any, " rows"],
    codebook: Float[Any, "codes d"],
    axes: Float[Any, "codes d"],
) -> Halves:
    """The sums on each side of a plane through each row's code, square to that code's axis."""
    form = sparse_search.halves if isinstance(chunk.x, SparseRows) else backends.dense_halves
    return form(chunk, code, codebook, axes)


def all_distances(chunk: Chunk, codebook: Float[Array, "codes d"]) -> Float[Array, "rows codes"]:
    """The squared distance from each row to every code."""
    if isinstance(chunk.x, SparseRows):
        return sparse_search.distances(chunk.x, codebook)
    return squared_distances(chunk.x, codebook, chunk.gaps)


def distance_functions(
    shards: Shards, x: Float[Any, "rows d"] | SparseRows, weight: Float[Array, " rows"]
) -> tuple[Callable[[Any], Any], Callable[[Array], Array] | None]:
    """Functions from a few points to their squared distances from the rows, (points, rows).

    The first is quick. If it can cancel, there is a second that does not.
    """
    if isinstance(x, SparseRows):
        return lambda points: sparse_search.distances(x, points).T, None
    if isinstance(x, np.ndarray):
        return lambda points: backends.distance_table(x, points, by_point=True), None
    origin = shards.sum(matmul(weight, x)) / shards.sum(weight.sum())
    centred = x - origin
    norms = jnp.sum(centred**2, axis=1)

    def roughly(points: Array) -> Array:
        points = points - origin
        lengths = jnp.sum(points**2, axis=1, keepdims=True)
        return jnp.maximum(norms + lengths - 2 * matmul(points, centred.T), 0)

    return roughly, lambda points: jnp.sum((x - points[:, None]) ** 2, axis=2)


def check_n_codes(n_codes: int) -> None:
    if n_codes > MAX_CODES:
        raise ValueError(f"A codebook holds at most {MAX_CODES:,} codes, got {n_codes:,}.")


def is_sound(x: Float[Array, "rows d"], codebook: Array) -> Bool[Array, " rows"]:
    return jnp.isfinite(x).all(axis=1) & jnp.isfinite(codebook).all()
