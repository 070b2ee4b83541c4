"""Sums over the rows that each code wins."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from . import kernel
from .chunks import Chunk
from .search import search


class Cells(NamedTuple):
    """Weighted sums of 1, x - c and |x - c|^2 for each code c. Being relative, none cancels.

    Where rows have gaps, `present` is the weight of the rows that have each feature.
    """

    mass: Float[Array, " codes"]
    offset: Float[Array, "codes d"]
    error: Float[Array, " codes"]
    present: Float[Array, "codes d"] | None = None
    memory: kernel.Memory | None = None  # the driver takes it out before it merges


class Won(NamedTuple):
    """A chunk's sums, and each row's squared distance from its winner."""

    cells: Cells
    errors: Float[Array, " rows"]


def nearest_cells(chunk: Chunk, codebook: Float[Array, "codes d"]) -> Won:
    """The sums when the nearest code wins."""
    x, weight, gaps, size, memory = chunk
    if size is None:
        return cells_of(chunk, codebook, search(x, codebook, gaps=gaps)[0][:, 0])
    winner, errors, (mass, offset, error), memory = kernel.sum_cells(
        x, weight, codebook, size, memory, gaps
    )
    present = None
    if gaps:
        present = jax.ops.segment_sum(weight[:, None] * ~jnp.isnan(x), winner, len(codebook))
    return Won(Cells(mass, offset, error, present, memory), errors)


def cells_of(chunk: Chunk, codebook: Float[Array, "codes d"], winner: Int[Array, " rows"]) -> Won:
    """The sums for winners chosen in any way."""
    offset, weight, present = chunk.x - codebook[winner], chunk.weight, None
    if chunk.gaps:
        offset, present = jnp.nan_to_num(offset), weight[:, None] * ~jnp.isnan(offset)
    errors = jnp.sum(offset**2, axis=1)
    terms = Cells(weight, weight[:, None] * offset, weight * errors, present)
    return Won(jax.tree.map(lambda a: jax.ops.segment_sum(a, winner, len(codebook)), terms), errors)
