"""The devices that work goes to, and what is known of them while a program is traced."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import Any

import jax
from jax._src import xla_bridge  # nothing public tells whether JAX has started

_CPU_MEMORY = 2**31  # the part of the host's memory that stands in for a device's

_platform: contextvars.ContextVar[str | None] = contextvars.ContextVar("platform", default=None)
_is_forked = False


def local_devices() -> tuple[Any, ...]:
    """This host's devices; under `jax.set_mesh` or `jax.default_device`, only those named."""
    if not jax.sharding.get_abstract_mesh().empty:
        return tuple(jax.sharding.get_mesh().local_devices)
    return _default_devices()


def device_memory() -> int:
    """In bytes, for one device."""
    return (_default_devices()[0].memory_stats() or {}).get("bytes_limit", _CPU_MEMORY)


def known_platform() -> str | None:
    """Where the program being traced will run. Inside a user's `jit` nobody knows yet."""
    return _platform.get()


def likely_platform() -> str:
    return known_platform() or _default_devices()[0].platform


def on_host(wide: bool = True, platform: str | None = None) -> contextlib.AbstractContextManager:
    """The setting in which jaxvq runs its own programs, outside any trace.

    JAX has float64 if `wide`, and the user's mesh is set aside, since arrays carry their own.
    """
    check_not_forked()
    is_entered = platform is not None and platform == _platform.get()
    if is_entered and wide == jax.config.jax_enable_x64:  # pyright: ignore
        return contextlib.nullcontext()
    return _entered(wide, platform)


@contextlib.contextmanager
def _entered(wide: bool, platform: str | None) -> Iterator[None]:
    has_mesh = not jax.sharding.get_abstract_mesh().empty
    token = _platform.set(platform)
    try:
        with jax.enable_x64(wide), jax.set_mesh(None) if has_mesh else contextlib.nullcontext():
            yield
    finally:
        _platform.reset(token)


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
    _is_forked = bool(xla_bridge._backends)  # read without its lock, which a dead thread may hold


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
