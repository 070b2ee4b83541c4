"""Each row's two lowest scores on a Hopper GPU, with no rows-by-codes table in memory.

A block has three warpgroups. One streams tiles of codes into shared memory. The other two have half
of the block's rows each and take turns on the tensor cores: one ranks while the other multiplies.

Ranking is elementwise until the last tile. A lane is every eighth code, which for a given row stays
in one thread. Each lane ranks only the minimum of each span of codes, and keeps a copy of its best
span, to look inside at the end. That spares an index and a runner-up for every score.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Float32, Int32

_ROWS = 128  # to a warpgroup
_BLOCK = 2 * _ROWS
_TILE = 128  # codes to a product
_SPAN = 32  # codes; twice as many would spill registers
_LANES = 8
_STAGES = 4


def two_lowest(
    rows: Float[Array, "rows d"],
    codes: Float[Array, "codes d"],
    bias: Float32[Array, " codes"],
    *,
    interpret: Any = None,
) -> tuple[Int32[Array, " rows"], Float32[Array, " rows"], Float32[Array, " rows"]]:
    """For the scores `bias + rows @ codes.T`: each row's first argmin, minimum and runner-up.

    Both operands are float16, or both bfloat16. Products are summed in float32, and the bias is
    added last. The runner-up is the lowest score of any other code, or infinity if there is none.
    The index names a real code whatever the input. `interpret` takes Pallas's
    `InterpretGPUParams`, to run on a CPU.
    """
    (n_rows, d), n_codes = rows.shape, len(codes)
    depth = max(16, pl.next_power_of_2(d)) if d <= 128 else 64  # features to a product
    rows, codes = _pad(rows, (_BLOCK, depth), 0), _pad(codes, (_TILE, depth), 0)
    swizzle = min(128, 2 * depth)
    transforms = plgpu.TilingTransform((8, swizzle // 2)), plgpu.SwizzleTransform(swizzle)
    row_slots = min(_STAGES, rows.shape[1] // depth)
    shared = _Shared(
        rows=plgpu.SMEM((row_slots, _BLOCK, depth), rows.dtype, transforms=transforms),
        codes=plgpu.SMEM((_STAGES, _TILE, depth), rows.dtype, transforms=transforms),
        bias=plgpu.SMEM((_STAGES, _TILE), jnp.float32),
        rows_ready=plgpu.Barrier(num_barriers=row_slots),
        codes_ready=plgpu.Barrier(num_arrivals=2, num_barriers=_STAGES),
        free=plgpu.Barrier(num_arrivals=2, num_barriers=_STAGES),
        turn=plgpu.Barrier(num_barriers=2),
    )
    search = plgpu.kernel(
        functools.partial(_kernel, n_codes),
        out_type=[jax.ShapeDtypeStruct((len(rows),), dtype) for dtype in ("i4", "f4", "f4")],
        scratch_types=tuple(shared),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
        grid=(len(rows) // _BLOCK,),
        grid_names=("block",),
        num_threads=3,
        thread_name="warpgroup",
        kernel_name="two_lowest",
        interpret=interpret,
    )
    index, lowest, runner_up = search(rows, codes, _pad(bias, (_TILE,), jnp.inf))
    return index[:n_rows], lowest[:n_rows], runner_up[:n_rows]


def _pad(array: Array, multiples: tuple[int, ...], value: float) -> Array:
    widths = [(0, -size % multiple) for size, multiple in zip(array.shape, multiples, strict=True)]
    return jnp.pad(array, widths, constant_values=value)


class _Shared(NamedTuple):
    """A ring of slots in shared memory, and its barriers. Rows that fit are loaded only once."""

    rows: Any
    codes: Any
    bias: Any
    rows_ready: Any
    codes_ready: Any
    free: Any
    turn: Any


class _Ranking(NamedTuple):
    """For each row and lane, the two lowest values so far, and where the first was."""

    lowest: Float32[Array, "rows lanes"]
    runner_up: Float32[Array, "rows lanes"]
    place: Int32[Array, "rows lanes"]

    def admit(self, value: Float32[Array, "rows lanes"], place: Array | int) -> "_Ranking":
        return _Ranking(
            jnp.minimum(self.lowest, value),
            jnp.minimum(self.runner_up, jnp.maximum(self.lowest, value)),
            jnp.where(value < self.lowest, _fill(place, jnp.int32), self.place),
        )


def _kernel(n_codes: int, rows: Any, codes: Any, bias: Any, *refs: Any) -> None:
    results, shared = refs[:3], _Shared(*refs[3:])
    warpgroup, first_row = lax.axis_index("warpgroup"), lax.axis_index("block") * _BLOCK
    depth = shared.codes.shape[2]
    n_tiles, n_steps = codes.shape[0] // _TILE, codes.shape[1] // depth
    rows_stay = n_steps <= _STAGES

    def fetch(count: Array, _: None) -> None:
        tile, step, slot = count // n_steps, count % n_steps, count % _STAGES
        some_codes, features = pl.ds(tile * _TILE, _TILE), pl.ds(step * depth, depth)
        pl.when(count >= _STAGES)(lambda: plgpu.barrier_wait(shared.free.at[slot]))

        @pl.when(tile == 0 if rows_stay else True)
        def _() -> None:
            source = rows.at[pl.ds(first_row, _BLOCK), features]
            plgpu.copy_gmem_to_smem(source, shared.rows.at[slot], shared.rows_ready.at[slot])

        ready = shared.codes_ready.at[slot]
        plgpu.copy_gmem_to_smem(codes.at[some_codes, features], shared.codes.at[slot], ready)
        plgpu.copy_gmem_to_smem(bias.at[some_codes], shared.bias.at[slot], ready)

    def multiply(tile: Array, total: Any) -> Float32[Array, "rows tile"]:
        @pl.loop(jnp.int32(0), jnp.int32(n_steps))
        def _(step: Array) -> None:
            count = tile * n_steps + step
            slot = count % _STAGES
            row_slot = step if rows_stay else slot

            # A slot is freed a step late, because ranking still needs its bias.
            @pl.when((count > 0) & (count - 1 + _STAGES < n_tiles * n_steps))
            def _() -> None:
                plgpu.barrier_arrive(shared.free.at[(count - 1) % _STAGES])

            @pl.when(tile == 0 if rows_stay else True)
            def _() -> None:
                plgpu.barrier_wait(shared.rows_ready.at[row_slot])

            own_rows = shared.rows.at[row_slot, pl.ds(warpgroup * _ROWS, _ROWS)]
            plgpu.barrier_wait(shared.codes_ready.at[slot])
            plgpu.barrier_wait(shared.turn.at[warpgroup])
            plgpu.wgmma(total, own_rows, shared.codes.at[slot].transpose((1, 0)))
            plgpu.barrier_arrive(shared.turn.at[1 - warpgroup])
            plgpu.wgmma_wait(0)

        return total[...]

    def rank(tile: Array, state: tuple[_Ranking, list[Array]]) -> tuple[_Ranking, list[Array]]:
        ranking, best_span = state
        total = plgpu.WGMMAAccumulatorRef((_ROWS, _TILE), jnp.float32)
        products = pl.run_scoped(functools.partial(multiply, tile), total)
        offsets = shared.bias[((tile + 1) * n_steps - 1) % _STAGES]
        offsets = plgpu.layout_cast(offsets, plgpu.Layout.WGMMA.reduce(0))
        scores = products + _spread(offsets, products.shape, 1)
        for start in range(0, _TILE, _SPAN):
            span = [scores[:, at : at + _LANES] for at in range(start, start + _SPAN, _LANES)]
            least = functools.reduce(jnp.minimum, span)
            better = least < ranking.lowest
            best_span = [jnp.where(better, *pair) for pair in zip(span, best_span, strict=True)]
            ranking = ranking.admit(least, tile * _TILE + start)
        plgpu.commit_smem()  # The bias must have been read before a copy overwrites it.
        return ranking, best_span

    @pl.when(warpgroup == 2)
    def _() -> None:
        plgpu.set_max_registers(24, action="decrease")
        lax.fori_loop(jnp.int32(0), jnp.int32(n_tiles * n_steps), fetch, None)

    @pl.when(warpgroup < 2)
    def _() -> None:
        plgpu.set_max_registers(240, action="increase")
        pl.when(warpgroup == 1)(lambda: plgpu.barrier_arrive(shared.turn.at[0]))
        blank = _blank_ranking()
        state = blank, [blank.lowest] * (_SPAN // _LANES)
        ranking, best_span = lax.fori_loop(jnp.int32(0), jnp.int32(n_tiles), rank, state)
        # Take the last turn, so that no arrival is left unseen.
        pl.when(warpgroup == 0)(lambda: plgpu.barrier_wait(shared.turn.at[0]))
        for result, value in zip(results, _join_lanes(ranking, best_span, n_codes), strict=True):
            result[pl.ds(first_row + warpgroup * _ROWS, _ROWS)] = value


def _join_lanes(spans: _Ranking, best_span: list[Array], n_codes: int) -> tuple[Array, ...]:
    """Rank within each lane's best span, and then across the lanes."""
    inside, shape = _blank_ranking(), (_ROWS, _LANES)
    for at, value in enumerate(best_span):
        inside = inside.admit(value, at * _LANES)
    lane = plgpu.broadcasted_iota(jnp.int32, shape, 1, layout=plgpu.Layout.WGMMA)
    index = spans.place + inside.place + lane
    lowest = spans.lowest.min(axis=1)
    winner = jnp.where(spans.lowest == _spread(lowest, shape, 0), index, n_codes - 1).min(axis=1)
    runner_up = jnp.minimum(spans.runner_up, inside.runner_up)
    others = jnp.where(index == _spread(winner, shape, 0), runner_up, spans.lowest)
    return winner, lowest, others.min(axis=1)


def _blank_ranking() -> _Ranking:
    return _Ranking(_fill(jnp.inf, jnp.float32), _fill(jnp.inf, jnp.float32), _fill(0, jnp.int32))


def _fill(value: Array | float, dtype: Any) -> Array:
    return plgpu.layout_cast(jnp.full((_ROWS, _LANES), value, dtype), plgpu.Layout.WGMMA)


def _spread(vector: Array, shape: tuple[int, ...], axis: int) -> Array:
    return plgpu.layout_cast(lax.broadcast_in_dim(vector, shape, (axis,)), plgpu.Layout.WGMMA)
