"""Kernels for NVIDIA GPUs. Each module loads Pallas, so import it only when it is to be used."""

import functools
import os

import jax


def has_kernel() -> bool:
    """`JAXVQ_KERNEL=hopper` asks for it without a card, to compile or export a program."""
    asked = os.environ.get("JAXVQ_KERNEL")
    return asked == "hopper" or (asked != "0" and _runs_here())


@functools.cache
def _runs_here() -> bool:
    """Earlier versions of JAX lower the kernel, but it has not run with them."""
    kinds = {getattr(device, "compute_capability", None) for device in jax.local_devices()}
    return kinds == {"9.0"} and jax.__version_info__ >= (0, 11)
