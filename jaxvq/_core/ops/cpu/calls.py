"""What all calls of a kernel have in common."""

import functools
import operator
import os
import sys
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap
from jax.typing import DTypeLike
from jaxtyping import Array, PyTree

from ..shards import map_shards
from . import loading


def kernel(name: str, results: PyTree, in_place: dict[int, int] | None = None) -> Any:
    """The kernel as a function of arrays and settings. Under `vmap` it runs once for each element,
    on the device that holds it."""
    target = f"jaxvq_{name}_{loading.build()}"
    foreign = jax.ffi.ffi_call(target, results, input_output_aliases=in_place)

    def call(*arrays: Array, **settings: Any) -> Any:
        @custom_vmap
        def single(*arrays: Array) -> Any:
            return foreign(*arrays, **settings)

        @single.def_vmap
        def _(_: int, is_mapped: list[bool], *arrays: Array) -> tuple[Any, Any]:
            def each(mapped: list, shared: list) -> Any:
                return jax.lax.map(lambda one: single(*eqx.combine(one, shared)), mapped)

            results = map_shards(each, *eqx.partition(list(arrays), list(is_mapped)))
            return results, jax.tree.map(lambda _: True, results)

        return single(*arrays)

    return call


def result(shape: tuple[int, ...], dtype: DTypeLike, *inputs: Array) -> Any:
    """A result's type, which under `shard_map` must vary across devices as its inputs do."""
    return jax.eval_shape(
        lambda *inputs: jnp.broadcast_to(sum(a.sum(dtype=dtype) for a in inputs), shape), *inputs
    )


def count_tasks(rows: int, n_sums: int) -> int:
    """Several for each thread even out the work, unless their sums would outweigh the rows."""
    threads = count_threads()
    return 4 * threads if rows >= 256 * n_sums else min(threads, max(2, rows // n_sums))


def count_threads() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def add_shares(shares: Array) -> Array:
    """XLA adds the tasks' shares one by one faster than it reduces so short an axis."""
    return functools.reduce(operator.add, shares)
