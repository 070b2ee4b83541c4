"""Finding the widest build that this processor runs."""

import ctypes
import functools
import importlib.resources
import os

import jax

BUILDS = {4: "baseline", 8: "avx2", 16: "avx512"}


@functools.cache
def build() -> str | None:
    """The build's name, once it is registered with JAX; None if there is none to use."""
    asked = os.environ.get("JAXVQ_KERNEL")
    if asked == "0":
        return None
    try:
        widest = library("baseline").jaxvq_widest()
        runnable = [name for lanes, name in BUILDS.items() if lanes <= widest]
        name = asked if asked in runnable else runnable[-1]
        register(library(name), name)
    except (OSError, RuntimeError):
        return None
    return name


def library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(importlib.resources.files("jaxvq._core.ops.cpu") / f"lib{name}.so"))


def register(handlers: ctypes.CDLL, name: str) -> None:
    jax.local_devices(backend="cpu")  # started, so that a version mismatch raises here
    for call in ("search", "group", "blend", "leading", "listed", "sparse", "beam"):
        capsule = jax.ffi.pycapsule(getattr(handlers, f"jaxvq_{call}"))
        jax.ffi.register_ffi_target(f"jaxvq_{call}_{name}", capsule, platform="cpu")
