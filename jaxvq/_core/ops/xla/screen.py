"""Rough scores from one matrix product, and a bound on their error.

A code's score for a row is |c|^2 - 2 x.c, or -2 x.c if the largest products are wanted. Rounding
moves it by at most the row's doubt plus the code's, and each doubt is a small share of that
vector's squared length. Each score is lowered by its own code's doubt, so that one long code does
not put the others in question.
"""

import enum
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..arithmetic import matmul, near_one

_SIZE = 64  # of the codes' largest value once scaled: float16 then has room on either side
_USUAL_LOSS = 2.0**-12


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
            return _as_half(values).astype(jnp.float16) if self is Arithmetic.FLOAT16 else values
        # XLA may drop a cast to bfloat16 and back, which would leave nothing for the low part.
        high = jax.lax.reduce_precision(values, exponent_bits=8, mantissa_bits=7)
        parts = (high, high, values - high) if is_rows else (high, values - high, high)
        return jnp.concatenate(parts, axis=1).astype(jnp.bfloat16)

    def doubt(self, values: Float[Array, "count d"], is_rows: bool) -> Float[Array, " count"]:
        """Each vector's part in the error of a score, from 2 |x| |c| <= |x|^2 + |c|^2.

        A tensor core may truncate, so each of its sums gets 2^-22.
        """
        d, lengths = values.shape[1], jnp.sum(values**2, axis=1)
        # This is for centring and, in a code's case, for its squared length too.
        share = (1 if is_rows else 3) * (d + 8) * float(jnp.finfo(self.dtype).eps) / 2
        flushed = d * 2.0**-100
        if self is Arithmetic.SPLIT:
            share += split_error(d)
        if self is not Arithmetic.FLOAT16:
            return 1.03 * share * lengths + flushed
        # What a vector really loses is under half of the worst case. For any u, a loss e moves the
        # score by 2 |e| |c| <= |e|^2 / u + u |c|^2, which is tight if u is the usual |e| / |x|.
        lost = jnp.sum((values - _as_half(values)) ** 2, axis=1) / _USUAL_LOSS
        return 1.03 * ((share + _USUAL_LOSS + d * 2.0**-22) * lengths + lost) + flushed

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
        doubt: The codes' parts in the error.
        arithmetic: How the operands are rounded.
    """

    origin: Float[Array, " d"]
    gain: Float[Array, ""]
    codes: Float[Array, "codes _"]
    bias: Float[Array, " codes"]
    doubt: Float[Array, " codes"]
    arithmetic: Arithmetic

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
        doubt = arithmetic.doubt(codes, is_rows=False)
        bias = (0 if products else jnp.sum(codes**2, axis=1)) - doubt
        operand = -2 * arithmetic.operand(codes, is_rows=False)
        return cls(origin, gain, operand, bias, doubt, arithmetic)

    def enter(self, x: Float[Array, "rows d"]) -> tuple[Array, Float[Array, " rows"]]:
        """The rows' operand, and their doubts: NaN for a row that it cannot hold."""
        near = _SIZE * ((x - self.origin) * self.gain).astype(self.arithmetic.dtype)
        fits = jnp.sum(near**2, axis=1) < self.arithmetic.longest
        doubt = jnp.where(fits, self.arithmetic.doubt(near, is_rows=True), jnp.nan)
        return self.arithmetic.operand(near, is_rows=True), doubt

    def ceiling(
        self, doubt: Float[Array, " rows"], code: Int[Array, "rows k"], score: Array
    ) -> Float[Array, "rows k"]:
        """For rows with these doubts, the scores above which another code is surely worse."""
        return score + 2 * (doubt[:, None] + self.doubt[code])

    def margin(self, doubt: Float[Array, " rows"]) -> Float[Array, " rows"]:
        """A lead that is enough for any code."""
        return 2 * (doubt + self.doubt.max())

    def is_in_order(
        self, doubt: Float[Array, " rows"], code: Int[Array, "rows k"], score: Array
    ) -> Bool[Array, " rows"]:
        """Whether these are surely the best codes, from their scores and the next lowest."""
        return (score[:, 1:] > self.ceiling(doubt, code, score[:, :-1])).all(axis=1)


def split_error(n_features: int) -> float:
    """The most by which a product of split vectors is off, over the product of their lengths."""
    return 3 * 2.0**-16 + 3 * n_features * 2.0**-22


def scores(
    rows: Float[Array, "rows d"], codes: Float[Array, "codes d"], bias: Float[Array, " codes"]
) -> Float[Array, "rows codes"]:
    if rows.dtype.itemsize > 2:  # as one more feature, the bias needs no pass of its own
        rows = jnp.pad(rows, ((0, 0), (0, 1)), constant_values=1)
        return matmul(rows, jnp.column_stack([codes, bias]).T)
    return bias + jnp.matmul(rows, codes.T, precision="default", preferred_element_type=jnp.float32)


def _as_half(values: Array) -> Array:
    """Rounded as to float16. Subnormal values become 0, so a tensor core has none left to flush."""
    return jax.lax.reduce_precision(values, exponent_bits=5, mantissa_bits=10)
