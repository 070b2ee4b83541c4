"""The devices that work goes to, and what is known of them while a program is traced."""

import contextlib
import contextvars
import os
import sys
from collections.abc import Iterator
from typing import Any

import jax

_CPU_MEMORY = 2**31  # the part of the host's memory that stands in for a device's
_ABSENT_MEMORY = 2**34  # of an accelerator that is compiled for, but is not here
_PLATFORMS = {"cpu": "cpu", "gpu": "gpu", "cuda": "gpu", "rocm": "gpu", "tpu": "tpu"}

_platform: contextvars.ContextVar[str | None] = contextvars.ContextVar("platform", default=None)
_assumed: contextvars.ContextVar[str | None] = contextvars.ContextVar("assumed", default=None)
_is_forked = False


def local_devices() -> tuple[Any, ...]:
    """This host's devices; under `jax.set_mesh` or `jax.default_device`, only those named."""
    if not jax.sharding.get_abstract_mesh().empty:
        return tuple(jax.sharding.get_mesh().local_devices)
    return _default_devices()


def device_memory() -> int:
    """In bytes, for one device."""
    otherwise = _ABSENT_MEMORY if is_accelerator() else _CPU_MEMORY
    return (_default_devices()[0].memory_stats() or {}).get("bytes_limit", otherwise)


def gpu_capabilities() -> set[str]:
    """Those of this host's GPUs: "9.0" for an H100, or a name such as "gfx942" for AMD's."""
    cards = (device for device in jax.local_devices() if device.platform == "gpu")
    return {str(getattr(card, "compute_capability", "")) for card in cards}


def cpu_device() -> Any:
    """The host's own, or None if JAX was started without it."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def known_platform() -> str | None:
    """Where the program being traced will run. Inside a user's `jit` nobody knows yet."""
    return _platform.get()


def likely_platform() -> str:
    return known_platform() or _default_devices()[0].platform


def platform_of(device: Any) -> str:
    """That for which the device's programs are made: its own, unless `compiling_for` says else."""
    return _assumed.get() or device.platform


def is_accelerator() -> bool:
    return likely_platform() != "cpu"


def has_native_float64(platform: str | None = None) -> bool:
    return (platform or likely_platform()) in ("cpu", "gpu")


@contextlib.contextmanager
def compiling_for(platform: str) -> Iterator[None]:
    """Make programs for "cpu", "gpu" (or "cuda", "rocm") or "tpu", whichever devices are here.

    Use it round `jax.export.export` or `jax.jit(f).lower`, with a function that was not traced
    before. A direct call inside it runs that platform's programs here, at its precision.
    """
    if platform not in list(_PLATFORMS):
        raise ValueError(f"platform must be one of {', '.join(_PLATFORMS)}; got {platform!r}.")
    name = _PLATFORMS[platform]
    with contextlib.ExitStack() as stack:
        if name == "cpu":  # no other device can call the CPU's kernel
            _move_to_cpu(stack)
        with _holding(_platform, name), _holding(_assumed, name):
            yield


def check_cpu_device() -> Any:
    if (cpu := cpu_device()) is None:
        raise RuntimeError(
            "This needs float64, which a TPU lacks, and JAX was started without the CPU. "
            "Add cpu to JAX_PLATFORMS."
        )
    return cpu


def on_host(wide: bool, platform: str | None = None) -> contextlib.AbstractContextManager:
    """The setting in which jaxvq runs its own programs, outside any trace.

    JAX has float64 if `wide`, and the user's mesh is set aside, since arrays carry their own.
    """
    check_not_forked()
    is_entered = platform is not None and platform == _platform.get()
    if is_entered and wide == jax.config.jax_enable_x64:  # pyright: ignore
        return contextlib.nullcontext()
    return _entered(wide, platform or _platform.get())


def in_float64() -> contextlib.AbstractContextManager:
    """That setting for work that needs float64, which a TPU leaves to the CPU."""
    check_not_forked()
    return on_host(True, None if has_native_float64() else "cpu")


@contextlib.contextmanager
def _entered(wide: bool, platform: str | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if not jax.sharding.get_abstract_mesh().empty:
            stack.enter_context(jax.set_mesh(None))
        if platform == "cpu":
            _move_to_cpu(stack)
        if platform == "cpu" and _assumed.get():
            stack.enter_context(_holding(_assumed, None))
        with jax.enable_x64(wide), _holding(_platform, platform):
            yield


def _move_to_cpu(stack: contextlib.ExitStack) -> None:
    if _default_devices()[0].platform != "cpu":
        stack.enter_context(jax.default_device(check_cpu_device()))


@contextlib.contextmanager
def _holding(variable: contextvars.ContextVar, value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def check_not_forked() -> None:
    if _is_forked:
        raise RuntimeError(
            "This process was forked after JAX had started, and would hang: JAX's threads do not "
            'survive a fork. Start workers with multiprocessing.get_context("spawn").'
        )


def _default_devices() -> tuple[Any, ...]:
    chosen = jax.config.jax_default_device  # pyright: ignore[reportAttributeAccessIssue]
    if chosen is None or isinstance(chosen, str):
        return tuple(jax.local_devices(backend=chosen))
    return (chosen,)


def _note_fork() -> None:
    global _is_forked
    # Nothing public tells whether JAX has started. Its own getter takes a lock, which a thread that
    # did not survive the fork may hold.
    _is_forked = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
