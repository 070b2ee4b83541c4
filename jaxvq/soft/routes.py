"""The two routes through a model: by lists of the codes that fire, or by the whole table.

The lists have a fixed width, and the rows that overflow it go by the table, so the answer never
depends on how many codes fire. Either way memory is bounded, under `jax.grad` too.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from .._core.ops import (
    CHUNK_ELEMENTS,
    Chunk,
    Firing,
    control,
    flagged_rows,
    is_accelerator,
    list_cost,
    revisit,
    tile_rows,
    zeros_of,
)
from .coordinates import plain
from .encoders import PiecewiseLinearEncoder
from .stage import AbstractModel, Stage

Summarise = Callable[[list[Stage], Float[Array, " rows"] | None], Any]
"""From some rows' stages and weights to a pytree of weighted sums."""

_PROBE_ROWS = 32
_GROUPS = 32  # into which a batch's overflowing rows may fall
_LEAST_GROUP = 64


def sum_stages(
    summarise: Summarise,
    model: AbstractModel,
    chunk: Chunk,
    key: PRNGKeyArray | None = None,
    gradient_of: Callable[[Any], Array] | None = None,
) -> Any:
    """The sums over one device's rows; with `gradient_of`, also that gradient of them, by the
    plain weights.

    That must be linear in the sums. Taken inside each route, it spares the table's second pass.
    """
    (x, weight), model = chunk[:2], plain(model)

    def summed(function: Callable[[AbstractModel], tuple[Any, Any]]) -> tuple[Any, Any]:
        if gradient_of is None:
            return function(model)

        def value(model: AbstractModel, of: Callable = gradient_of) -> tuple[Array, Any]:
            sums, overflows = function(model)
            return of(sums), (sums, overflows)

        gradient, (sums, overflows) = eqx.filter_grad(value, has_aux=True)(model)
        return (sums, gradient), overflows

    def by_table(x: Array, weight: Array | None, key: PRNGKeyArray | None) -> Any:
        return summed(lambda model: (summarise(model.stages(x, key), weight), None))[0]

    def all_by_table() -> Any:
        most = max(CHUNK_ELEMENTS // len(model.codes), tile_rows(len(model.codes)))
        if len(x) <= most:
            return by_table(x, weight, key)
        return _sum_groups(by_table, chunk, key, jnp.arange(len(x)), len(x), most)

    def from_lists(model: AbstractModel) -> tuple[Any, Bool[Array, " rows"] | None]:
        (stage,) = model.stages(x, key, listed=True)
        if not _may_overflow(stage):
            return summarise([stage], weight), None
        is_listed = stage.firing.is_listed  # pyright: ignore[reportAttributeAccessIssue]
        kept = is_listed.astype(x.dtype) if weight is None else is_listed * weight
        return summarise([stage], kept), ~is_listed

    def by_lists() -> Any:
        sums, overflows = summed(from_lists)
        if overflows is None:
            return sums

        def with_the_rest() -> Any:
            size = _group_size(len(x), len(model.codes))
            rest = _sum_groups(by_table, chunk, key, *flagged_rows(overflows), size)
            return jax.tree.map(jnp.add, sums, rest)

        return control.cond(overflows.any(), with_the_rest, lambda: sums)

    # Such an encoder's rows seldom overflow a CPU's lists, and a third route is slow to compile.
    if isinstance(getattr(model, "encoder", None), PiecewiseLinearEncoder) and not is_accelerator():
        firing = jax.eval_shape(lambda: model.stages(x, key, listed=True)[0].firing)
        return by_lists() if isinstance(firing, Firing) else all_by_table()
    probe = jax.lax.stop_gradient(x[:: -(-len(x) // _PROBE_ROWS)])
    stage = model.stages(probe, key, listed=True)[0]
    if not isinstance(stage.firing, Firing):
        return all_by_table()
    if not _may_overflow(stage):
        return by_lists()
    # Lists pay if the rows that they spare the table outweigh their own cost.
    cost = list_cost(stage.firing.n_codes, stage.firing.code.shape[1])
    return control.either(stage.firing.is_listed.mean() > cost, by_lists, all_by_table)


def map_stages(
    function: Callable[[Stage], Any], model: AbstractModel, x: Float[Array, "rows d"]
) -> Any:
    """A result for each of one device's rows, from the last stage. It has no reverse derivative."""
    model = plain(model)
    stage = model.stages(x, listed=True)[-1]
    if not _may_overflow(stage):
        return function(stage)
    overflows = ~stage.firing.is_listed  # pyright: ignore[reportAttributeAccessIssue]
    return revisit(
        overflows,
        function(stage),
        lambda rows: function(model.stages(x[rows])[-1]),
        max(_LEAST_GROUP, tile_rows(len(model.codes))),
    )


def _may_overflow(stage: Stage) -> bool:
    return isinstance(stage.firing, Firing) and stage.firing.may_overflow


def _group_size(n_rows: int, n_codes: int) -> int:
    """Each group is a branch, so where tiles are large there are fewer groups."""
    size = max(_LEAST_GROUP, -(-n_rows // _GROUPS), min(n_rows, tile_rows(n_codes)) // 8)
    return min(size, tile_rows(n_codes // 16 + 1))


def _sum_groups(
    by_table: Callable, chunk: Chunk, key: PRNGKeyArray | None, order: Array, count: Any, most: int
) -> Any:
    """The sums over the first `count` rows of `order`, at most so many at a time."""
    n_groups = -(-len(order) // most)
    size = -(-len(order) // n_groups)

    def group(first: Array) -> Any:
        places = first + jnp.arange(size)
        rows = order[jnp.minimum(places, count - 1)]
        weight = (places < count) * (1 if chunk.weight is None else chunk.weight[rows])
        own_key = None if key is None else jax.random.fold_in(key, first)
        return by_table(chunk.x[rows], weight.astype(chunk.x.dtype), own_key)

    group = jax.jit(group)  # traced once, for its shapes and for the loop

    @jax.checkpoint  # or a gradient would keep every group's table
    def add(total: Any, first: Array) -> tuple[Any, None]:
        def more() -> Any:
            return jax.tree.map(jnp.add, total, group(first))

        is_whole = isinstance(count, int)  # then no group is empty
        return more() if is_whole else control.either(first < count, more, lambda: total), None

    firsts = size * jnp.arange(n_groups)
    return control.scan(add, zeros_of(jax.eval_shape(group, firsts[0])), firsts)[0]
