"""Quantising in a few learnt features."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .._core.data import check_count
from .._core.ops import matmul
from .interface import (
    NO_CODE,
    AbstractLayer,
    AbstractQuantizer,
    Quantized,
    at_least_float32,
    check_quantizer,
)


@final
class Projected(AbstractLayer):
    """Maps z to the features of a quantiser, and its values back, by two learnt affine maps.

    After Yu et al., "Vector-quantized Image Modeling with Improved VQGAN". Your optimiser trains
    both maps, which start as an orthogonal projection. The distortion is that of the part.

    Args:
        part: The quantiser in the middle.
        dim: The number of features of z.
        key: Decides the first projection.
    """

    part: AbstractQuantizer
    down: Float[Array, "dim few"]
    down_bias: Float[Array, " few"]
    up: Float[Array, "few dim"]
    up_bias: Float[Array, " dim"]

    def __init__(self, part: AbstractQuantizer, dim: int, *, key: PRNGKeyArray):
        check_quantizer(part, "Projected")
        self.part, dim = part, check_count(dim, "dim")
        self.down = jax.nn.initializers.orthogonal()(key, (dim, part.dim), float)
        self.up = jnp.copy(self.down.T)  # a copy, so both can be donated
        self.down_bias, self.up_bias = jnp.zeros(part.dim), jnp.zeros(dim)

    @property
    def dim(self) -> int:
        return self.down.shape[-2]

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.part.code_shape

    @property
    def is_straight_through(self) -> bool:
        return False

    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        # Masked before the product, or NaN in the padding would reach the weights' gradient.
        few = matmul(jnp.where(mask[..., None], at_least_float32(z), 0), self.down) + self.down_bias
        out, state = self.part(few, state, mask=mask, key=key)
        return out._replace(values=self._back(out.values, mask).astype(z.dtype)), state

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The part's values, mapped back; zeros for a masked vector."""
        values, axes = self.part.decode(codes, state), range(-len(self.code_shape), 0)
        return self._back(values, (jnp.asarray(codes) != NO_CODE).any(axis=tuple(axes)))

    def _back(
        self, values: Float[Array, "*batch few"], mask: Bool[Array, "*batch"]
    ) -> Float[Array, "*batch dim"]:
        return jnp.where(mask[..., None], matmul(values, self.up) + self.up_bias, 0)
