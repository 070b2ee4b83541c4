"""A block of rows on a device, and the sums that are taken over it."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .arithmetic import matmul, scatter_of_codes
from .precision import cast_floats
from .shards import Shards
from .tiles import sum_tiles

_COUNTED_ROWS = 2**20  # a float32 count that grows by ones would stop at 2^24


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


def cells_of(
    chunk: Chunk, codebook: Float[Array, "codes d"], winner: Int[Array, " rows"]
) -> tuple[Cells, Float[Array, " rows"]]:
    """The sums for winners chosen in any way, and each row's squared distance from its winner."""
    offset, weight, present = chunk.x - codebook[winner], chunk.weight, None
    if chunk.gaps:
        offset, present = jnp.nan_to_num(offset), weight[:, None] * ~jnp.isnan(offset)
    errors = jnp.sum(offset**2, axis=1)
    terms = Cells(weight, weight[:, None] * offset, weight * errors, present)
    return jax.tree.map(lambda a: sum_by_code(a, winner, len(codebook)), terms), errors


def sum_by_code(
    terms: Float[Array, "rows ..."], code: Int[Array, " rows"], n_codes: int
) -> Float[Array, "codes ..."]:
    return sum_tiles(lambda a, b: jax.ops.segment_sum(a, b, n_codes), _COUNTED_ROWS, terms, code)


class Mixtures(NamedTuple):
    """What rows that each fire several codes, with probabilities p, add up to.

    Attributes:
        spread: Each row's expected squared distance from the code that fires, surcharge included.
        miss: Each row's squared distance from its mean code.
        usage, pairs, pull: The weighted sums of p, p p^T and p x^T.
    """

    spread: Float[Array, " rows"]
    miss: Float[Array, " rows"]
    usage: Float[Array, " codes"]
    pairs: Float[Array, "codes codes"]
    pull: Float[Array, "codes d"]


def mixtures_of(
    chunk: Chunk,
    codebook: Float[Array, "codes d"],
    p: Float[Array, "rows codes"],
    surcharge: Float[Array, " codes"] | None = None,
) -> Mixtures:
    """The sums for probabilities chosen in any way, in the widest float that JAX has."""
    x, weight, codebook, p = cast_floats((chunk.x, chunk.weight, codebook, p), float)
    p = p / p.sum(axis=1, keepdims=True)
    miss = jnp.sum((x - matmul(p, codebook)) ** 2, axis=1)
    spread = miss + scatter_of_codes(p, codebook)
    if surcharge is not None:
        spread += matmul(p, surcharge)
    return Mixtures(spread, miss, *moments_of(x, p, weight))


def moments_of(
    x: Float[Array, "rows d"], p: Float[Array, "rows codes"], weight: Float[Array, " rows"]
) -> tuple[Float[Array, " codes"], Float[Array, "codes codes"], Float[Array, "codes d"]]:
    weighted = (p * weight[:, None]).T
    return weighted.sum(axis=1), matmul(weighted, p), matmul(weighted, x)
