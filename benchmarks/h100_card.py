"""Compiles for an H100 with no card, and checks that the Hopper kernel spills no registers.

Needs JAX's CUDA plugin and ptxas, with JAX_PLATFORMS=cpu: `make h100` sets that up. Nothing runs.
"""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

KIB = 1024

# The SXM5 card, from NVIDIA's data sheet and the CUDA guide's table for compute capability 9.0.
# The names are those of XLA's GpuDeviceInfoProto.
FIGURES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * KIB**3,
    "memory_bandwidth": 3350 * 10**9,
    "l2_cache_size": 50 * KIB**2,
    "shared_memory_per_core": 228 * KIB,
    "shared_memory_per_block": 48 * KIB,
    "shared_memory_per_block_optin": 227 * KIB,
    "registers_per_core_limit": 64 * KIB,
    "registers_per_block_limit": 64 * KIB,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 feature_extension: ACCELERATED_FEATURES }",
}

# Rows, features and codes: every depth of product, with rows that stay in shared memory and not.
SHAPES = [
    (2**20, 128, 4096),
    (1, 1, 1),
    (100_000, 24, 2**23),
    (480_000, 34, 900),
    (65_536, 256, 1024),
    (1_000_000, 384, 1000),
    (1000, 65_536, 300),
]
LEADERS = [
    ((2**20, 16, 4096), "bfloat16", 2),
    ((65_536, 128, 4096), "float16", 7),
    ((65_536, 384, 1024), "bfloat16", 16),
    ((65_536, 2304, 4096), "bfloat16", 32),
]


@functools.cache
def card() -> Any:
    """A device that can be compiled for, but not run on."""
    figures = " ".join(f"{name}: {value}" for name, value in FIGURES.items())
    description = (
        f'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {figures} }}"
    )
    found = topologies.get_topology_desc(
        "h100", "cuda", target_config=description, topology="1x1x1"
    )
    return found.devices[0]


def compile_for_h100(function: Callable, *shapes: Any) -> jax.stages.Compiled:
    """Compile `function` for arguments like `shapes`: pytrees of arrays or `ShapeDtypeStruct`s."""
    sharding = jax.sharding.SingleDeviceSharding(card())
    placed = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes
    )
    return jax.jit(function, out_shardings=sharding).lower(*placed).compile()


def ptxas_log(function: Callable, *shapes: Any) -> str:
    """What ptxas says of the Mosaic kernels in `function`. It writes past `sys.stdout`."""
    sys.stdout.flush()
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    with (
        tempfile.TemporaryFile("w+") as log,
        mock.patch.dict(os.environ, MOSAIC_GPU_DUMP_PTXAS="1"),
    ):
        try:
            for stream in saved:
                os.dup2(log.fileno(), stream)
            compile_for_h100(function, *shapes)
        finally:
            for stream, original in saved.items():
                os.dup2(original, stream)
                os.close(original)
        log.seek(0)
        return log.read()


def main() -> None:
    from jaxvq._core.ops.gpu.hopper import leaders

    jax.config.update("jax_enable_compilation_cache", False)  # A cached program skips ptxas.
    print("| Rows, features, codes | Operands | Leaders | Registers at launch | Bytes spilled |")
    print("|---|---|---|---|---|")
    faults = []
    cases = [(shape, dtype, 1) for shape in SHAPES for dtype in ("float16", "bfloat16")]
    for (n, d, k), dtype, count in cases + LEADERS:
        shapes = map(jax.ShapeDtypeStruct, [(n, d), (k, d), (k,)], [dtype, dtype, "f4"])
        log = ptxas_log(functools.partial(leaders, count=count, spare=2 * (count < 3)), *shapes)
        registers = re.search(r"Used (\d+) registers", log)
        spills = re.findall(r"(\d+) bytes spill stores", log)
        if not (registers and spills):
            sys.exit(f"Expected registers and spills from ptxas for {n, d, k}, got:\n{log}")
        spilled = sum(map(int, spills))
        print(f"| {n, d, k} | {dtype} | {count} | {registers[1]} | {spilled} |")
        if spilled or "Performance Loss" in log:  # as when ptxas makes the products synchronous
            faults.append(f"{n, d, k}:\n{log}")
    if faults:
        sys.exit("ptxas spilled registers or gave up an optimisation.\n" + "\n".join(faults))


if __name__ == "__main__":
    main()
