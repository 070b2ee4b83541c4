"""Finite scalar quantisation: a fixed grid in place of a codebook."""

import math
from collections.abc import Hashable, Iterable
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, DTypeLike, Float, Int, PRNGKeyArray

from .._core.data import check_count
from .._core.ops import Shards
from .batch import Batch, perplexity
from .interface import (
    NO_CODE,
    AbstractLayer,
    Quantized,
    Reach,
    at_least_float32,
    check_range,
    checked_codes,
    on_devices,
    straight_through,
)

_MOST_CODES = 2**24  # the perplexity needs an array with a count for each code


class AbstractGrid(AbstractLayer):
    """For each feature, evenly spaced levels from -`reach` to `reach`."""

    levels: eqx.AbstractVar[tuple[int, ...]]
    axis_name: eqx.AbstractVar[Hashable | None]
    reach: eqx.AbstractVar[Reach]

    @property
    def dim(self) -> int:
        return len(self.levels)

    @property
    def n_codes(self) -> int:
        return math.prod(self.levels)

    @property
    def code_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def is_straight_through(self) -> bool:
        return False

    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return on_devices(AbstractGrid._quantize, self, z, mask, self.axis_name)[0], state

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The points of the grid; zeros for -1. Under `jit`, any other unknown code gives NaN."""
        check_range(codes := checked_codes(codes), self.n_codes)
        codes = codes[..., None]
        values = self._values(codes // self._places() % np.array(self.levels), float)
        is_known = (codes >= 0) & (codes < self.n_codes)
        return jnp.where(codes == NO_CODE, 0, jnp.where(is_known, values, jnp.nan))

    def _quantize(self, shards: Shards, z: Array, mask: Array) -> tuple[Quantized, None]:
        wide = jnp.where(mask[..., None], at_least_float32(z), 0)
        reach = np.array(self.reach, wide.dtype)
        is_finite = jnp.isfinite(wide).all(axis=-1, keepdims=True)  # tanh would hide an overflow
        bounded = jnp.where(is_finite, reach * jnp.tanh(wide / reach), jnp.nan)
        batch = Batch.of(bounded, mask, wide.dtype, shards)
        digits = jnp.round((stop_gradient(batch.x) / reach + 1) * self._halves()).astype(jnp.int32)
        values = self._values(digits, wide.dtype)
        codes = jnp.sum(digits * self._places(), axis=1, dtype=jnp.int32)
        errors = 2 * jnp.sum((batch.x - values) ** 2, axis=1)
        out = Quantized(
            values=straight_through(bounded, values.reshape(z.shape), mask).astype(z.dtype),
            codes=jnp.where(batch.valid, codes, NO_CODE).reshape(mask.shape),
            loss=jnp.zeros((), wide.dtype),
            perplexity=perplexity(batch.hits(codes[:, None], self.n_codes)),
            distortion=batch.mean(errors),
        )
        return out, None

    def _values(self, digits: Int[Array, "*batch dim"], dtype: DTypeLike) -> Array:
        # By look-up, since a compiled division rounds differently from one program to the next.
        spans = zip(self.reach, self.levels, strict=True)
        grid = np.concatenate([np.linspace(-reach, reach, count) for reach, count in spans])
        return jnp.asarray(grid, dtype)[digits + np.cumsum((0, *self.levels[:-1]))]

    def _halves(self) -> np.ndarray:
        return (np.array(self.levels, np.float32) - 1) / 2

    def _places(self) -> np.ndarray:
        return np.cumprod((1, *self.levels[:-1]), dtype=np.int32)

    def _narrowed(self, reach: Reach) -> tuple["_FinerGrid", Reach]:
        own = tuple(a * b for a, b in zip(self.reach, reach, strict=True))
        left = tuple(r / max(count - 1, 2) for r, count in zip(reach, self.levels, strict=True))
        return _FinerGrid(self.levels, self.axis_name, own), left


@final
class FiniteScalar(AbstractGrid):
    r"""Rounds $\tanh z_i$ to the nearest of $L_i$ evenly spaced levels from -1 to 1.

    After Mentzer et al., "Finite Scalar Quantization: VQ-VAE Made Simple". It has no state and no
    loss. The gradient is that of tanh, and the distortion is measured after it. A code is the
    number whose digits are the levels, with the first feature as its lowest digit. In a
    `Residual`, each grid shrinks to span one cell of the grid before it.

    Args:
        levels: $L_i$ for each feature, such as (8, 5, 5, 5) for 1,000 codes.
        axis_name: The `shard_map`, `pmap` or `vmap` axis over which the batch is split.
    """

    levels: tuple[int, ...] = eqx.field(static=True)
    axis_name: Hashable | None = eqx.field(static=True)

    def __init__(self, levels: Iterable[int], *, axis_name: Hashable | None = None):
        given = tuple(levels) if isinstance(levels, Iterable) else ()
        self.levels = tuple(check_count(count, "each of levels") for count in given)
        self.axis_name = axis_name
        if min(self.levels, default=0) < 2:
            raise ValueError(
                "levels must hold a count of 2 or more for each feature, such as (8, 5, 5, 5); "
                f"got {levels!r}."
            )
        if self.n_codes > _MOST_CODES:
            raise ValueError(
                f"These levels make {self.n_codes:,} codes, and at most {_MOST_CODES:,} are "
                "allowed. Split the features between several, in a Grouped."
            )

    @property
    def reach(self) -> Reach:
        return (1.0,) * self.dim


@final
class _FinerGrid(AbstractGrid):
    levels: tuple[int, ...] = eqx.field(static=True)
    axis_name: Hashable | None = eqx.field(static=True)
    reach: Reach = eqx.field(static=True)

    def __init__(self, levels: tuple[int, ...], axis_name: Hashable | None, reach: Reach):
        self.levels, self.axis_name, self.reach = levels, axis_name, reach
