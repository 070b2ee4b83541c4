"""The leading logits, and products with lists of codes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..arithmetic import matmul
from ..devices import is_accelerator
from ..lists import Wanted, spread_out
from ..sums import sum_in_order
from ..tiles import map_tiles, sum_tiles, tile_rows
from .selection import few_lowest

_GATHER_COST = 16  # of moving a value by its index, beside a term of a matrix product
_WIDEST_ON_ACCELERATORS = 15  # each slot costs a gather for every row, filled or not


def list_width(n_codes: int, wanted: int) -> int | None:
    width = min(wanted, _WIDEST_ON_ACCELERATORS) if is_accelerator() else wanted
    return width if n_codes >= _GATHER_COST * width else None


def leading_logits(
    x: Float[Array, "rows d"],
    weight: Float[Array, "codes d"],
    bias: Float[Array, " codes"],
    *,
    width: int,
    reach: float,
    pooled: bool,
) -> tuple[Int[Array, "rows width"], Float[Array, "rows width"]]:
    def tile(x: Array) -> tuple[Array, Array]:
        logits = matmul(x, weight.T) + bias
        # One more than fits shows whether the rest matter.
        code, depth = few_lowest(-logits, min(width + 1, len(bias)))
        top, level = -depth - logits.max(axis=1, keepdims=True), -reach
        if pooled:
            counts = jnp.arange(1, top.shape[1] + 1, dtype=top.dtype)
            level = jnp.max((jnp.cumsum(top, axis=1) - reach) / counts, axis=1, keepdims=True)
        is_above = ~(top <= level)
        is_listed = is_above[:, :width] & ~is_above[:, width:].any(axis=1, keepdims=True)
        return jnp.where(is_listed, code[:, :width], -1), jnp.where(
            is_listed, (top - level)[:, :width], 0
        )

    return map_tiles(tile, tile_rows(len(bias)), x)


def listed_product(
    code: Int[Array, "rows width"], a: Array, b: Array, *, wanted: Wanted, n_codes: int
) -> Array:
    """Short lists go by index, and long ones through a tile of the whole table."""
    is_short = code.shape[1] * _GATHER_COST <= n_codes
    if is_accelerator() and wanted == Wanted.PAIRS:  # by index, its sums would have no fixed order
        is_short = False
    # An accelerator adds up what it gathers on the way, and so can take more at once.
    gathered = -(-code.shape[1] * b.shape[1] // (8 if is_accelerator() else 1))
    rows = tile_rows(gathered if is_short else n_codes)

    def lines(code: Array) -> Float[Array, "rows width d"]:
        return b.at[code].get(mode="fill", fill_value=0, wrap_negative_indices=False)

    def products(code: Array, x: Array) -> Array:
        if is_short:
            return jnp.sum(x[:, None] * lines(code), axis=2)
        return jnp.where(code >= 0, jnp.take_along_axis(matmul(x, b.T), code, axis=1), 0)

    def mixture(code: Array, share: Array) -> Array:
        if is_short:
            return jnp.sum(share[..., None] * lines(code), axis=1)
        return matmul(spread_out(code, share, n_codes), b)

    def sums(code: Array, share: Array, x: Array) -> Array:
        if is_short and is_accelerator():
            shares, width = share.ravel(), code.shape[1]
            return sum_in_order(
                lambda slots: shares[slots, None] * x[slots // width], code.ravel(), n_codes
            )
        if is_short:
            terms = (share[..., None] * x[:, None]).reshape(code.size, -1)
            return jax.ops.segment_sum(terms, code.ravel(), n_codes)
        return matmul(spread_out(code, share, n_codes).T, x)

    def pairs(code: Array, left: Array, right: Array) -> Array:
        if not is_short:
            return sums(code, left, spread_out(code, right, n_codes))
        table = jnp.zeros((n_codes, n_codes), left.dtype).at[code[:, :, None], code[:, None]]
        return table.add(
            left[:, :, None] * right[:, None], mode="drop", wrap_negative_indices=False
        )

    if wanted <= Wanted.ROWS:
        return map_tiles(products if wanted == Wanted.SHARE else mixture, rows, code, a)
    # Each tile adds a whole table of sums, which its rows must outweigh.
    rows = max(rows, n_codes // code.shape[1] if is_short else b.shape[1])
    return sum_tiles(sums if wanted == Wanted.TABLE else pairs, rows, code, a, b)
