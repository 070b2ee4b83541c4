"""What stands in for a commitment weight: a correction to the straight-through gradient.

The task's gradient is taken at the codes, not at z. It therefore leans along the rounding errors,
and descent carries z away from its codes and outwards. A commitment loss pulls back with a weight
that must be tuned to the task's loss. Removing those parts of the gradient needs no weight.
"""

import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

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
    x, strength = stop_gradient(live.x), memory.ramp(_FADING_STEPS)

    def along(direction: Array, change: Array) -> Array:
        direction = jnp.where(live.valid[:, None], direction, 0)
        size = jnp.sqrt(live.mean(jnp.sum(direction**2, axis=1)))
        direction /= jnp.where(size > 0, size, 1)
        return direction * live.mean(jnp.sum(direction * change, axis=1))

    outward = _OUTWARD_SHARE * along(x - live.mean(x), live.x - x)
    onward = strength * along(stop_gradient(values) - x, live.x - x - outward)
    return jnp.where(live.valid[:, None], -outward - onward, 0)  # or one row's NaN would reach all
