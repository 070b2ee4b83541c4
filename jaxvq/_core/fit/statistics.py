"""Statistics of rows, and how those of two sets of rows combine."""

from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from ..ops import Chunk, Shards, control

_FARTHEST_ROWS = 32


@final
class Farthest(eqx.Module):
    """The worst-served rows, worst first: the places to put codes that never fire."""

    rows: Float[Array, "few d"]
    error: Float[Array, " few"]

    @classmethod
    def of(cls, chunk: Chunk, error: Float[Array, " rows"], usage: Float[Array, " codes"]) -> Self:
        """None are sought in a chunk that uses every code, since then no code is dead."""

        def seek() -> Self:
            return cls(chunk.x, jnp.where(chunk.weight > 0, error, 0)).worst()

        none = jnp.zeros((min(_FARTHEST_ROWS, len(error)), chunk.x.shape[1]), chunk.x.dtype)
        return control.cond(~usage.all(), seek, lambda: cls(none, none[:, 0].astype(error.dtype)))

    def repair(
        self, codebook: Float[Array, "codes d"], dead: Bool[Array, " codes"]
    ) -> tuple[Float[Array, "codes d"], Bool[Array, " codes"]]:
        """Move dead codes onto these rows, as far as they go. Also says which codes moved."""
        turn = jnp.cumsum(dead) - 1
        moved, rows = dead & (turn < len(self.error)) & (self.error[turn] > 0), self.rows[turn]
        return jnp.where(moved[:, None] & ~jnp.isnan(rows), rows, codebook), moved

    def worst(self) -> Self:
        count = min(_FARTHEST_ROWS, len(self.error))
        scaled = self.error / jnp.maximum(self.error.max(), jnp.finfo(self.error.dtype).tiny)
        _, index = jax.lax.top_k(scaled.astype(jnp.float32), count)  # quick only in float32
        return type(self)(self.rows[index], self.error[index])


def merge(left: Any, right: Any) -> Any:
    """The statistics of two sets of rows together."""

    def join(a: Any, b: Any) -> Any:
        if isinstance(a, Farthest):
            return jax.tree.map(lambda a, b: jnp.concatenate([a, b]), a, b).worst()
        return a + b

    return jax.tree.map(join, left, right, is_leaf=_is_farthest)


def merge_stacked(stacked: Any) -> Any:
    """The same for any number of sets, whose statistics lie along a first axis."""

    def join(node: Any) -> Any:
        if isinstance(node, Farthest):
            return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:]), node).worst()
        return node.sum(axis=0)

    return jax.tree.map(join, stacked, is_leaf=_is_farthest)


def merge_shards(shards: Shards, part: Any) -> Any:
    """The same across devices, inside `by_shard`."""

    def join(node: Any) -> Any:
        if isinstance(node, Farthest):
            return merge_stacked(jax.tree.map(shards.stack, node))
        return shards.sum(node)

    return jax.tree.map(join, part, is_leaf=_is_farthest) if shards.axes else part


def _is_farthest(node: Any) -> bool:
    return isinstance(node, Farthest)
