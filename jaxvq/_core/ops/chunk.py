"""A block of rows on a device, and the sums that are taken over it."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .devices import is_accelerator
from .precision import AnyArray
from .shards import Shards
from .sums import sum_by_code


class Chunk(NamedTuple):
    """Rows, padded to one of a few shapes so that other row counts compile nothing.

    Attributes:
        x: A dense array, or `SparseRows`.
        weight: Zero for the padding. None where all rows are real and weigh the same.
        gaps: Whether `x` may hold NaN for values that are missing.
        size: The number of real rows, which come first. None if all are.
    """

    x: Any
    weight: Any
    gaps: bool = False
    size: Any = None

    def share(self, shards: Shards) -> Self:
        """Inside `by_shard`: with `size` counting only this device's real rows."""
        if self.size is None or not shards.axes:
            return self
        return self._replace(size=jnp.clip(self.size - shards.own * len(self.x), 0, len(self.x)))

    def count_windows(self, rows: int) -> Any:
        """Those that hold a real row; but an accelerator does better with a count that is fixed."""
        return -(-(len(self.x) if self.size is None or is_accelerator() else self.size) // rows)

    def window(self, first: Any, rows: int) -> Self:
        """So many rows from `first` on, as a dense array whose padding repeats a real row."""
        index = first + jnp.arange(rows, dtype=jnp.int32)
        is_real = index < (len(self.x) if self.size is None else self.size)
        index = jnp.where(is_real, index, 0)
        weight = None if self.weight is None else jnp.where(is_real, self.weight[index], 0)
        return type(self)(self.x[index], weight, self.gaps)


class Cells(NamedTuple):
    """Weighted sums of 1, x - c and |x - c|^2 for each code c. Being relative, none cancels.

    Where rows have gaps, `present` is the weight of the rows that have each feature.
    """

    mass: Float[Array, " codes"]
    offset: Float[Array, "codes d"]
    error: Float[Array, " codes"]
    present: Float[Array, "codes d"] | None = None

    @property
    def feature_mass(self) -> Float[Array, "codes _"]:
        """The weight behind the offsets: one column, or one for each feature if there are gaps."""
        return self.mass[:, None] if self.present is None else self.present


class Halves(NamedTuple):
    """Weighted sums of 1 and x - c below, and then above, a plane through each code c; and
    of |x - c|^2 on both sides together."""

    mass: Float[AnyArray, "2 codes"]
    offset: Float[AnyArray, "2 codes d"]
    error: Float[AnyArray, " codes"]


def halves_of(
    chunk: Chunk,
    code: Int[Array, " rows"],
    codebook: Float[Array, "codes d"],
    axes: Float[AnyArray, "codes d"],
) -> Halves:
    """The planes are square to `axes`. A missing value counts as the code's own."""
    offset, weight = chunk.x - codebook[code], chunk.weight
    # Padding, which has no weight, may hold anything.
    offset = jnp.where((weight > 0)[:, None] & ~(chunk.gaps & jnp.isnan(offset)), offset, 0)
    is_upper = jnp.sum(offset * axes[code], axis=1) > 0
    half = jnp.where(code < 0, -1, code + len(codebook) * is_upper)
    terms = weight, weight[:, None] * offset, weight * jnp.sum(offset**2, axis=1)
    sums = sum_by_code(terms, half, 2 * len(codebook))
    mass, offset, error = (a.reshape(2, -1, *a.shape[1:]) for a in sums)
    return Halves(mass, offset, error.sum(axis=0))


def cells_of(
    chunk: Chunk, codebook: Float[Array, "codes d"], winner: Int[Array, " rows"]
) -> tuple[Cells, Float[Array, " rows"]]:
    """The sums for winners chosen in any way, and each row's squared distance from its winner."""
    offset, weight, present = chunk.x - codebook[winner], chunk.weight, None
    if chunk.gaps:
        offset, present = jnp.nan_to_num(offset), weight[:, None] * ~jnp.isnan(offset)
    errors = jnp.sum(offset**2, axis=1)
    terms = Cells(weight, weight[:, None] * offset, weight * errors, present)
    return sum_by_code(terms, winner, len(codebook)), errors
