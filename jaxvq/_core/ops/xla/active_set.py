"""The quadratic programme behind the exact encoder, solved in XLA for a tile of rows at once.

With u_y = c_y - x, row x minimises  sum_y p_y (|u_y|^2 + s_y) + (n - 1) |sum_y p_y u_y|^2  over
the simplex; s is the surcharge that a leak puts on a code. Few codes fire, so each row keeps its
support in a few slots. A round adds the best code outside them, takes a Newton step within them,
and drops a code whose probability reaches zero. Rows that run out of slots go on with more.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..arithmetic import with_penalty
from ..control import until_settled
from ..programs import is_traced
from ..tiles import map_tiles, revisit, tile_rows

_ROUNDING = 8  # gaps below this many rounding errors of a row's squared distances count as zero


class _Programme(NamedTuple):
    codes: Float[Array, "codes d"]
    surcharge: Float[Array, " codes"] | None
    n_events: Any
    tolerance: float
    rank: Callable[..., Array]

    def best(self, z: Float[Array, "rows d"], excluded: Array | None = None) -> Int[Array, " rows"]:
        """The code with the least |z - c|^2 + s."""
        return self.rank(*with_penalty(z, self.codes, self.surcharge), excluded, 1, False)[:, 0]

    def cost(self, offset: Float[Array, "*batch d"], index: Int[Array, "*batch"]) -> Array:
        cost = jnp.sum(offset**2, axis=-1)
        return cost if self.surcharge is None else cost + self.surcharge[index]


class _Slots(NamedTuple):
    """Each row's support. A slot is free when its probability is zero."""

    code: Int[Array, "rows slots"]
    p: Float[Array, "rows slots"]
    offsets: Float[Array, "rows slots d"]
    gram: Float[Array, "rows slots slots"]
    cost: Float[Array, "rows slots"]


