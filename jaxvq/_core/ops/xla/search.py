"""The exact search in XLA: the reference, and what runs on accelerators.

A float32 matrix product screens each tile. Its rounding error has a known bound, and rows whose
best codes lie closer together than that bound are settled by direct subtraction.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..arithmetic import argsmallest, distances_to, lowest, matmul, squared_distances
from ..chunk import Cells, Chunk, cells_of
from ..tiles import map_tiles, revisit, tile_rows


class _Screen(NamedTuple):
    """The codebook centred, and scaled by a power of two so that no square overflows."""

    origin: Float[Array, " d"]
    gain: Float[Array, ""]
    codes: Float[Array, "codes d"]
    norms: Float[Array, " codes"]


def rank(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    excluded: Int[Array, "rows slots"] | None,
    k: int,
    gaps: bool,
) -> Int[Array, "rows k"]:
    """The `k` nearest codes to each row, nearest first, leaving out those `excluded`."""
    screen = _prepare(codebook)

    def tile(x: Array, excluded: Array | None = None) -> Array:
        return _rank(x, codebook, screen, k, excluded, gaps)

    rows = tile_rows(max(codebook.shape))
    return map_tiles(tile, rows, x, *(() if excluded is None else (excluded,)))


def nearest(
    chunk: Chunk, codebook: Float[Array, "codes d"], k: int
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]]:
    index = rank(chunk.x, codebook, None, k, chunk.gaps)
    return index, distances_to(chunk.x, codebook, index, chunk.gaps)


def sum_cells(
    chunk: Chunk, codebook: Float[Array, "codes d"]
) -> tuple[Cells, Float[Array, " rows"]]:
    return cells_of(chunk, codebook, rank(chunk.x, codebook, None, 1, chunk.gaps)[:, 0])


def rank_products(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], k: int
) -> Int[Array, "rows k"]:
    """The `k` codes whose products with each row are largest."""
    codes = _near_one(codebook, jnp.abs(codebook).max())
    narrow = codes.astype(jnp.float32)
    longest = jnp.linalg.norm(narrow, axis=1).max()

    def tile(x: Array) -> Array:
        x = _near_one(x, jnp.abs(x).max(axis=1, keepdims=True))
        near = x.astype(jnp.float32)
        error = _rounding(x.shape[1]) * jnp.linalg.norm(near, axis=1) * longest
        index, sure = lowest(-matmul(near, narrow.T), k, margin=2 * error)

        def settle(rows: Array) -> Array:
            # A matrix product may round two equal codes differently, and so break their tie.
            return argsmallest(-jnp.sum(x[rows, None].astype(float) * codes, axis=2), k)

        return revisit(~sure, index, settle, _settled_at_once(codebook))

    return map_tiles(tile, tile_rows(max(codebook.shape)), x)


def _rounding(n_features: int) -> float:
    """A score takes d + 1 roundings and centring three more; the rest covers the bound's own."""
    return 1.01 * (n_features + 6) * 2.0**-24


def _settled_at_once(codebook: Float[Array, "codes d"]) -> int:
    return max(8, tile_rows(codebook.size) // 4)


def _near_one(values: Array, size: Array) -> Array:
    """Divided by a power of two near `size`, which rounds nothing."""
    return values * jnp.ldexp(jnp.ones((), values.dtype), -jnp.frexp(size)[1])


def _prepare(codebook: Float[Array, "codes d"]) -> _Screen:
    origin = codebook.mean(axis=0)
    centred = codebook - origin
    gain = _near_one(jnp.ones((), codebook.dtype), jnp.abs(centred).max())
    codes = (centred * gain).astype(jnp.float32)
    return _Screen(origin, gain, codes, jnp.sum(codes**2, axis=1))


def _rank(
    x: Float[Array, "rows d"],
    codebook: Float[Array, "codes d"],
    screen: _Screen,
    k: int,
    excluded: Int[Array, "rows slots"] | None,
    gaps: bool,
) -> Int[Array, "rows k"]:
    def hide(table: Array, rows: Array) -> Array:
        if excluded is None:
            return table
        own = jnp.arange(len(table))[:, None]
        return table.at[own, excluded[rows]].set(jnp.inf, mode="drop")

    near = ((x - screen.origin) * screen.gain).astype(jnp.float32)
    scores = hide(screen.norms - 2 * matmul(near, screen.codes.T), jnp.arange(len(x)))
    reach = jnp.linalg.norm(near, axis=1) + jnp.sqrt(screen.norms.max())
    error = _rounding(x.shape[1]) * reach**2
    index, sure = lowest(scores, k, margin=2 * error)

    def settle(rows: Array) -> Array:
        wide = jnp.result_type(float)  # float64 wherever the caller allows it
        scaled = x[rows].astype(wide) * screen.gain, codebook.astype(wide) * screen.gain
        return argsmallest(hide(squared_distances(*scaled, gaps), rows), k)

    # A row with a gap has a margin of NaN, so it is never sure.
    return revisit(~sure, index, settle, _settled_at_once(codebook))
