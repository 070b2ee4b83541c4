"""Rough scores from one matrix product, and a bound on their error.

A code's score for a row is |c|^2 - 2 x.c, or -2 x.c if the largest products are wanted. Rounding
moves it by at most r (2 |x| |c| + 2 |c|^2), so by at most r (|x|^2 + 3 |c|^2), where r depends on
the arithmetic. Each score is lowered by its own code's part of that, so that one long code does
not put the others in doubt.
"""

import enum
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..arithmetic import matmul, near_one

_SIZE = 64  # of the codes' largest value once scaled: float16 then has room on either side


class Arithmetic(enum.Enum):
    """How the operands of the product are rounded. Its sums are in float32, or in float64."""

    FLOAT64 = enum.auto()
    FLOAT32 = enum.auto()
    FLOAT16 = enum.auto()
    SPLIT = enum.auto()  # each value as two bfloat16 parts, and three of their four products

    @property
    def dtype(self) -> type:
        """Of the sums."""
        return jnp.float64 if self is Arithmetic.FLOAT64 else jnp.float32

    def operand(self, values: Float[Array, "count d"], is_rows: bool) -> Float[Array, "count _"]:
        if self is not Arithmetic.SPLIT:
            return values.astype(jnp.float16) if self is Arithmetic.FLOAT16 else values
        # XLA may drop a cast to bfloat16 and back, which would leave nothing for the low part.
        high = jax.lax.reduce_precision(values, exponent_bits=8, mantissa_bits=7)
        parts = (high, high, values - high) if is_rows else (high, values - high, high)
        return jnp.concatenate(parts, axis=1).astype(jnp.bfloat16)

    def rounding(self, n_features: int) -> float:
        """The r of the bound. A tensor core may truncate, so each of its sums gets 2^-22."""
        of_lengths = (n_features + 8) * float(jnp.finfo(self.dtype).eps) / 2  # and of centring
        of_products = {
            Arithmetic.FLOAT16: 2.0**-10 + 2.0**-13 + n_features * 2.0**-22,
            Arithmetic.SPLIT: 3 * 2.0**-16 + 3 * n_features * 2.0**-22,
        }
        return 1.03 * (of_lengths + of_products.get(self, 0))

    def underflow(self, n_features: int) -> float:
        """What flushing the smallest values to zero can add, beyond its share of r."""
        return n_features * 2.0 ** (-13 if self is Arithmetic.FLOAT16 else -100)

    @property
    def longest(self) -> float:
        """The squared length of a row up to which nothing overflows."""
        return 2.0 ** (31 if self is Arithmetic.FLOAT16 else 100)


