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
    by_row: int = 0,
) -> list[Array]:
    """`function(*arrays)`, without a derivative, for one device's arrays.

    Args:
        function: It may ask `known_platform`.
        like: A cheap function with results of the same types.
        arrays: The arguments of both.
        wide: Whether JAX has float64 meanwhile, if the platform does.
        by_row: So many of the first arrays have rows, and each row's results are its own. If `vmap`
            maps only those arrays, the batch becomes more rows.
    """
    operands = control.varying_alike(*jax.lax.stop_gradient(arrays))
    settings = {"wide": wide, "by_row": by_row, "platform": known_platform()}
    settings["precision"] = jax.config.jax_default_matmul_precision  # pyright: ignore
    return _deferred.bind(*operands, function=function, like=like, **settings)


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
        with jax.enable_x64(is_wide), jax.default_matmul_precision(settings["precision"]):
            # A new function each time, or JAX would reuse its trace for another platform.
            return mlir.lower_fun(lambda *arrays: function(*arrays))(context, *operands)


def _batch(axis: Any, operands: tuple, axes: tuple, **settings: Any) -> tuple[list[Array], list]:
    is_mapped, by_row = [place is not None for place in axes], settings["by_row"]
    if not any(is_mapped):
        return (results := _deferred.bind(*operands, **settings)), [None] * len(results)
    if any(is_mapped[by_row:]) or any(map(_may_be_dealt_out, operands)):
        mapped = {name: jax.vmap(settings[name], axes) for name in ("function", "like")}
        results = _deferred.bind(*operands, **settings | mapped | {"by_row": 0})
        return results, [0] * len(results)
    # An `axis_size` makes `vmap` repeat an array that is not mapped.
    stacks = jax.vmap(lambda *a: a, axes[:by_row], axis_size=axis.size)(*operands[:by_row])
    rows = (jax.lax.collapse(stack, 0, 2) for stack in stacks)
    results = _deferred.bind(*rows, *operands[by_row:], **settings)
    return [a.reshape(*stacks[0].shape[:2], *a.shape[1:]) for a in results], [0] * len(results)


def _may_be_dealt_out(array: Array) -> bool:
    mesh = jax.typeof(array).sharding.mesh
    return len(mesh.manual_axes) < len(mesh.axis_names)


_deferred.def_impl(_run)
_deferred.def_abstract_eval(_result_types)
batching.fancy_primitive_batchers[_deferred] = _batch
# A platform that is not named gets the TPU's program, which asks least of it.
for _name, _platform in {"cpu": "cpu", "cuda": "gpu", "rocm": "gpu", None: "tpu"}.items():
    mlir.register_lowering(_deferred, functools.partial(_lower, _platform), _name)
