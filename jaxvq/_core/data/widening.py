"""Functions of plain arrays that run in float64 when they are called directly."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ..ops import cast_floats, compiled, has_native_float64, in_float64, is_tracing, to_host
from .units import check_no_underflow, probe_step
from .validation import check_finite, real_array

_Function = TypeVar("_Function", bound=Callable)


def runs_in_float64(function: _Function) -> _Function:
    """Compile a function of arrays. Outside a trace, check their values and run it in float64.

    NumPy arguments give float64 NumPy results. JAX arguments give JAX results of the usual width.
    """

    @compiled
    def run(arguments: dict[str, Any]) -> Any:
        return function(
            **{n: a.astype(float) if eqx.is_array(a) else a for n, a in arguments.items()}
        )

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        arguments = {name: _plain(value, name) for name, value in given.items()}
        if is_tracing(arguments):
            return run(arguments)
        for name, value in arguments.items():
            if eqx.is_array(value) and value.ndim == 2 and value.size:
                check_finite(value, name)
                if name == "x" and isinstance(value, np.ndarray):
                    check_no_underflow(value[:: probe_step(value.shape)], name)
        first, usual = next(iter(arguments.values())), jnp.result_type(float)
        stays = has_native_float64()
        with in_float64():
            result = run(arguments if stays else to_host(arguments))
            if isinstance(first, jax.Array):
                return cast_floats(result, usual)
        return jax.tree.map(lambda a: a[()], to_host(result))

    return cast(_Function, wrapper)


def _plain(argument: Any, name: str) -> Any:
    """Containers become arrays, and NumPy's scalars Python's, so that sizes stay static."""
    if isinstance(argument, np.generic):
        return argument.item()
    return real_array(argument, name) if hasattr(argument, "__len__") else argument
