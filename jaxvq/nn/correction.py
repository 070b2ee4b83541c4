"""What stands in for a commitment weight: a correction to the straight-through gradient.

The task's gradient is taken at the codes, not at z. It therefore leans along the rounding errors,
and descent carries z away from its codes and outwards. A commitment loss pulls back with a weight
that must be tuned to the task's loss. Removing those parts of the gradient needs no weight.
"""

import functools

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from .._core.ops import Shards
from .batch import Batch
from .memory import Memory

_FADING_STEPS = 700
SLIGHT_COMMITMENT = 0.002  # enough to guide a network that has no other loss
_OUTWARD_SHARE = 0.5  # z must stay free to grow a little


def correction(
    live: Batch, values: Float[Array, "rows d"], memory: Memory
) -> Float[Array, "rows d"]:
    """Zeros, which when added to the values correct the gradient that reaches z.

    It loses its part along the batch's errors, once that has faded in. What is left loses half of
    its part along the batch's offsets from its mean.
    """
    strength = memory.ramp(_FADING_STEPS)
    return _zeros(live.x, stop_gradient(values), live.valid, strength, live.shards)


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def _zeros(x: Array, values: Array, valid: Array, strength: Array, shards: Shards) -> Array:
    return jnp.zeros_like(x)


@_zeros.defjvp
def _change(shards: Shards, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """JAX transposes this, so the two parts come off in the opposite order."""
    (x, values, valid, strength), change = stop_gradient(primals), tangents[0]
    batch = Batch(x, valid, shards)
    outward, error = x - batch.mean(x), values - x

    def product(left: Array, right: Array) -> Array:
        return batch.mean(jnp.sum(left * right, axis=1))

    def inverse_square(direction: Array) -> Array:
        square = product(direction, direction)
        return jnp.where(square > jnp.finfo(square.dtype).tiny, 1 / square, 0)

    first = _OUTWARD_SHARE * inverse_square(outward) * product(outward, change)
    rest = product(error, change) - first * product(error, outward)
    lost = first * outward + strength * inverse_square(error) * rest * error
    return jnp.zeros_like(x), jnp.where(valid[:, None], -lost, 0)  # or one NaN would reach all rows
