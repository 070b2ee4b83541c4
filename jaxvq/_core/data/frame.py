"""Values that no optimiser can touch, and the change of units built from them."""

from typing import Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int

from ..ops import AnyArray, is_traced, to_jax


@final
class Constant(eqx.Module):
    """A float64 array that gradients and weight decay cannot see.

    It is kept as the bits of three float32 terms that add up to it. Being integers, they pass
    through `eqx.filter_grad` and optax untouched; being leaves, new values compile nothing.
    """

    bits: Int[Array, "terms ..."]

    def __init__(self, value: ArrayLike, n_terms: int = 3):
        xp = jnp if is_traced(value) else np
        rest, terms = xp.asarray(value, float), []
        for _ in range(n_terms):
            terms.append(rest.astype(np.float32))
            rest = rest - xp.where(xp.isinf(rest), 0, terms[-1])
        self.bits = to_jax(xp.stack(terms).view(np.int32))

    @classmethod
    def exactly(cls, value: AnyArray) -> Self:
        """With no more terms than the value's own precision needs."""
        return cls(value, 3 if value.dtype == np.float64 else 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.bits.shape[1:]

    def terms(self, dtype: DTypeLike) -> Float[Array, "terms ..."]:
        return jax.lax.bitcast_convert_type(self.bits, jnp.float32).astype(dtype)

    def astype(self, dtype: DTypeLike) -> Float[Array, "..."]:
        return self.terms(dtype).sum(axis=0)

    @property
    def value(self) -> AnyArray:
        """In NumPy's float64, or under a trace in JAX's widest float."""
        if is_traced(self):
            return self.astype(jnp.result_type(float))
        return np.asarray(self.bits).view(np.float32).sum(axis=0, dtype=np.float64)


@final
class Frame(eqx.Module):
    """The change from the user's units to working units, (x - origin) / scale."""

    origin: Constant
    scale: Constant

    def __init__(self, origin: ArrayLike, scale: ArrayLike):
        self.origin, self.scale = Constant(origin), Constant(scale)

    def enter(self, x: AnyArray, dtype: DTypeLike) -> AnyArray:
        """To working units. NumPy input is centred in float64 before it is narrowed."""
        if isinstance(x, np.ndarray) and not is_traced(self):
            centred = np.subtract(x, self.origin.value, dtype=np.float64)
            return np.divide(centred, self.scale.value, out=centred).astype(dtype, copy=False)
        wide = jnp.result_type(float)
        high, middle, low = self.origin.terms(wide)
        # The barrier keeps the compiler from adding the terms first.
        centred = jax.lax.optimization_barrier(jnp.asarray(x, wide) - high) - (middle + low)
        return (centred / self.scale.astype(wide)).astype(dtype)

    def leave(self, x: AnyArray) -> AnyArray:
        """Back to the user's units: in NumPy's float64 unless traced."""
        x = x if is_traced(x, self) else np.asarray(x, np.float64)
        return x * self.scale.value + self.origin.value
