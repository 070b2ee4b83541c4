"""One pass over the rows, on every device and host that JAX has."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding

from .chunks import Chunk
from .devices import check_hosts_agree, from_every_host, on_each_device
from .dispatch import queued
from .kernel import Memory
from .precision import cast_floats, to_host, unshared
from .source import Source
from .statistics import merge, merge_stacked

Summarise = Callable[[Any, Chunk], Any]


def sweep(summarise: Summarise, given: Any, source: Source) -> Any:
    """`summarise(given, chunk)` merged over all rows, in NumPy. It is jitted, so define it once."""
    check_hosts_agree(given, source.signature())
    with jax.enable_x64(True):
        return to_host(sweep_on_device(summarise, unshared(given), source))


def sweep_on_device(summarise: Summarise, given: Any, source: Source) -> Any:
    """The same in JAX arrays, for callers that have enabled float64, in which chunks add up."""
    total = None
    for number, chunk in source.own_chunks():
        memory = source.memories.pop(number, None)
        part, memory = _summarise(summarise, given, chunk, source.sharding, memory)
        if memory is not None:
            source.memories[number] = memory
        if total is not None and not source.is_resident:
            jax.block_until_ready(total)  # frees the last chunk's buffer for the next to be read
        total = part if total is None else _merge(total, part)
    if not source.is_resident:
        jax.block_until_ready(total)
    if jax.process_count() > 1:
        total = _merge_stacked(from_every_host(to_host(total)))
    return total


@functools.partial(queued, donate_last=True)
def _summarise(
    summarise: Summarise,
    given: Any,
    chunk: Chunk,
    sharding: NamedSharding | None,
    memory: Memory | None,
) -> tuple[Any, Memory | None]:
    if sharding is not None:
        shares = on_each_device(summarise, sharding, given, chunk)
        return merge_stacked(cast_floats(shares, jnp.float64)), None

    def is_memory(node: Any) -> bool:
        return isinstance(node, Memory)

    statistics = summarise(given, chunk._replace(memory=memory))
    notes = list(filter(is_memory, jax.tree.leaves(statistics, is_leaf=is_memory)))
    statistics = jax.tree.map(lambda a: None if is_memory(a) else a, statistics, is_leaf=is_memory)
    return cast_floats(statistics, jnp.float64), notes[0] if notes else None


_merge, _merge_stacked = jax.jit(merge, donate_argnums=0), jax.jit(merge_stacked)
