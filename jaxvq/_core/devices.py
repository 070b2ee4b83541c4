"""What JAX has to work with: one device, several, or several hosts."""

import functools
import hashlib
import re
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

ROWS = "rows"
_CPU_MEMORY = 2**31  # the part of the host's memory that stands in for a device's


def local_devices() -> tuple[Any, ...]:
    """This host's devices; under `jax.default_device`, only that one."""
    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def device_memory() -> int:
    """In bytes, for one device."""
    return (local_devices()[0].memory_stats() or {}).get("bytes_limit", _CPU_MEMORY)


def is_cpu() -> bool:
    return local_devices()[0].platform == "cpu"


def row_sharding() -> NamedSharding | None:
    """Rows dealt out over this host's devices, or None if it has only one."""
    devices = local_devices()
    if len(devices) == 1:
        return None
    return NamedSharding(Mesh(devices, (ROWS,), axis_types=(AxisType.Auto,)), PartitionSpec(ROWS))


def on_each_device(
    function: Callable[..., Any], sharding: NamedSharding, shared: Any, rows: Any
) -> Any:
    """`function(shared, rows)` for each device's share of `rows`, stacked on a first axis."""
    arrays, rest = eqx.partition((shared, rows), eqx.is_array)

    @functools.partial(
        jax.shard_map,
        mesh=sharding.mesh,
        in_specs=(PartitionSpec(), sharding.spec),
        out_specs=sharding.spec,
        check_vma=False,
    )
    def each(*arrays: Any) -> Any:
        return jax.tree.map(lambda a: a[None], function(*eqx.combine(arrays, rest)))

    return each(*arrays)


def from_every_host(tree: Any) -> Any:
    """Each host's NumPy arrays, stacked along a new first axis."""
    return multihost_utils.process_allgather(tree)


def from_first_host(value: int) -> int:
    return int(from_every_host(np.int32(value))[0]) if jax.process_count() > 1 else value


def check_hosts_agree(*trees: Any) -> None:
    if jax.process_count() > 1 and np.ptp(from_every_host(fingerprint(*trees)), axis=0).any():
        raise ValueError(
            "The hosts were given different rows, settings or seeds. Every host must make the same "
            "call on the same rows, with any checkpoint where all can read it."
        )


def fingerprint(*trees: Any) -> np.ndarray:
    """A digest of some pytrees, the same in every process."""
    # The structure names the classes and their static settings, and functions by their addresses.
    digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", str(jax.tree.structure(trees))).encode())
    for leaf in jax.tree.leaves(trees):
        if eqx.is_array_like(leaf) or isinstance(leaf, str):
            array = np.ascontiguousarray(leaf)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
