"""Where numbers get narrowed, and how jaxvq stops that."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

AnyArray: TypeAlias = Array | np.ndarray
_Function = TypeVar("_Function", bound=Callable)


def matmul(a: AnyArray, b: AnyArray) -> Array:
    """`a @ b` at full precision: by default GPUs round float32 to TF32 and TPUs to bfloat16."""
    return jnp.matmul(a, b, precision="highest")


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is being traced by `jit`, `grad` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))  # pyright: ignore[reportAttributeAccessIssue]


def float_dtype(*arrays: AnyArray) -> np.dtype:
    """float32 if that holds every value of the arrays' types, otherwise float64."""
    fits = (a.dtype.itemsize <= 2 or a.dtype == np.float32 for a in arrays)
    return np.dtype(np.float32 if all(fits) else np.float64)


def cast_floats(tree: Any, dtype: Any) -> Any:
    """The tree with every floating-point array converted to `dtype`."""
    return jax.tree.map(lambda a: a.astype(dtype) if eqx.is_inexact_array(a) else a, tree)


def to_host(tree: Any) -> Any:
    """The tree with NumPy arrays of its own, which keep 64 bits whatever JAX's setting."""
    return jax.tree.map(lambda a: np.array(a) if isinstance(a, jax.Array) else a, tree)


def unshared(tree: Any) -> Any:
    """The tree with new views of its NumPy arrays, to pass to JAX under `enable_x64`.

    JAX remembers each array object that a trace once narrowed, and would narrow it again.
    """
    return jax.tree.map(lambda a: a.view() if isinstance(a, np.ndarray) else a, tree)


def placed(tree: Any) -> Any:
    """The tree with its arrays on the device, for a loop that passes it in again and again."""
    arrays, rest = eqx.partition(unshared(tree), eqx.is_array)
    return eqx.combine(jax.device_put(arrays), rest)


def widened(function: _Function) -> _Function:
    """Jit a function of arrays, and run it in float64 unless its arguments are being traced.

    NumPy arguments give float64 NumPy results. JAX arguments give JAX results of the usual width.
    """
    jitted = eqx.filter_jit(function)

    def floats(tree: Any, dtype: Any) -> Any:
        return jax.tree.map(lambda a: a.astype(dtype) if eqx.is_array(a) else a, tree)

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = jax.tree.map(_plain, (args, kwargs), is_leaf=lambda a: isinstance(a, list))
        if is_traced(args, kwargs):
            args, kwargs = floats((args, kwargs), jnp.result_type(float))
            return jitted(*args, **kwargs)
        from_jax = isinstance(jax.tree.leaves((args, kwargs))[0], jax.Array)
        with jax.enable_x64(True):
            args, kwargs = floats((args, kwargs), np.float64)
            result = to_host(jitted(*args, **kwargs))
        return jax.tree.map(jnp.asarray if from_jax else lambda a: a[()], result)

    return cast(_Function, wrapper)


def _plain(argument: Any) -> Any:
    """Lists become arrays, and NumPy's scalars Python's, so that sizes stay static."""
    if isinstance(argument, np.generic):
        return argument.item()
    return np.asarray(argument) if isinstance(argument, list) else argument