class Screen(NamedTuple):
    """A codebook made ready: centred, scaled by a power of two, and rounded.

    Attributes:
        origin, gain: The change of units.
        codes: The operand, times -2.
        bias: What is added to each code's product.
        lengths: The codes' squared lengths.
        arithmetic: How the operands are rounded.
        rounding: The r of the bound.
    """

    origin: Float[Array, " d"]
    gain: Float[Array, ""]
    codes: Float[Array, "codes _"]
    bias: Float[Array, " codes"]
    lengths: Float[Array, " codes"]
    arithmetic: Arithmetic
    rounding: float

    @classmethod
    def of(cls, codebook: Float[Array, "codes d"], arithmetic: Arithmetic, products: bool) -> Self:
        codebook = codebook.astype(jnp.result_type(codebook, arithmetic.dtype))
        origin = jnp.zeros_like(codebook[0]) if products else codebook.mean(axis=0)
        # Or XLA may fuse the mean's last product into one subtraction, and round it for another.
        kind = jnp.finfo(origin.dtype)
        origin = jax.lax.reduce_precision(origin, kind.nexp, kind.nmant - 1)
        centred = codebook - origin
        gain = near_one(jnp.ones((), codebook.dtype), jnp.abs(centred).max())
        codes = _SIZE * (centred * gain).astype(arithmetic.dtype)
        lengths = jnp.sum(codes**2, axis=1)
        rounding = arithmetic.rounding(codebook.shape[1])
        bias = ((0 if products else 1) - 3 * rounding) * lengths
        operand = arithmetic.operand(-2 * codes, is_rows=False)
        return cls(origin, gain, operand, bias, lengths, arithmetic, rounding)

    def enter(self, x: Float[Array, "rows d"]) -> tuple[Array, Float[Array, " rows"]]:
        """The rows' operand, and their squared lengths: NaN for a row that it cannot hold."""
        near = _SIZE * ((x - self.origin) * self.gain).astype(self.arithmetic.dtype)
        lengths = jnp.sum(near**2, axis=1)
        lengths = jnp.where(lengths < self.arithmetic.longest, lengths, jnp.nan)
        return self.arithmetic.operand(near, is_rows=True), lengths

    def ceiling(
        self, lengths: Float[Array, " rows"], code: Int[Array, "rows k"], score: Array
    ) -> Float[Array, "rows k"]:
        """For rows of these squared lengths, the scores above which a code is surely worse."""
        doubt = self.rounding * (2 * lengths[:, None] + 6 * self.lengths[code])
        return score + (doubt + 2 * self.arithmetic.underflow(len(self.origin)))

    def margin(self, lengths: Float[Array, " rows"]) -> Float[Array, " rows"]:
        """A lead that is enough for any code."""
        longest = jnp.argmax(self.lengths)[None, None]
        return self.ceiling(lengths, longest, jnp.zeros((), jnp.float32))[:, 0]

    def is_in_order(
        self, lengths: Float[Array, " rows"], code: Int[Array, "rows k"], score: Array
    ) -> Bool[Array, " rows"]:
        """Whether these are surely the best codes, from their scores and the next lowest."""
        return (score[:, 1:] > self.ceiling(lengths, code, score[:, :-1])).all(axis=1)


def scores(
    rows: Float[Array, "rows d"], codes: Float[Array, "codes d"], bias: Float[Array, " codes"]
) -> Float[Array, "rows codes"]:
    if rows.dtype.itemsize > 2:  # as one more feature, the bias needs no pass of its own
        rows = jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)
        return matmul(rows, jnp.column_stack([codes, bias]).T)
    return bias + jnp.matmul(rows, codes.T, precision="default", preferred_element_type=jnp.float32)


def few_lowest(
    table: Float[Array, "rows codes"], k: int
) -> tuple[Int[Array, "rows k"], Float[Array, "rows k+1"]]:
    """The codes of the `k` lowest scores; and those scores and the next, which may be infinite."""
    if k == 1:
        code, *lowest = _two_in_one_pass(table)
        return code[:, None], jnp.stack(lowest, axis=1)
    # Slicing its results directly would turn XLA's quick top-k into a full sort.
    top, code = jax.lax.optimization_barrier(jax.lax.top_k(-table, min(k + 1, table.shape[1])))
    return code[:, :k], jnp.pad(-top, ((0, 0), (0, k + 1 - top.shape[1])), constant_values=jnp.inf)


def _two_in_one_pass(table: Float[Array, "rows codes"]) -> tuple[Array, Array, Array]:
    """An accelerator's time goes in reading the table. A tie may give either code."""

    def merge(left: tuple, right: tuple) -> tuple:
        second = jnp.minimum(jnp.maximum(left[1], right[1]), jnp.minimum(left[2], right[2]))
        code = jnp.where(right[1] < left[1], right[0], left[0])
        return code, jnp.minimum(left[1], right[1]), second

    each = jax.lax.broadcasted_iota(jnp.int32, table.shape, 1), table, jnp.full_like(table, jnp.inf)
    return jax.lax.reduce(each, (jnp.int32(0), *[jnp.float32(jnp.inf)] * 2), merge, [1])
