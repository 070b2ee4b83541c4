"""Rows that are mostly zeros, on a device."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int


@final
class SparseRows(eqx.Module):
    """Row r holds the entries from `starts[r]` up to `stops[r]`. Indexing gives dense rows.

    Attributes:
        owners: The row of each entry. Entries past the last real one are zeros.
        norms: Each row's squared length, in float64.
        longest: No row has more entries than this.
    """

    values: Float[Array, " entries"]
    columns: Int[Array, " entries"]
    owners: Int[Array, " entries"]
    starts: Int[Array, " rows"]
    stops: Int[Array, " rows"]
    norms: Float[Array, " rows"]
    n_features: int = eqx.field(static=True)
    longest: int = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_features

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __getitem__(self, index: Int[Array, "*batch"]) -> Float[Array, "*batch d"]:
        rows = jnp.ravel(index)[:, None]
        entries = self.starts[rows] + jnp.arange(self.longest, dtype=self.starts.dtype)
        values = jnp.where(entries < self.stops[rows], self.values[entries], 0)
        dense = jnp.zeros((len(rows), self.n_features), self.dtype)
        dense = dense.at[jnp.arange(len(rows))[:, None], self.columns[entries]].add(values)
        return dense.reshape(*jnp.shape(index), self.n_features)
