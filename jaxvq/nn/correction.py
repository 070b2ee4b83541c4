"""What stands in for a commitment weight: a correction to the straight-through gradient.

The task's gradient is taken at the codes, not at z. It therefore leans along the rounding errors,
and descent carries z away from its codes and outwards. A commitment loss pulls back with a weight
that must be tuned to the task's loss. Removing those parts of the gradient needs no weight.
"""

import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float

from .batch import Batch

FADING_STEPS = 700
LOSS_SHARE = 0.05  # of the usual loss, which still guides a network that has no other
_OUTWARD_SHARE = 0.5  # z must stay free to grow a little


def correction(
    live: Batch, values: Float[Array, "rows d"], strength: Float[Array, ""]
) -> Float[Array, "rows d"]:
    """Zeros, which when added to the values correct the gradient that reaches z.

    It loses `strength` of its part along the batch's errors, and half of that along the batch's
    offsets from its mean.
    """
    x = stop_gradient(live.x)

    def along(direction: Array, change: Array) -> Array:
        direction = jnp.where(live.valid[:, None], direction, 0)
        size = jnp.sqrt(live.mean(jnp.sum(direction**2, axis=1)))
        direction /= jnp.where(size > 0, size, 1)
        return direction * live.mean(jnp.sum(direction * change, axis=1))

    outward = _OUTWARD_SHARE * along(x - live.mean(x), live.x - x)
    return -outward - strength * along(stop_gradient(values) - x, live.x - x - outward)
