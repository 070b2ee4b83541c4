"""Two maps from logits onto the simplex, each with a derivative that needs only its result."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.ops import along_simplex, simplex_level


@jax.custom_jvp
def project_to_simplex(logits: Float[Array, "*batch codes"]) -> Float[Array, "*batch codes"]:
    r"""$p_y = \max(a_y - \tau, 0)$, with $\tau$ such that p sums to 1.

    This is the sparsemax of Martins and Astudillo, "From Softmax to Sparsemax".
    """
    logits = logits - logits.max(axis=-1, keepdims=True)
    return jnp.maximum(logits - simplex_level(logits), 0)


@project_to_simplex.defjvp
def _project_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """The Jacobian subtracts the mean over the support, and is zero off it."""
    p = project_to_simplex(*primals)
    return p, along_simplex(p > 0, tangents[0])


@jax.custom_jvp
def softmax(logits: Float[Array, "*batch codes"]) -> Float[Array, "*batch codes"]:
    """`jax.nn.softmax`, keeping one table for the backward pass where JAX keeps two."""
    return jax.nn.softmax(logits)


@softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    p = softmax(*primals)
    return p, p * (tangents[0] - jnp.sum(p * tangents[0], axis=-1, keepdims=True))
