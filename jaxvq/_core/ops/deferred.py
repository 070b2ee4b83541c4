"""Functions that are traced only once JAX knows which platform the program is for.

Inside a user's `jit` that is as late as lowering. It is also the only time at which float64 can be
turned on for one part of a program.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array

from . import control
from .devices import compiling_for, has_native_float64, known_platform

_deferred = Primitive("deferred")
_deferred.multiple_results = True


def deferred(
    function: Callable[..., list[Array]],
    like: Callable[..., list[Array]],
    *arrays: Array,
    wide: bool,
) -> list[Array]:
    """`function(*arrays)`, without a derivative, for one device's arrays.

    Args:
        function: It may ask `known_platform`.
        like: A cheap function with results of the same types.
        arrays: The arguments of both.
        wide: Whether JAX has float64 meanwhile, if the platform does.
    """
    operands = control.varying_alike(*jax.lax.stop_gradient(arrays))
    return _deferred.bind(
        *operands, function=function, like=like, wide=wide, platform=known_platform()
    )


def _run(*arrays: Array, **settings: Any) -> list[Array]:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_deferred.bind, **settings))(*arrays)


def _result_types(*types: Any, like: Callable, **_: Any) -> list:
    return jax.make_jaxpr(like)(*types).out_avals


def _lower(
    lowering_for: str, context: Any, *operands: Any, function: Callable, wide: bool, **settings: Any
) -> Any:
    # Only a CPU runs another platform's programs. One module for several cannot switch on float64.
    platform = settings["platform"] or lowering_for if lowering_for == "cpu" else lowering_for
    with compiling_for(platform if len(context.module_context.platforms) == 1 else "tpu"):
        is_wide = wide if has_native_float64() else jax.config.jax_enable_x64  # pyright: ignore
        with jax.enable_x64(is_wide):
            # A new function each time, or JAX would reuse its trace for another platform.
            return mlir.lower_fun(lambda *arrays: function(*arrays))(context, *operands)


def _batch(
    axis: Any, operands: tuple, axes: tuple, *, function: Callable, like: Callable, **settings: Any
) -> tuple[list[Array], list[int | None]]:
    is_mapped = any(place is not None for place in axes)
    if is_mapped:
        function, like = jax.vmap(function, axes), jax.vmap(like, axes)
    results = _deferred.bind(*operands, function=function, like=like, **settings)
    return results, [0 if is_mapped else None] * len(results)


_deferred.def_impl(_run)
_deferred.def_abstract_eval(_result_types)
batching.fancy_primitive_batchers[_deferred] = _batch
# A platform that is not named gets the TPU's program, which asks least of it.
for _name, _platform in {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu", None: "tpu"}.items():
    mlir.register_lowering(_deferred, functools.partial(_lower, _platform), _name)
