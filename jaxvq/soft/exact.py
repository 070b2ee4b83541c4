"""The optimal recognition model, which has no weights: it solves for Pr(y|x) row by row."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.data import (
    Scalar,
    Setting,
    as_matrix,
    check_events,
    check_features,
    check_non_negative,
    runs_in_float64,
)
from .._core.ops import Firing, blur, map_shards, matmul, mix, squared_distances
from .objectives import checked


@final
class ExactEncoder(eqx.Module):
    """The probabilities that minimise D1 + D2 for the codebook in hand.

    They are piecewise smooth in the rows and the codes, and have their true derivatives.

    Attributes:
        n_events: The n of the objective, from 1 to infinity. It may be traced.
        tolerance: A row is solved when its `duality_gap` is at most this share of its cost, plus
            a floor of 16 rounding errors of the squared distances to the codes that fire. The
            default, 0, solves to that floor.
    """

    n_events: Setting = Setting()
    tolerance: float = eqx.field(static=True, default=0.0)

    def __check_init__(self) -> None:
        check_events(self.n_events)
        check_non_negative(self.tolerance, "tolerance")

    def __call__(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        leak: Float[Array, "codes codes"] | None = None,
    ) -> Float[Array, "rows codes"]:
        """With a leak L, the p for which p L is best."""
        return map_shards(_table, x, self, codebook, leak)

    def fire(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        leak: Float[Array, "codes codes"] | None = None,
    ) -> Firing:
        """The same as lists, for the rows of one device."""
        return mix(x, *through(leak, codebook), check_events(self.n_events), self.tolerance)


def _table(x: Array, encoder: ExactEncoder, codebook: Array, leak: Array | None) -> Array:
    return encoder.fire(x, codebook, leak).table()


@runs_in_float64
def optimal_probabilities(
    x: Float[ArrayLike, "rows d"],
    codebook: Float[ArrayLike, "codes d"],
    n_events: Scalar,
    *,
    leak: Float[ArrayLike, "codes codes"] | None = None,
    tolerance: float = 0.0,
) -> Float[Array, "rows codes"]:
    """The Pr(y|x) that minimises D1 + D2: see `ExactEncoder`. With a leak, p before it leaks."""
    x, codebook = jnp.asarray(as_matrix(x)), jnp.asarray(as_matrix(codebook, "codebook"))
    check_features(x, codebook.shape[1])
    origin = codebook.mean(axis=0)
    leak = None if leak is None else jnp.asarray(leak)
    n_events, tolerance = check_events(n_events), check_non_negative(tolerance, "tolerance")

    def solve(x: Array, codes: Array, surcharge: Array | None, n_events: Scalar) -> Array:
        return mix(x, codes, surcharge, n_events, tolerance).table()

    return map_shards(solve, x - origin, *through(leak, codebook - origin), n_events)


@runs_in_float64
def duality_gap(
    x: Float[ArrayLike, "rows d"],
    p: Float[ArrayLike, "rows codes"],
    codebook: Float[ArrayLike, "codes d"],
    n_events: Scalar,
    *,
    leak: Float[ArrayLike, "codes codes"] | None = None,
) -> Float[Array, " rows"]:
    r"""A bound on how far each row's D1 + D2 is above its optimum; zero exactly at the optimum.

    It is $\frac{2}{n} (\sum_y p_y g_y - \min g)$, with $g_y = \|n x - (n-1) p C - c_y\|^2$.
    """
    (x, p, codebook), per_event = checked(x, p, codebook), 1 / check_events(n_events)
    origin = codebook.mean(axis=0)
    codes, surcharge = through(None if leak is None else jnp.asarray(leak), codebook - origin)
    x, mean = x - origin, matmul(p, codes)
    # This is g / n less a constant, in a form that holds for an infinite n.
    cost = map_shards(squared_distances, mean, codes) + (0 if surcharge is None else surcharge)
    slope = per_event * cost - 2 * matmul(x - mean, codes.T)
    return 2 * jnp.sum(p * (slope - slope.min(axis=1, keepdims=True)), axis=1)


def through(
    leak: Float[Array, "codes codes"] | None, codebook: Float[Array, "codes d"]
) -> tuple[Float[Array, "codes d"], Float[Array, " codes"] | None]:
    """The mean and the variance of the code that each event becomes once it has leaked."""
    if leak is None:
        return codebook, None
    if leak.shape != (len(codebook),) * 2:
        raise ValueError(f"Expected a leak of shape {(len(codebook),) * 2}, got {leak.shape}.")
    return blur(leak, codebook)


def is_exact(encoder: object) -> bool:
    """Whether the encoder is the exact one, with or without a leak."""
    nodes = jax.tree.leaves(encoder, is_leaf=lambda node: isinstance(node, ExactEncoder))
    return any(isinstance(node, ExactEncoder) for node in nodes)
