"""D1 and D2 of a firing, and their derivative, in forms that hold in tiny cells too.

The quick forms expand |x - c|^2 into products, which cancel where the cells are tiny beside the
data's spread. There the distances are taken by subtraction. Differentiating that branch would
double the time of every gradient, so the derivative is written out.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.data import FINE_CELL, Scalar
from .._core.ops import AnyFiring, control, matmul
from .objectives import weigh

Rows = Float[Array, "rows d"]
Codes = Float[Array, "codes d"]


def row_terms(
    x: Rows, firing: AnyFiring, codebook: Codes, n_events: Scalar, fine: bool
) -> tuple[Float[Array, " rows"], Float[Array, " rows"]]:
    """D1 and D2 of each row."""
    mean, lengths = firing.times(codebook), firing.times(_squares(codebook)[:, None])[:, 0]
    rough = jnp.sum(x * (x - 2 * mean), axis=1) + lengths

    def exactly() -> Array:
        return jnp.sum(firing.p * firing.distances(x, codebook), axis=1)

    spread = control.cond(_cancels(fine, rough.sum(), lengths.sum()), exactly, lambda: rough)
    return weigh(spread, _squares(x - mean), n_events)


@functools.partial(jax.custom_jvp, nondiff_argnums=(6,))
def summed_terms(
    x: Rows,
    firing: AnyFiring,
    codebook: Codes,
    per_event: Float[Array, ""],
    weight: Float[Array, " rows"],
    usage: Float[Array, " codes"],
    fine: bool,
) -> tuple[Array, Array]:
    """The weighted sums of D1 and D2, given 1 / n and the weighted sum of p.

    The first has the derivative of both together, for changes that keep p's sum.
    """
    mean = firing.times(codebook)
    rough, lengths = _rough_spread(x, mean, codebook, weight, usage)

    def exactly() -> Array:
        return _total(weight, firing.p * firing.distances(x, codebook))

    spread = control.cond(_cancels(fine, rough, lengths), exactly, lambda: rough)
    return weigh(spread, _total(weight, (x - mean) ** 2), 1 / per_event)


@functools.partial(summed_terms.defjvp, symbolic_zeros=True)
def _summed_terms_jvp(fine: bool, primals: tuple, tangents: tuple) -> tuple:
    x, firing, codebook, per_event, weight, usage = primals
    mean = firing.times(codebook)
    aim = x - (1 - per_event) * mean
    rough, lengths = _rough_spread(x, mean, codebook, weight, usage)

    # A slope is half the derivative by p, up to a constant for each row.
    def exactly() -> tuple[Array, Array]:
        near = firing.distances(x, codebook)
        slope = near - (1 - per_event) * firing.distances(mean, codebook)
        return _total(weight, firing.p * near), slope

    cancels = _cancels(fine, rough, lengths)
    spread, slope = control.cond(
        cancels, exactly, lambda: (rough, firing.products(aim, -2 * codebook))
    )
    # Outside the branch, this joins the slope's next use and needs no pass of its own.
    slope += firing.entries(jnp.where(cancels, 0, per_event * _squares(codebook)))
    miss = _total(weight, (x - mean) ** 2)

    def pull() -> Codes:
        weighted = firing.with_p(weight[:, None] * firing.p)
        return weighted.sum_by_code(aim) - per_event * usage[:, None] * codebook

    dx, dfiring, dcodebook, dper_event, dweight, _ = tangents
    derivatives = [
        (dx, lambda: 4 * weight[:, None] * (x - mean)),
        (dfiring.p, lambda: 2 * weight[:, None] * slope),
        (dcodebook, lambda: -4 * pull()),
        (dper_event, lambda: 2 * (spread - miss)),
        (dweight, lambda: jnp.add(*row_terms(x, firing, codebook, 1 / per_event, fine))),
    ]
    d1, d2 = weigh(spread, miss, 1 / per_event)
    change = sum(
        (jnp.sum(tangent * by()) for tangent, by in derivatives if not _is_zero(tangent)),
        jnp.zeros_like(d1),
    )
    return (d1, d2), (change, jnp.zeros_like(d2))


def _rough_spread(
    x: Rows, mean: Rows, codebook: Codes, weight: Array, usage: Array
) -> tuple[Array, Array]:
    """The sum of p |x - c|^2, and that of p |c|^2, beside which it may have cancelled."""
    lengths = jnp.sum(usage * _squares(codebook))
    return _total(weight, x * (x - 2 * mean)) + lengths, lengths


def _cancels(fine: bool, spread: Array, lengths: Array) -> Any:
    return fine or spread < FINE_CELL**2 * lengths


def _total(weight: Float[Array, " rows"], table: Float[Array, "rows _"]) -> Float[Array, ""]:
    return matmul(weight, table).sum()


def _squares(vectors: Float[Array, "n d"]) -> Float[Array, " n"]:
    return jnp.sum(vectors**2, axis=1)


def _is_zero(tangent: Any) -> bool:
    return isinstance(tangent, jax.custom_derivatives.SymbolicZero)
