"""The leading logits, and products with lists of codes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..arithmetic import matmul
from ..deferred import deferred
from ..devices import is_accelerator
from ..lists import Product, spread_out
from ..products import quick_matmul
from ..sums import sum_in_order
from ..tiles import map_tiles, sum_tiles, tile_rows
from .leaders import Kernel, KernelFor, Leaders, leaders_by, leaders_in, worthwhile
from .screen import Arithmetic, split_error
from .selection import sort_short

_GATHER_COST = 16  # of moving a value by its index, beside a term of a matrix product
_WIDEST_ON_ACCELERATORS = 32  # each slot costs a gather for every row, filled or not
# There, as shares of a step by the table: finding the leaders with the kernel and without it, and
# a slot for each code. They are estimates, from the bytes that each moves.
_FUSED_COST, _LEADERS_COST, _SLOT_COST = 0.25, 0.45, 20


def list_width(n_codes: int, wanted: int, least: int, is_fused: bool) -> int | None:
    if not is_accelerator():
        return wanted if n_codes >= _GATHER_COST * wanted else None
    width = min(max(least, n_codes // 128), wanted, _WIDEST_ON_ACCELERATORS)
    return width if width >= least and list_cost(n_codes, width, is_fused) < 0.9 else None


def list_cost(n_codes: int, width: int, is_fused: bool) -> float:
    if not is_accelerator():
        return 0.5
    return (_FUSED_COST if is_fused else _LEADERS_COST) + _SLOT_COST * width / n_codes


def leading_logits(
    x: Float[Array, "rows d"],
    weight: Float[Array, "codes d"],
    bias: Float[Array, " codes"],
    *,
    width: int,
    reach: float,
    pooled: bool,
    kernel_for: KernelFor = lambda *_: None,
) -> tuple[Int[Array, "rows width"], Float[Array, "rows width"]]:
    def run(x: Array, weight: Array, bias: Array) -> list[Array]:
        is_narrow = x.dtype == jnp.float32
        kernel = worthwhile(kernel_for, len(x), len(bias), width) if is_narrow else None

        def tile(x: Array) -> tuple[Array, Array]:
            if kernel is None:
                code, depth = leaders_in(-(quick_matmul(x, weight.T) + bias), width)
            else:
                code, depth = _screened_logits(kernel, x, weight, bias, width)
            top = depth[:, :1] - depth
            level = _level(top[:, :-1], reach) if pooled else -reach
            # The last logit stands for all the codes that were left out.
            fits = (top[:, -1:] <= level) | (width == len(bias))
            is_listed = ~(top[:, :-1] <= level) & fits
            return jnp.where(is_listed, code, -1), jnp.where(is_listed, top[:, :-1] - level, 0)

        return list(map_tiles(tile, tile_rows(len(bias) if kernel is None else 3 * x.shape[1]), x))

    def like(x: Array, weight: Array, bias: Array) -> list[Array]:
        height = jnp.repeat(x[:, :1] + weight[:1, :1] + bias[:1], width, axis=1)
        return [height.astype(jnp.int32), height]

    code, height = deferred(run, like, x, weight, bias, wide=x.dtype == jnp.float64, by_row=1)
    return code, height


def _screened_logits(kernel: Kernel, x: Array, weight: Array, bias: Array, width: int) -> Leaders:
    """The kernel picks the codes, by rough logits. Theirs are then worked out in full."""
    operands = Arithmetic.SPLIT.operand(x, True), Arithmetic.SPLIT.operand(-weight, False)
    code, rough = leaders_by(kernel, *operands, -bias, width, 0)
    logits = listed_product(code, x, weight, wanted=Product.SHARE, n_codes=len(bias)) + bias[code]
    depth, code = sort_short(jnp.where(code >= 0, -logits, jnp.inf), code)
    lengths = jnp.linalg.norm(x, axis=1) * jnp.linalg.norm(weight, axis=1).max()
    return code, jnp.column_stack([depth, rough[:, -1] - split_error(x.shape[1]) * lengths])


def _level(top: Float[Array, "rows width"], reach: float) -> Float[Array, "rows 1"]:
    """Above which the heights of some falling logits add up to `reach`."""
    counts = jnp.arange(1, top.shape[1] + 1, dtype=top.dtype)
    return jnp.max((jnp.cumsum(top, axis=1) - reach) / counts, axis=1, keepdims=True)


def listed_product(
    code: Int[Array, "rows width"], a: Array, b: Array, *, wanted: Product, n_codes: int
) -> Array:
    """Short lists go by index, and long ones through a tile of the whole table."""
    is_short = code.shape[1] * _GATHER_COST <= n_codes
    if is_accelerator() and wanted == Product.PAIRS:  # by index, its sums would have no fixed order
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

    if wanted <= Product.ROWS:
        return map_tiles(products if wanted == Product.SHARE else mixture, rows, code, a)
    # Each tile adds a whole table of sums, which its rows must outweigh.
    rows = max(rows, n_codes // code.shape[1] if is_short else b.shape[1])
    return sum_tiles(sums if wanted == Product.TABLE else pairs, rows, code, a, b)
