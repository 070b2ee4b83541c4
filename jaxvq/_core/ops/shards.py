"""Work on rows that lie on several devices, where they lie."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Int, PyTree

from .programs import split


class Shards(NamedTuple):
    """The named axes over which the rows are dealt out, as one device sees them; none if whole."""

    axes: tuple[Hashable, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(jax.lax.axis_size(axis) for axis in self.axes)

    @property
    def own(self) -> Int[Array, ""] | int:
        return jax.lax.axis_index(self.axes) if self.axes else 0

    def sum(self, tree: PyTree) -> Any:
        return jax.lax.psum(tree, self.axes) if self.axes else tree

    def stack(self, part: Array) -> Array:
        """Every device's small array. By a sum, which tells `shard_map` that all hold the same."""
        if not self.axes:
            return part[None]
        return self.sum(jnp.zeros((self.size, *part.shape), part.dtype).at[self.own].set(part))

    def take(self, rows: Any, index: Int[Array, "*batch"]) -> Array:
        """The rows with these numbers, counted across all devices."""
        if not self.axes:
            return rows[index]
        local = index - self.own * len(rows)
        is_here = jnp.expand_dims((local >= 0) & (local < len(rows)), range(1 - rows.ndim, 0))
        return self.sum(jnp.where(is_here, rows[local.clip(0, len(rows) - 1)], 0))


def by_shard(
    function: Callable[..., tuple[Any, Any]], rows: Any, *shared: Any, batch_axes: int = 1
) -> tuple[Any, Any]:
    """`function(shards, rows, *shared)` on each device's share of the arrays in `rows`.

    It returns a pair: results for each row, which stay dealt out, and results that it has made the
    same on all devices. Off a mesh, and inside a `shard_map`, the function is simply called.
    """
    (dealt, outline), (whole, shared_outline) = split(rows), split(shared)
    if all(isinstance(a, np.ndarray | np.generic) for a in dealt + whole):
        return function(Shards(), rows, *shared)
    types = [jax.typeof(a).sharding for a in dealt + whole]
    mesh = next((t.mesh for t in types if not t.mesh.empty), None)
    kinds = {} if mesh is None else dict(zip(mesh.axis_names, mesh.axis_types, strict=True))
    manual = jax.sharding.get_abstract_mesh().manual_axes
    free = {axis: kind for axis, kind in kinds.items() if axis not in manual}
    is_dealt_out = AxisType.Auto in free.values() or any(any(t.spec) for t in types)
    if mesh is None or not is_dealt_out:
        return function(Shards(), rows, *shared)

    # Explicit axes show in the rows' type. Auto axes do not, so all that divide the rows are used.
    stated = [_names(part) for part in (*types[0].spec, *[None] * batch_axes)[:batch_axes]]
    parts = list(stated)
    for axis in (axis for axis, kind in free.items() if kind == AxisType.Auto and parts):
        if len(dealt[0]) % math.prod(mesh.shape[name] for name in (*parts[0], axis)) == 0:
            parts[0] += (axis,)
    shards, spec = Shards(sum(parts, ())), _spec(parts)

    if AxisType.Explicit in free.values():
        dealt = [jax.reshard(a, NamedSharding(mesh, _spec(stated[: a.ndim]))) for a in dealt]
        whole = [jax.reshard(a, NamedSharding(mesh, P())) for a in whole]

    def on_device(dealt: list, whole: list) -> tuple:
        return tuple(map(split, function(shards, outline.fill(dealt), *shared_outline.fill(whole))))

    results = jax.shard_map(
        on_device,
        mesh=mesh,
        in_specs=([spec if a.ndim else P() for a in dealt], P()),
        out_specs=(spec, P()),
        axis_names=frozenset(free if manual else ()),  # by default, all that no vmap has taken
        check_vma=False,  # users' encoders and rules need not be written for it
    )(dealt, whole)
    per_row, common = (skeleton.fill(arrays) for arrays, skeleton in results)
    return per_row, common


def map_shards(function: Callable[..., Any], rows: Any, *shared: Any) -> Any:
    """`function(rows, *shared)`, for a function that treats each row by itself."""
    return by_shard(lambda _, *given: (function(*given), None), rows, *shared)[0]


def sum_shards(function: Callable[..., Any], rows: Any, *shared: Any) -> Any:
    """`function(rows, *shared)`, for a function that gives sums over the rows."""
    return by_shard(lambda shards, *given: (None, shards.sum(function(*given))), rows, *shared)[1]


def take_rows(rows: Any, index: Int[Any, "*batch"]) -> Any:
    """`rows[index]` on every device, which moves only the rows that are taken."""
    return by_shard(lambda shards, *given: (None, shards.take(*given)), rows, index)[1]


def _names(part: Any) -> tuple:
    return () if part is None else part if isinstance(part, tuple) else (part,)


def _spec(parts: list[tuple]) -> P:
    return P(*(part or None for part in parts))
