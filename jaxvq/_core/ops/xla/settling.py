"""Putting codes in their true order: in float64, or on a TPU in pairs of float32."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..arithmetic import argsmallest, near_one, sum_pairwise
from ..devices import has_native_float64

Pair = tuple[Array, Array]
"""A number of about 48 bits, as a float32 and what rounding took from it."""


def settle(
    x: Float[Array, "rows d"],
    codes: Float[Array, "#rows codes d"],
    hidden: Bool[Array, "rows codes"] | None,
    k: int,
    products: bool,
    gaps: bool,
) -> Int[Array, "rows k"]:
    """The places of each row's `k` nearest codes, or of its largest products. Ties go to the first.

    Sums run over the features, since a matrix product may round two equal codes differently.
    """
    x = x[:, None]
    present = ~jnp.isnan(x) if gaps else True
    if has_native_float64() or x.dtype == jnp.float64:
        x, codes = x.astype(float), codes.astype(float)
        terms = -x * codes if products else jnp.where(present, x - codes, 0) ** 2
        return argsmallest(_hide(sum_pairwise(terms), hidden), k)
    terms = _product(-x, codes) if products else _squared_offset(x, codes, present)
    zero = jnp.zeros((), x.dtype)
    high, low = jax.lax.reduce(terms, (zero, zero), _add, [2])
    high = _hide(high, hidden)
    if k == 1:  # near the lowest, the difference is exact
        return argsmallest(high - high.min(axis=1, keepdims=True) + low, 1)
    places = jax.lax.broadcasted_iota(jnp.int32, high.shape, 1)
    return jax.lax.sort((high, low, places), num_keys=3)[2][:, :k]


def _hide(table: Array, hidden: Array | None) -> Array:
    return table if hidden is None else jnp.where(hidden, jnp.inf, table)


def _squared_offset(x: Array, codes: Array, present: Array | bool) -> Pair:
    # Scaled so that neither the squares nor their low parts leave float32's range.
    size = jnp.maximum(jnp.where(present, jnp.abs(x), 0).max(axis=2), jnp.abs(codes).max())
    gain = near_one(jnp.ones((), x.dtype), size)[..., None]
    pair = _exact_sum(x * gain, -codes * gain)
    high, low = (jnp.where(present, part, 0) * 2.0**50 for part in pair)
    square, rest = _product(high, high)
    return _exact_sum(square, rest + 2 * high * low)


def _exact_sum(a: Array, b: Array) -> Pair:
    """Knuth's two-sum."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def _add(a: Pair, b: Pair) -> Pair:
    high, low = _exact_sum(a[0], b[0])
    return _exact_sum(high, low + (a[1] + b[1]))


def _product(a: Array, b: Array) -> Pair:
    """From halves of 12 bits, whose products are exact whether or not a compiler fuses them."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return _add(
        _exact_sum(a_high * b_high, a_high * b_low), _exact_sum(a_low * b_high, a_low * b_low)
    )


def _halves(a: Array) -> Pair:
    high = jax.lax.reduce_precision(a, exponent_bits=8, mantissa_bits=11)
    return high, a - high
