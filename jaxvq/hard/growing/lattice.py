"""A hypercubic map whose sides are data, so that they can change under `jit`."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..._core.ops import AnyArray
from ..neighbourhoods import neighbourhood
from .growth import PaddedNetwork, distances_in_use, drawn, padded


class Lattice(NamedTuple):
    """The units fill the first slots in row-major order. An axis not yet in use has length 1."""

    prototypes: Float[Array, "capacity d"]
    shape: Int[Array, " axes"]
    cells: Int[Array, "axes capacity"]
    used: Bool[Array, " capacity"]

    @classmethod
    def of(cls, start: Float[AnyArray, "first d"], shape: list[int], capacity: int) -> Self:
        sides = np.array(shape, np.int32)
        return cls(*map(jnp.asarray, (padded(start, capacity), sides, *_layout(sides, capacity))))

    @property
    def size(self) -> Int[Array, ""]:
        return self.shape.prod()

    @property
    def may_lengthen(self) -> Bool[Array, " axes"]:
        """The axes along which one more slice would fit."""
        return self.size + self.size // self.shape <= len(self.used)

    def slots(self, cells: Int[Array, "axes n"]) -> Int[Array, " n"]:
        """Where these cells are kept. One beyond the border stands for the nearest on it."""
        inside = jnp.clip(cells, 0, self.shape[:, None] - 1)
        return jnp.sum(inside * _strides(self.shape)[:, None], axis=0)

    def hops(self, slot: Int[Array, ""]) -> Int[Array, " capacity"]:
        return jnp.abs(self.cells - self.cells[:, slot, None]).sum(axis=0)

    def adapt(
        self, v: Float[Array, " d"], rate: Float[AnyArray, ""], width: Float[AnyArray, ""]
    ) -> tuple[Self, Int[Array, ""]]:
        """Kohonen's step with a Gaussian of the hops, and its winner."""
        winner = jnp.argmin(distances_in_use(self.prototypes, self.used, v))
        psi = neighbourhood("gaussian", self.hops(winner).astype(v.dtype), width)
        return self._replace(prototypes=drawn(self.prototypes, v, psi * rate)), winner

    def lengthened(self, axis: Int[Array, ""], after: Int[Array, ""]) -> Self:
        """With a slice of midpoints after slice `after` of the axis; after the last, a copy."""
        along = jnp.arange(len(self.shape)) == axis
        cells, used = _layout(self.shape + along, len(self.used))
        low, high = (
            self.prototypes[self.slots(cells - along[:, None] * (cells > last_kept))]
            for last_kept in (after, after + 1)
        )
        return type(self)((low + high) / 2, self.shape + along, cells, used)

    def padded(self) -> PaddedNetwork:
        hops = sum(abs(axis - axis[:, None]) for axis in self.cells)
        return PaddedNetwork.of(self.prototypes, self.used, hops == 1, self.shape)


def _strides(shape: Int[AnyArray, " axes"]) -> Int[AnyArray, " axes"]:
    return shape.prod(dtype=shape.dtype) // shape.cumprod(dtype=shape.dtype)


def _layout(
    shape: Int[AnyArray, " axes"], capacity: int
) -> tuple[Int[Array, "axes capacity"], Bool[Array, " capacity"]]:
    slots = np.arange(capacity, dtype=np.int32)
    cells = slots // _strides(shape)[:, None] % shape[:, None]
    return jnp.asarray(cells), jnp.asarray(slots < shape.prod())
