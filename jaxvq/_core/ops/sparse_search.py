"""The search and the sums for sparse rows, in time that follows the entries they hold.

Distances come from |x|^2 - 2 x.c + |c|^2 in float64. Rows for which that is not good enough are
made dense, a few at a time, and searched as any others are.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from . import backends
from .arithmetic import argsmallest, lowest
from .chunk import Cells, Chunk, Halves
from .sparse_rows import SparseRows
from .sums import sum_by_code
from .tiles import map_tiles, revisit, tile_rows

_PRECISION = 1e-8  # of a distance, below which its rounding error must stay
_TIE_PRODUCTS = 2**28  # the most work spent on codes that are level to float64's rounding
_DENSE_ROWS = 32


def nearest(
    x: SparseRows, codebook: Float[Array, "codes d"], k: int, for_sums: bool = False
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]]:
    """As for dense rows, but that codes which are level to rounding may come in either order.

    `for_sums`, a distance need only be precise beside the mean of its tile's, so rows that lie on
    their code are not made dense.
    """
    code_norms = jnp.sum(codebook.astype(float) ** 2, axis=1)

    def select(products: Array, norms: Array, is_real: Array) -> tuple[Array, ...]:
        scores = code_norms - 2 * products
        error = (x.n_features + 8) * 2.0**-52 * (norms + code_norms.max())
        index, sure = lowest(scores, k, margin=2 * error)
        index = revisit(~sure, index, lambda rows: argsmallest(scores[rows], k), 512)
        distance = norms[:, None] + jnp.take_along_axis(scores, index, axis=1)
        usual = jnp.mean(distance[:, 0], where=is_real) if for_sums else 0
        cancels = (_PRECISION * jnp.maximum(distance[:, 0], sure * usual) < error) & (norms > 0)
        return index, distance, ~sure & is_real, cancels & is_real

    index, distance, level, cancels = _map_products(select, x, codebook)
    ties_pay = level.sum() <= _TIE_PRODUCTS // codebook.size

    def settle(rows: Array) -> Any:
        return backends.dense_nearest(Chunk(x[rows], None), codebook, k, None)[:2]

    found = index, distance.astype(x.dtype)
    return revisit(cancels | (level & ties_pay), found, settle, _DENSE_ROWS)


def largest_products(
    x: SparseRows, codebook: Float[Array, "codes d"], k: int
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]]:
    def select(products: Array, *_: Array) -> tuple[Array, Array]:
        index = argsmallest(-products, k)
        return index, -jnp.take_along_axis(products, index, axis=1).astype(x.dtype)

    return _map_products(select, x, codebook)


def distances(x: SparseRows, codebook: Float[Array, "codes d"]) -> Float[Array, "rows codes"]:
    """Every squared distance, to float64's rounding of the rows' squared lengths."""
    code_norms = jnp.sum(codebook.astype(float) ** 2, axis=1)

    def measure(products: Array, norms: Array, _: Array) -> Array:
        return jnp.maximum(norms[:, None] + code_norms - 2 * products, 0).astype(x.dtype)

    return _map_products(measure, x, codebook)


def cells(chunk: Chunk, codebook: Float[Array, "codes d"]) -> tuple[Cells, Float[Array, " rows"]]:
    x, weight = chunk.x, chunk.weight.astype(float)
    winner, errors = (found[:, 0] for found in nearest(x, codebook, 1, for_sums=True))
    mass, error = sum_by_code((weight, weight * errors), winner, len(codebook))
    offset = -mass[:, None] * codebook
    offset = offset.at[winner[x.owners], x.columns].add(weight[x.owners] * x.values)
    return Cells(mass, offset, error), errors


def halves(
    chunk: Chunk, code: Int[Array, " rows"], codebook: Float[Array, "codes d"], axes: Array
) -> Halves:
    x, codes = chunk.x, codebook.astype(float)
    weight, code = jnp.where(code < 0, 0, chunk.weight.astype(float)), jnp.maximum(code, 0)

    def products(table: Array) -> Float[Array, " rows"]:
        return sum_by_code(
            x.values.astype(float) * table[code[x.owners], x.columns], x.owners, len(x)
        )

    side = (products(axes) > jnp.sum(codes * axes, axis=1)[code]).astype(code.dtype)
    squared = jnp.maximum(x.norms - 2 * products(codes) + jnp.sum(codes**2, axis=1)[code], 0)
    mass = sum_by_code(weight, code + len(codes) * side, 2 * len(codes)).reshape(2, -1)
    places = side[x.owners], code[x.owners], x.columns
    offset = (-mass[..., None] * codes).at[places].add(weight[x.owners] * x.values)
    return Halves(mass, offset, sum_by_code(weight * squared, code, len(codes)))


def _map_products(function: Callable[..., Any], x: SparseRows, codebook: Array) -> Any:
    """`function(products, norms, is_real)` for tiles of rows. Padding has a negative start."""
    table = codebook.T.astype(float)

    def tile(starts: Array, stops: Array, norms: Array) -> Any:
        products = backends.sparse_product(x.values, x.columns, starts, stops, table)
        return function(products, norms, starts >= 0)

    return map_tiles(tile, tile_rows(len(codebook)), x.starts, x.stops, x.norms)
