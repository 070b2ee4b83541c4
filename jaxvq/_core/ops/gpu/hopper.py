"""Each row's lowest scores on a Hopper GPU, with no rows-by-codes table in memory.

A block has three warpgroups. One streams tiles of codes into shared memory. The other two have half
of the block's rows each and take turns on the tensor cores: one ranks while the other multiplies.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Float32, Int32, PyTree

from .rankings import LANES, Leaders, Winners, spread

_TILE = 128  # codes to a product
_STAGES = 4
_ROW_BYTES = 2**17  # of shared memory


def leaders(
    rows: Float[Array, "rows d"],
    codes: Float[Array, "codes d"],
    bias: Float32[Array, " codes"],
    count: int,
    spare: int = 0,
    *,
    interpret: Any = None,
) -> tuple[Int32[Array, "rows slots"], Float32[Array, "rows slots+1"]]:
    """The codes with the lowest `bias + rows @ codes.T`; and their scores and the next lowest.

    Both operands are float16, or both bfloat16. Products are summed in float32, and the bias is
    added last. Ties go to the first code. One or two leaders are always right. More are seldom
    missed, and the `spare` ones after them more often: see `xla.Kernel`. `interpret` takes Pallas's
    `InterpretGPUParams`, to run on a CPU.
    """
    # Pallas would put a mapped axis on the grid, where a long one aborts the process.
    launch = functools.partial(_launch, count, count + spare, interpret)
    return jax.custom_batching.sequential_vmap(launch)(rows, codes, bias)


def _launch(
    count: int, slots: int, interpret: Any, rows: Array, codes: Array, bias: Array
) -> tuple:
    (n_rows, d), n_codes = rows.shape, len(codes)
    ranking, block = (Winners, 256) if count == 1 else (Leaders, 128)  # as registers allow
    depth = max(16, pl.next_power_of_2(d)) if d <= 128 else 64  # features to a product
    rows, codes = _pad(rows, (block, depth), 0), _pad(codes, (_TILE, depth), 0)
    swizzle = min(128, 2 * depth)
    transforms = plgpu.TilingTransform((8, swizzle // 2)), plgpu.SwizzleTransform(swizzle)
    row_slots = rows.shape[1] // depth if 2 * block * rows.shape[1] <= _ROW_BYTES else _STAGES
    shared = _Shared(
        rows=plgpu.SMEM((row_slots, block, depth), rows.dtype, transforms=transforms),
        codes=plgpu.SMEM((_STAGES, _TILE, depth), rows.dtype, transforms=transforms),
        bias=plgpu.SMEM((_STAGES, _TILE), jnp.float32),
        rows_ready=plgpu.Barrier(num_barriers=row_slots),
        codes_ready=plgpu.Barrier(num_arrivals=2, num_barriers=_STAGES),
        free=plgpu.Barrier(num_arrivals=2, num_barriers=_STAGES),
        turn=plgpu.Barrier(num_barriers=2),
    )
    shapes = (slots, len(rows)), (slots + 1, len(rows))
    search = plgpu.kernel(
        functools.partial(_kernel, functools.partial(ranking.blank, block // 2, count), n_codes),
        out_type=list(map(jax.ShapeDtypeStruct, shapes, ("i4", "f4"))),
        scratch_types=tuple(shared),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
        grid=(len(rows) // block,),
        grid_names=("block",),
        num_threads=3,
        thread_name="warpgroup",
        kernel_name=ranking.__name__.lower(),
        interpret=interpret,
    )
    return tuple(a[:, :n_rows].T for a in search(rows, codes, _pad(bias, (_TILE,), jnp.inf)))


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


def _kernel(blank: Callable, n_codes: int, rows: Any, codes: Any, bias: Any, *refs: Any) -> None:
    results, shared = refs[:2], _Shared(*refs[2:])
    row_slots, block, depth = shared.rows.shape
    warpgroup, first_row = lax.axis_index("warpgroup"), lax.axis_index("block") * block
    n_tiles, n_steps, half = codes.shape[0] // _TILE, codes.shape[1] // depth, block // 2
    rows_stay = n_steps == row_slots

    def fetch(count: Array, _: None) -> None:
        tile, step, slot = count // n_steps, count % n_steps, count % _STAGES
        some_codes, features = pl.ds(tile * _TILE, _TILE), pl.ds(step * depth, depth)
        pl.when(count >= _STAGES)(lambda: plgpu.barrier_wait(shared.free.at[slot]))

        @pl.when(tile == 0 if rows_stay else True)
        def _() -> None:
            source, own = rows.at[pl.ds(first_row, block), features], step if rows_stay else slot
            plgpu.copy_gmem_to_smem(source, shared.rows.at[own], shared.rows_ready.at[own])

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

            own_rows = shared.rows.at[row_slot, pl.ds(warpgroup * half, half)]
            plgpu.barrier_wait(shared.codes_ready.at[slot])
            plgpu.barrier_wait(shared.turn.at[warpgroup])
            plgpu.wgmma(total, own_rows, shared.codes.at[slot].transpose((1, 0)))
            plgpu.barrier_arrive(shared.turn.at[1 - warpgroup])
            plgpu.wgmma_wait(0)

        return total[...]

    def rank(tile: Array, state: PyTree) -> Any:
        total = plgpu.WGMMAAccumulatorRef((half, _TILE), jnp.float32)
        products = pl.run_scoped(functools.partial(multiply, tile), total)
        offsets = shared.bias[((tile + 1) * n_steps - 1) % _STAGES]
        offsets = plgpu.layout_cast(offsets, plgpu.Layout.WGMMA.reduce(0))
        scores = products + spread(offsets, products.shape, 1)
        by_lane = [scores[:, at : at + LANES] for at in range(0, _TILE, LANES)]
        state = state.admit(by_lane, tile * _TILE)
        plgpu.commit_smem()  # The bias must have been read before a copy overwrites it.
        return state

    @pl.when(warpgroup == 2)
    def _() -> None:
        plgpu.set_max_registers(24, action="decrease")
        lax.fori_loop(jnp.int32(0), jnp.int32(n_tiles * n_steps), fetch, None)

    @pl.when(warpgroup < 2)
    def _() -> None:
        plgpu.set_max_registers(240, action="increase")
        pl.when(warpgroup == 1)(lambda: plgpu.barrier_arrive(shared.turn.at[0]))
        state = lax.fori_loop(jnp.int32(0), jnp.int32(n_tiles), rank, blank())
        # Take the last turn, so that no arrival is left unseen.
        pl.when(warpgroup == 0)(lambda: plgpu.barrier_wait(shared.turn.at[0]))
        joined = state.joined(results[0].shape[0], n_codes)
        for result, values in zip(results, joined, strict=True):
            for place, value in enumerate(values):
                result[place, pl.ds(first_row + warpgroup * half, half)] = value
