"""The optimal recognition model, which has no weights: it solves for Pr(y|x) row by row."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.data import as_matrix, check_count, check_features, check_non_negative, widened
from .._core.ops import blur, map_shards, matmul, mix, squared_distances
from .objectives import checked


@final
class ExactEncoder(eqx.Module):
    """The probabilities that minimise D1 + D2 for the codebook in hand.

    No gradient passes through them. At the optimum that leaves the gradient of D1 + D2 exact.

    Attributes:
        n_events: The n of the objective.
        tolerance: A row is solved when its `duality_gap` is at most this share of its cost, plus
            a floor of 16 rounding errors of the squared distances to the codes that fire. The
            default, 0, solves to that floor.
    """

    n_events: int = eqx.field(static=True)
    tolerance: float = eqx.field(static=True, default=0.0)

    def __check_init__(self) -> None:
        check_count(self.n_events, "n_events")
        check_non_negative(self.tolerance, "tolerance")

    def __call__(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        leak: Float[Array, "codes codes"] | None = None,
    ) -> Float[Array, "rows codes"]:
        """With a leak L, the p for which p L is best."""
        return mix(
            x, *through(leak, jax.lax.stop_gradient(codebook)), self.n_events, self.tolerance
        )


@widened
def optimal_probabilities(
    x: Float[ArrayLike, "rows d"],
    codebook: Float[ArrayLike, "codes d"],
    n_events: int,
    *,
    leak: Float[ArrayLike, "codes codes"] | None = None,
    tolerance: float = 0.0,
) -> Float[Array, "rows codes"]:
    """The Pr(y|x) that minimises D1 + D2: see `ExactEncoder`. With a leak, p before it leaks."""
    x, codebook = jnp.asarray(as_matrix(x)), jnp.asarray(as_matrix(codebook, "codebook"))
    check_features(x, codebook.shape[1])
    origin = codebook.mean(axis=0)
    leak = None if leak is None else jnp.asarray(leak)
    return ExactEncoder(n_events, tolerance)(x - origin, codebook - origin, leak)


@widened
def duality_gap(
    x: Float[ArrayLike, "rows d"],
    p: Float[ArrayLike, "rows codes"],
    codebook: Float[ArrayLike, "codes d"],
    n_events: int,
    *,
    leak: Float[ArrayLike, "codes codes"] | None = None,
) -> Float[Array, " rows"]:
    r"""A bound on how far each row's D1 + D2 is above its optimum; zero exactly at the optimum.

    It is $\frac{2}{n} (\sum_y p_y g_y - \min g)$, with $g_y = \|n x - (n-1) p C - c_y\|^2$.
    """
    x, p, codebook = checked(x, p, codebook, n_events)
    origin = codebook.mean(axis=0)
    codes, spread = through(None if leak is None else jnp.asarray(leak), codebook - origin)
    z = n_events * (x - origin) - (n_events - 1) * matmul(p, codes)
    g = map_shards(squared_distances, z, codes) + (0 if spread is None else spread)
    return 2 / n_events * jnp.sum(p * (g - g.min(axis=1, keepdims=True)), axis=1)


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
