"""Two maps from logits onto the simplex, each with a derivative that needs only its result."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._core.ops import along_simplex, control, row_sums


@jax.custom_jvp
def project_to_simplex(logits: Float[Array, "*batch codes"]) -> Float[Array, "*batch codes"]:
    r"""$p_y = \max(a_y - \tau, 0)$, with $\tau$ such that p sums to 1.

    This is the sparsemax of Martins and Astudillo, "From Softmax to Sparsemax". The threshold
    rises by Newton's method, which is exact once the support stops shrinking.
    """
    logits = logits - logits.max(axis=-1, keepdims=True)

    def rise(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        threshold, size, _ = carry
        above = logits > threshold
        count, total = row_sums(above.astype(logits.dtype)), row_sums(jnp.where(above, logits, 0))
        return jnp.maximum(threshold, (total - 1) / count), count, jnp.any(count < size)

    ones = jnp.ones_like(logits[..., :1])
    start = -ones, jnp.inf * ones, jnp.any(ones > 0)
    threshold, _, _ = control.while_loop(lambda carry: carry[2], rise, start)
    return jnp.maximum(logits - threshold, 0)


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
