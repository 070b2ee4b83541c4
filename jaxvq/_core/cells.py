"""Sums over the rows that each code wins."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .source import Chunk


class Cells(NamedTuple):
    """Weighted sums of 1, x - c and |x - c|^2 for each code c. Being relative, none cancels."""

    mass: Float[Array, " codes"]
    offset: Float[Array, "codes d"]
    error: Float[Array, " codes"]

    @classmethod
    def of(
        cls, chunk: Chunk, codebook: Float[Array, "codes d"], winner: Int[Array, " rows"]
    ) -> tuple[Self, Float[Array, " rows"]]:
        """The sums, and each row's squared distance from its winner."""
        offset = chunk.x - codebook[winner]
        error = jnp.sum(offset**2, axis=1)
        terms = chunk.weight, chunk.weight[:, None] * offset, chunk.weight * error
        return cls(*(jax.ops.segment_sum(term, winner, len(codebook)) for term in terms)), error
