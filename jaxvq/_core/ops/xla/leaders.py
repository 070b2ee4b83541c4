"""Each row's lowest scores, `bias + rows @ codes.T`: from a tile of their table, or a kernel."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..deferred import deferred
from .screen import scores
from .selection import few_lowest, two_lowest_in_one_pass

Leaders = tuple[Int[Array, "rows count"], Float[Array, "rows count+1"]]
"""The codes, best first; and their scores and the next lowest, which may be infinite."""

Kernel = Callable[[Array, Array, Array, int, int], Leaders]
"""It does the work of `leaders` on operands of 16 bits, but may miss a code. It then gives that
code's score in place of every higher one. A slot that it has no code for holds -1."""

KernelFor = Callable[[int], Kernel | None]
"""Gives any kernel for so many leaders. Ask it once the platform is known."""

LEAST_KERNEL_ROWS, _LEAST_SCORES = 2**12, 2**21  # with fewer, a kernel leaves most of a card idle


def worthwhile(kernel_for: KernelFor, n_rows: int, n_codes: int, count: int) -> Kernel | None:
    is_large = n_rows >= LEAST_KERNEL_ROWS and n_rows * n_codes >= _LEAST_SCORES
    return kernel_for(count) if is_large else None


def leaders(
    rows: Float[Array, "rows d"],
    codes: Float[Array, "codes d"],
    bias: Float[Array, " codes"],
    count: int,
    spare: int = 0,
) -> Leaders:
    """So many, and the `spare` ones after them, which a kernel seeks with less care."""
    return leaders_in(scores(rows, codes, bias), count + spare)


def leaders_by(kernel: Kernel, rows: Array, codes: Array, bias: Array, *counts: int) -> Leaders:
    """The kernel's call, which must be made without float64."""
    code, score = deferred(
        lambda *given: list(kernel(*given, *counts)),
        lambda *given: list(leaders(*given, *counts)),
        *(rows, codes, bias),
        wide=False,
    )
    return code, score


def leaders_in(table: Float[Array, "rows codes"], count: int) -> Leaders:
    if count == 1:
        code, *score = two_lowest_in_one_pass(table)
        return code[:, None], jnp.stack(score, axis=1)
    code, score = few_lowest(table, min(count + 1, table.shape[1]))
    missing = count + 1 - score.shape[1]
    return code[:, :count], jnp.pad(score, ((0, 0), (0, missing)), constant_values=jnp.inf)
