"""Statistics of rows, and how those of two sets of rows combine."""

from typing import Any, Self, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..ops import AnyArray, Chunk, Shards, array_module, control, largest_places

_FARTHEST_ROWS = 32


@final
class Farthest(eqx.Module):
    """The worst-served rows, worst first: the places to put codes that never fire."""

    rows: Float[Array, "few d"]
    error: Float[Array, " few"]
    weight: Float[Array, " few"] | None = None

    @classmethod
    def of(cls, chunk: Chunk, error: Float[Array, " rows"], usage: Float[Array, " codes"]) -> Self:
        """None are sought in a chunk that uses every code, since then no code is dead."""

        none = jnp.zeros((min(_FARTHEST_ROWS, len(error)), chunk.x.shape[1]), chunk.x.dtype)
        empty = cls(none, none[:, 0].astype(error.dtype), none[:, 0].astype(chunk.weight.dtype))
        return control.cond(~usage.all(), lambda: cls.among(chunk, error), lambda: empty)

    @classmethod
    def among(cls, chunk: Chunk, error: Float[Array, " rows"]) -> Self:
        return cls(
            chunk.x, array_module(error).where(chunk.weight > 0, error, 0), chunk.weight
        ).worst()

    def repair(
        self, codebook: Float[AnyArray, "codes d"], dead: Bool[Array, " codes"]
    ) -> tuple[Float[Array, "codes d"], Bool[Array, " codes"]]:
        """Move dead codes onto these rows, as far as they go. Also says which codes moved."""
        xp = array_module(self, codebook, dead)
        turn = xp.cumsum(dead) - 1
        place = xp.minimum(turn, len(self.error) - 1)
        moved, rows = dead & (turn == place) & (self.error[place] > 0), self.rows[place]
        return xp.where(moved[:, None] & ~xp.isnan(rows), rows, codebook), moved

    def withdrawn(
        self, codebook: AnyArray, count: Any, mass: Array, offset: Array
    ) -> tuple[Any, Any]:
        """Each code's mass and summed offsets, without the first `count` of these rows."""
        xp, given = array_module(self, codebook), (self.rows, self.weight, self.error)
        scan = control.scan_in_numpy if xp is np else control.scan

        def withdraw(sums: tuple, place: Any) -> tuple[tuple, Any]:
            row, weight, error = (a[place] for a in given)  # pyright: ignore[reportOptionalSubscript]
            apart = xp.nan_to_num(row - codebook)
            is_own = xp.arange(len(codebook)) == xp.argmin(xp.sum(apart**2, axis=1))
            share = (
                xp.where((place < count) & (error > 0), weight, 0)
                * is_own[:, None]
                * ~xp.isnan(row)
            )
            share = xp.where(share < 0.999 * sums[0], share, 0)  # no cell is left empty
            return (sums[0] - share, sums[1] - share * apart), place

        places = np.arange(len(self.error) if xp is jnp else min(count, len(self.error)))
        return scan(withdraw, (mass + 0 * offset, offset), places)[0]

    def worst(self) -> Self:
        index = largest_places(self.error, min(_FARTHEST_ROWS, len(self.error)))
        weight = None if self.weight is None else self.weight[index]
        return type(self)(self.rows[index], self.error[index], weight)


def merge(left: Any, right: Any) -> Any:
    """The statistics of two sets of rows together."""

    def join(a: Any, b: Any) -> Any:
        if isinstance(a, Farthest):
            return jax.tree.map(lambda a, b: array_module(a, b).concatenate([a, b]), a, b).worst()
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
