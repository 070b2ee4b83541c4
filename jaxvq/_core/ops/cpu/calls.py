"""What all calls of a kernel have in common."""

import functools
import os
import sys
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from . import loading


def kernel(name: str, results: Any, in_place: dict[int, int] | None = None) -> Any:
    target = f"jaxvq_{name}_{loading.build()}"
    return jax.ffi.ffi_call(
        target, results, vmap_method="sequential", input_output_aliases=in_place
    )


def result(shape: tuple[int, ...], dtype: Any, *inputs: Array) -> Any:
    """A result's type, which under `shard_map` must vary across devices as its inputs do."""
    return jax.eval_shape(
        lambda *inputs: jnp.broadcast_to(sum(a.sum(dtype=dtype) for a in inputs), shape), *inputs
    )


def count_tasks(rows: int, n_sums: int) -> int:
    """Several for each thread even out the work, unless their sums would outweigh the rows."""
    threads = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return 4 * threads if rows >= 256 * n_sums else min(threads, max(2, rows // n_sums))


def add_shares(shares: Array) -> Array:
    """XLA adds the tasks' shares one by one faster than it reduces so short an axis."""
    return functools.reduce(jnp.add, shares)
