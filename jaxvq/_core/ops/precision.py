"""Where numbers get narrowed, and how jaxvq stops that."""

from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Int, PyTree

from .programs import is_traced, is_transforming

AnyArray: TypeAlias = Array | np.ndarray
Count: TypeAlias = int | Int[Array, ""]
"""A whole number that may be traced, such as the steps done."""


def float_dtype(*arrays: Any) -> np.dtype:
    """float32 if that holds every value of the arrays' types, otherwise float64."""
    fits = (a.dtype.itemsize <= 2 or a.dtype == np.float32 for a in arrays)
    return np.dtype(np.float32 if all(fits) else np.float64)


def has_float64() -> bool:
    return jnp.result_type(float) == np.float64


def cast_floats(tree: PyTree, dtype: DTypeLike) -> Any:
    """The tree with every floating-point array converted to `dtype`."""
    return jax.tree.map(lambda a: a.astype(dtype) if eqx.is_inexact_array(a) else a, tree)


def array_module(*trees: PyTree) -> Any:
    """NumPy if it can do the work, since it needs no compiling and keeps float64; else JAX."""
    if all(type(a) is np.ndarray for a in trees):  # the usual case, at a tenth of the cost
        return np
    return jnp if any(isinstance(a, jax.Array) for a in jax.tree.leaves(trees)) else np


def to_host(tree: PyTree) -> Any:
    """The tree with NumPy arrays of its own, which keep 64 bits. Traced arrays stay as they are."""

    def fetch(a: Any) -> Any:
        if not _is_numeric(a) or isinstance(a, np.ndarray) or is_traced(a):
            return a
        is_here = a.is_fully_addressable or a.is_fully_replicated
        return np.array(a if is_here else multihost_utils.process_allgather(a, tiled=True))

    return jax.tree.map(fetch, tree)


def to_jax(tree: PyTree) -> Any:
    """The tree with JAX arrays, as wide as JAX's setting allows and tied to no device."""
    put = jnp.asarray if is_transforming() else jax.device_put  # which compiles nothing
    return jax.tree.map(lambda a: put(a) if _is_numeric(a) else a, to_host(tree))


def detached(tree: PyTree) -> PyTree:
    """`stop_gradient` for the traced leaves alone, so that NumPy's keep their precision."""
    return jax.tree.map(lambda a: jax.lax.stop_gradient(a) if is_traced(a) else a, tree)


def invalidated(tree: PyTree, unless: Bool[Array, "*batch"]) -> Any:
    """The tree with NaN, -1 or False wherever `unless` fails: a trace's way to refuse input."""

    def mark_invalid(a: Any) -> Any:
        if not _is_numeric(a) or a.dtype.kind == "u":
            return a
        mark = {"b": False, "i": -1}.get(a.dtype.kind, np.nan)
        return jnp.where(jnp.expand_dims(unless, range(jnp.ndim(unless), a.ndim)), a, mark)

    return jax.tree.map(mark_invalid, tree)


def _is_numeric(leaf: Any) -> bool:
    is_array = isinstance(leaf, jax.Array | np.ndarray)
    return is_array and not jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
