"""The factorial partition: groups of codes that fire independently of each other."""

from collections.abc import Iterator, Sequence
from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .encoders import Encoder
from .exact import is_exact
from .keys import split_key, with_key


@final
class Factorial(eqx.Module):
    """K equal groups of consecutive codes, each with its own encoder and 1/K of the probability.

    Attributes:
        encoders: One parametric encoder per group.
        blocks: The features that each group sees. None shows all of them to every group.
    """

    encoders: tuple[Encoder, ...]
    blocks: tuple[tuple[int, ...], ...] | None = eqx.field(static=True)

    def __init__(self, encoders: Sequence[Encoder], blocks: Sequence[Sequence[int]] | None = None):
        if any(map(is_exact, encoders)):
            raise ValueError(
                "The exact encoder cannot be split into groups, since their optima depend on each "
                "other. Use a parametric encoder, or one group."
            )
        if blocks is not None and len(blocks) != len(encoders):
            raise ValueError(f"Expected {len(encoders)} blocks, one per group; got {len(blocks)}.")
        self.encoders = tuple(encoders)
        self.blocks = None if blocks is None else tuple(tuple(map(int, b)) for b in blocks)

    def __call__(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        *,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "rows codes"]:
        parts = [
            with_key(encoder, own_key)(x[:, features], codebook[codes][:, features])
            for encoder, own_key, (codes, features) in zip(
                self.encoders,
                split_key(key, len(self.encoders)),
                partition(codebook.shape, len(self.encoders), self.blocks),
                strict=True,
            )
        ]
        return jnp.concatenate(parts, axis=1) / len(parts)


def partition(
    shape: tuple[int, ...], n_groups: int, blocks: Sequence[Sequence[int]] | None
) -> Iterator[tuple[slice, slice | np.ndarray]]:
    """The codes and the features of each group, for a codebook of this shape."""
    n_codes, n_features = shape
    if n_codes % n_groups:
        raise ValueError(f"{n_codes} codes do not split into {n_groups} equal groups.")
    if blocks is not None and len(blocks) != n_groups:
        raise ValueError(f"Expected {n_groups} blocks, one per group; got {len(blocks)}.")
    size = n_codes // n_groups
    for k in range(n_groups):
        if blocks is not None and not (len(blocks[k]) and set(blocks[k]) <= set(range(n_features))):
            raise ValueError(f"Block {k} must list features from 0 to {n_features - 1}.")
        yield (
            slice(k * size, (k + 1) * size),
            slice(None) if blocks is None else np.array(blocks[k]),
        )
