"""The exact search in XLA: the reference, and what runs on accelerators.

A float32 matrix product screens each tile. Its rounding error has a known bound, and rows whose
best codes lie closer together than that bound are settled by direct subtraction.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from .precision import matmul
from .tiles import map_tiles, revisit, tile_rows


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
    """The indices that `search` returns."""
    screen = _prepare(codebook)

    def tile(x: Array, excluded: Array | None = None) -> Array:
        return _rank(x, codebook, screen, k, excluded, gaps)

    rows = tile_rows(max(codebook.shape))
    return map_tiles(tile, rows, x, *(() if excluded is None else (excluded,)))


def squared_distances(
    x: Float[Array, "rows d"], codebook: Float[Array, "codes d"], gaps: bool = False
) -> Float[Array, "rows codes"]:
    """Every squared distance by direct subtraction, so that nothing cancels.

    With `gaps`, over the values that are present, scaled up to the full number of features.
    """
    return map_tiles(
        lambda x: squared_length(x[:, None] - codebook, gaps), tile_rows(codebook.size), x
    )


def squared_length(offset: Float[Array, "*batch d"], gaps: bool) -> Float[Array, "*batch"]:
    return (
        jnp.nanmean(offset**2, axis=-1) * offset.shape[-1] if gaps else jnp.sum(offset**2, axis=-1)
    )


def _prepare(codebook: Float[Array, "codes d"]) -> _Screen:
    origin = codebook.mean(axis=0)
    centred = codebook - origin
    gain = jnp.ldexp(jnp.ones((), codebook.dtype), -jnp.frexp(jnp.abs(centred).max())[1])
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
    # A score takes d + 1 roundings and centring three more; the rest covers the bound's own.
    reach = jnp.linalg.norm(near, axis=1) + jnp.sqrt(screen.norms.max())
    error = 1.01 * (x.shape[1] + 6) * 2.0**-24 * reach**2
    index, sure = _lowest(scores, k, margin=2 * error)

    def settle(rows: Array) -> Array:
        wide = jnp.result_type(float)  # float64 wherever the caller allows it
        scaled = x[rows].astype(wide) * screen.gain, codebook.astype(wide) * screen.gain
        return _argsmallest(hide(squared_distances(*scaled, gaps), rows), k)

    # A row with a gap has a margin of NaN, so it is never sure.
    return revisit(~sure, index, settle, group=max(8, tile_rows(codebook.size) // 4))


def _lowest(
    scores: Float[Array, "rows codes"], k: int, margin: Float[Array, " rows"]
) -> tuple[Int[Array, "rows k"], Bool[Array, " rows"]]:
    """The `k` lowest scores' codes, and whether each is clear of the next by `margin`."""
    n_codes = scores.shape[1]
    if k > 2:
        # Slicing its results directly would turn XLA's quick top-k into a full sort.
        values, index = jax.lax.optimization_barrier(jax.lax.top_k(-scores, min(k + 1, n_codes)))
        clear = values[:, :-1] - values[:, 1:] > margin[:, None]
        return index[:, :k], clear.all(axis=1) & jnp.isfinite(margin)
    # One sum both counts the codes within the margin and, if there is only one, names it.
    tags = n_codes + jnp.arange(n_codes, dtype=jnp.float32)
    ranks, sure = [], jnp.isfinite(margin)
    for _ in range(k):
        within = scores <= (scores.min(axis=1) + margin)[:, None]
        total = jnp.where(within, tags, 0).sum(axis=1)
        sure &= (total >= n_codes) & (total < 2 * n_codes)
        ranks.append(total.astype(jnp.int32) - n_codes)
        scores = jnp.where(within, jnp.inf, scores)
    return jnp.stack(ranks, axis=1), sure


def _argsmallest(table: Float[Array, "rows codes"], k: int) -> Int[Array, "rows k"]:
    if k > 2:
        return jax.lax.top_k(-table, k)[1]
    first = jnp.argmin(table, axis=1, keepdims=True)
    second = jnp.argmin(jnp.where(jnp.arange(table.shape[1]) == first, jnp.inf, table), axis=1)
    return jnp.column_stack([first, second])[:, :k].astype(jnp.int32)