def solve(
    x: Float[Array, "rows d"],
    codes: Float[Array, "codes d"],
    surcharge: Float[Array, " codes"] | None,
    n_events: Any,
    width: int,
    tolerance: float,
    rank: Callable[..., Array],
) -> tuple[Int[Array, "rows width"], Float[Array, "rows width"]]:
    """The codes that fire and their optimal probabilities, to a duality gap of `tolerance` times
    each row's cost. Empty slots come last, and hold -1.

    `rank` is the search to use, with the arguments of `search.rank`.
    """
    programme = _Programme(codes, surcharge, n_events, tolerance, rank)
    n_codes, n_features = codes.shape
    if width == 1:
        return programme.best(x)[:, None], jnp.ones_like(x[:, :1])
    first, *larger = _capacities(n_events, enough=width)

    def tile(x: Array) -> tuple[Array, Array]:
        index = programme.best(x)[:, None]
        result = _descend(programme, x, index, jnp.ones(index.shape, x.dtype), first)
        for capacity in larger:
            index, p, cramped = result

            def resume(rows: Array, index=index, p=p, capacity=capacity) -> tuple:
                return _descend(programme, x[rows], index[rows], p[rows], capacity)

            result = _widen(index, capacity), _widen(p, capacity), cramped
            result = revisit(cramped, result, resume, group=max(8, rows // 16))
        index, p, _ = result
        order = jax.lax.top_k((p > 0).astype(jnp.float32), width)[1]
        index, p = (jnp.take_along_axis(a, order, axis=1) for a in (index, p))
        return jnp.where(p > 0, index, -1), p

    rows = tile_rows(max(n_codes, first * max(first, n_features)))
    return map_tiles(tile, rows, x)


def _capacities(n_events: Any, enough: int) -> list[int]:
    """Slot counts to try in turn. Supports grow slowly with n, and each count compiles anew."""
    usual = 8 if not is_traced(n_events) and n_events < 8 else 12
    return [size for size in (usual, 32) if 1.5 * size < enough] + [enough]


def _widen(a: Array, capacity: int) -> Array:
    return jnp.pad(a, ((0, 0), (0, capacity - a.shape[1])))


def _descend(
    programme: _Programme,
    x: Float[Array, "rows d"],
    index: Int[Array, "rows _"],
    p: Float[Array, "rows _"],
    capacity: int,
) -> tuple[Int[Array, "rows slots"], Float[Array, "rows slots"], Bool[Array, " rows"]]:
    """Improve p until each row is optimal or needs another slot; say which rows do."""
    codes, n = programme.codes, programme.n_events
    floor = _ROUNDING * jnp.finfo(x.dtype).eps

    def round_(carry: tuple) -> tuple:
        slots, blocked, _, _, count = carry
        firing = slots.p > 0
        mean = jnp.sum(slots.p[..., None] * slots.offsets, axis=1)
        gradient = slots.cost + 2 * (n - 1) * jnp.sum(slots.gram * slots.p[:, None], axis=2)
        level = jnp.sum(slots.p * gradient, axis=1)

        rival = programme.best(x - (n - 1) * mean, jnp.where(firing, slots.code, len(codes)))
        offset = codes[rival] - x
        cost = programme.cost(offset, rival)
        rival_gradient = cost + 2 * (n - 1) * jnp.sum(offset * mean, axis=1)

        spread = jnp.sum(slots.p * slots.cost, axis=1)
        widest = jnp.maximum(cost, jnp.max(jnp.where(firing, slots.cost, 0), axis=1))
        allowed = programme.tolerance * (spread + level) / 2
        allowed += floor * n * jnp.sqrt(spread) * jnp.sqrt(widest)
        unsettled = level - jnp.min(jnp.where(firing, gradient, jnp.inf), axis=1) > allowed
        is_new = ~jnp.any(firing & (slots.code == rival[:, None]), axis=1)
        wanted = is_new & (level - rival_gradient > allowed)
        cramped = wanted & firing.all(axis=1)
        # After a drop the face is solved first, or the dropped code could return for ever.
        enters = wanted & ~cramped & ~blocked
        busy = unsettled | (wanted & ~cramped)

        slot = enters[:, None] & jax.nn.one_hot(jnp.argmin(firing, axis=1), capacity, dtype=bool)
        slots = _admit(slots, slot, rival, offset, cost)
        slope = jnp.where(slot, rival_gradient[:, None], gradient) - level[:, None]
        p, blocked = _newton_step(slots.p, firing | slot, slope, 2 * (n - 1) * slots.gram, spread)
        slots = slots._replace(p=jnp.where(busy[:, None], p, slots.p))
        return slots, blocked, busy, cramped, count + 1

    index, p = _widen(index, capacity), _widen(p, capacity)
    offsets = codes[index] - x[:, None]
    gram = jnp.einsum("rid,rjd->rij", offsets, offsets, precision="highest")
    slots = _Slots(index, p, offsets, gram, programme.cost(offsets, index))
    no = jnp.zeros_like(x[:, 0], bool)
    limit = 50 + 10 * capacity
    slots, _, busy, cramped, _ = until_settled(
        lambda carry: carry[2].any() & (carry[4] < limit), round_, (slots, no, ~no, no, 0)
    )
    return slots.code, slots.p, cramped | busy


def _admit(
    slots: _Slots,
    slot: Bool[Array, "rows slots"],
    index: Int[Array, " rows"],
    offset: Float[Array, "rows d"],
    cost: Float[Array, " rows"],
) -> _Slots:
    """Write one code into each row's marked slot, if it has one."""
    offsets = jnp.where(slot[..., None], offset[:, None], slots.offsets)
    products = jnp.sum(offsets * offset[:, None], axis=2)
    gram = jnp.where(slot[:, :, None], products[:, None, :], slots.gram)
    gram = jnp.where(slot[:, None, :], products[:, :, None], gram)
    index = jnp.where(slot, index[:, None], slots.code)
    return _Slots(index, slots.p, offsets, gram, jnp.where(slot, cost[:, None], slots.cost))


def _newton_step(
    p: Float[Array, "rows slots"],
    active: Bool[Array, "rows slots"],
    slope: Float[Array, "rows slots"],
    hessian: Float[Array, "rows slots slots"],
    size: Float[Array, " rows"],
) -> tuple[Float[Array, "rows slots"], Bool[Array, " rows"]]:
    """Walk towards the minimum over the active slots; say which rows met a wall first."""
    tiny, eps = jnp.finfo(p.dtype).tiny, jnp.finfo(p.dtype).eps
    eye = jnp.eye(p.shape[1], dtype=p.dtype)
    unit = jnp.maximum(size, tiny**0.5)[:, None]
    slope, hessian = jnp.where(active, slope / unit, 0), hessian / unit[..., None]
    # Steps sum to zero, so adding a constant changes none, but it makes the matrix definite for
    # affinely independent codes. For dependent ones the ridge turns the step along the null space.
    matrix = (hessian + 1) * (1 + 4 * p.shape[1] * eps * eye)
    matrix = jnp.where(active[:, :, None] & active[:, None, :], matrix, eye)
    sides = jnp.stack([slope, active.astype(p.dtype)], axis=2)
    downhill, uniform = jnp.unstack(_solve_definite(matrix, sides), axis=2)
    step = uniform * (downhill.sum(axis=1) / uniform.sum(axis=1))[:, None] - downhill
    step = step - p * step.sum(axis=1, keepdims=True)

    curvature = jnp.sum(step * jnp.sum(hessian * step[:, None], axis=2), axis=1)
    ideal = jnp.maximum(-jnp.sum(slope * step, axis=1), 0) / jnp.maximum(curvature, tiny**0.5)
    room = jnp.where(step < 0, p / -step, jnp.inf)
    length = jnp.minimum(ideal, room.min(axis=1))[:, None]
    wall = room <= length
    p = jnp.where(wall, 0, jnp.maximum(p + length * step, 0))
    return p / p.sum(axis=1, keepdims=True), wall.any(axis=1)


def _solve_definite(
    matrix: Float[Array, "rows slots slots"], sides: Float[Array, "rows slots 2"]
) -> Float[Array, "rows slots 2"]:
    """Gauss-Jordan elimination across all rows at once: far quicker than a LAPACK call each."""
    size = matrix.shape[1]
    table = jnp.concatenate([matrix, sides], axis=2).transpose(1, 2, 0)
    least = jnp.finfo(matrix.dtype).eps

    def eliminate(k: Array, table: Array) -> Array:
        row = table[k] / jnp.maximum(table[k, k], least)
        return jnp.where(
            (jnp.arange(size) == k)[:, None, None], row, table - table[:, k, None] * row
        )

    return jax.lax.fori_loop(0, size, eliminate, table)[:, size:].transpose(2, 0, 1)
