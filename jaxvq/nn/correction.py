"""What stands in for a commitment weight: a correction to the straight-through gradient.

The task's gradient is taken at the codes, not at z. It therefore leans along the rounding errors,
and descent carries z away from its codes and outwards. A commitment loss pulls back with a weight
that must be tuned to the task's loss. Removing those parts of the gradient needs no weight.
"""

import functools
from collections.abc import Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Bool, Float

from .._core.ops import Shards, by_shard, compiled
from .batch import Batch, with_axis
from .memory import Memory

_FADING_STEPS = 700
_OUTWARD_SHARE = 0.5  # z must stay free to grow a little


class Correction(NamedTuple):
    """Leaves a quantiser's values as they are, and changes the gradient that they pass to z.

    The gradient loses its part along the batch's errors, once that has faded in. What is left loses
    half of its part along the batch's offsets from its mean. A stage of a `Residual` sees only a
    remainder, so the outermost layer applies this once, for the error that all stages leave.

    Attributes:
        memory: That of the layer which asks for the correction. Its steps time the fading.
        axis_name: That layer's axis, over which the batch is split.
    """

    memory: Memory
    axis_name: Hashable | None

    def on_device(
        self,
        shards: Shards,
        z: Float[Array, "*batch d"],
        values: Float[Array, "*batch d"],
        mask: Bool[Array, "*batch"],
    ) -> Float[Array, "*batch d"]:
        """One device's share of the values, with the corrected gradient."""
        x, valid, _ = Batch.of(z, mask, self.memory.codebook.dtype, shards)
        rows, strength = values.reshape(x.shape), self.memory.ramp(_FADING_STEPS)
        return _unchanged(rows, x, valid, strength, shards).reshape(values.shape)


@compiled
def corrected(correction: Correction, z: Array, values: Array, mask: Array) -> Array:
    """The values of the whole batch, with the corrected gradient."""

    def on_device(shards: Shards, rows: tuple, correction: Correction) -> tuple[Array, None]:
        return correction.on_device(with_axis(shards, correction.axis_name), *rows), None

    return by_shard(on_device, (z, values, mask), correction, batch_axes=mask.ndim)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(4,))
def _unchanged(values: Array, x: Array, valid: Array, strength: Array, shards: Shards) -> Array:
    """The values, with the correction as their derivative by x."""
    return values


@_unchanged.defjvp
def _correct(shards: Shards, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """A gradient runs this backwards, so there the part along the errors is removed first."""
    (values, x, valid, strength), change = stop_gradient(primals), tangents[1]
    batch = Batch(x, valid, shards)
    outward = x - batch.mean(x)
    error = jnp.where(valid[:, None], values.astype(x.dtype), 0) - x  # x is zero where invalid

    def product(left: Array, right: Array) -> Array:
        return batch.mean(jnp.sum(left * right, axis=1))

    def inverse_square(direction: Array) -> Array:
        square = product(direction, direction)
        return jnp.where(square > jnp.finfo(square.dtype).tiny, 1 / square, 0)

    # In a batch of N numbers, 1/N of any gradient lies along the errors by chance. That share is
    # no bias, so it stays: a batch of one number keeps its whole gradient.
    n_numbers = jnp.maximum(batch.size(), 1).astype(x.dtype) * x.shape[1]
    error_share = strength * (1 - 1 / n_numbers)

    along_outward = _OUTWARD_SHARE * inverse_square(outward) * product(outward, change)
    rest = product(error, change) - along_outward * product(error, outward)
    removed = along_outward * outward + error_share * inverse_square(error) * rest * error
    removed = _finite_part(jnp.where(valid[:, None], removed, 0))
    return primals[0], tangents[0] - removed.astype(values.dtype)


def _finite_part(derivative: Array) -> Array:
    """With zeros for what is not finite, so that one row cannot spoil the sums over the batch.

    JAX transposes only linear operations, and this is linear only for finite numbers. Posed as the
    solver of a linear system, it is run unchanged on tangents and on cotangents.
    """

    def solve(_: object, numbers: Array) -> Array:
        return jnp.where(jnp.isfinite(numbers), numbers, 0)

    return jax.lax.custom_linear_solve(lambda same: same, derivative, solve, symmetric=True)
