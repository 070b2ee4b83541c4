"""A table of rows by codes, held as a short list of codes for each row.

`code[r]` lists row r's codes and then -1 in each empty slot, and `share[r]` has their entries.
"""

import enum

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Product(enum.IntEnum):
    """The products with such a table. Each takes its two other operands in this order.

    The first three are the derivatives of sum_rs share[r, s] (x[r] . table[code[r, s]]), so the
    derivatives of each are the others.
    """

    SHARE = 0  # x[r] . table[code[r, s]]
    ROWS = 1  # sum_s share[r, s] table[code[r, s]]
    TABLE = 2  # for each code, the sum of share[r, s] x[r] over the slots that list it
    PAIRS = 3  # one such table, transposed, times another of the same codes

    def takes(self, code: tuple, first: tuple, last: tuple, n_codes: int) -> bool:
        """Whether lists and two operands of these shapes go together."""
        if not len(code) == len(first) == len(last) == 2:
            return False
        x, table = (code[0], last[1]), (n_codes, last[1])
        return (first, last) == [(x, table), (code, table), (code, x), (code, code)][self]

    def shape(self, code: tuple[int, ...], last: tuple[int, ...], n_codes: int) -> tuple[int, ...]:
        """Of the result, from the shapes of the lists and of the last operand."""
        return [code, (code[0], last[1]), (n_codes, last[1]), (n_codes, n_codes)][self]


def spread_out(
    code: Int[Array, "rows width"], share: Float[Array, "rows width"], n_codes: int
) -> Float[Array, "rows codes"]:
    """The whole table."""
    own = jnp.arange(len(code))[:, None]
    table = jnp.zeros((len(code), n_codes), share.dtype)
    return table.at[own, code].add(share, mode="drop", wrap_negative_indices=False)
