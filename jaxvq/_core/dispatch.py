"""Jitting for loops that must not wait."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

_Function = TypeVar("_Function", bound=Callable)


def queued(function: _Function, donate_last: bool = False) -> _Function:
    """Like `eqx.filter_jit`, which waits for its results; this returns once the work is queued.

    The results must be arrays. With `donate_last`, they may take the last argument's memory.
    """

    def run(static: tuple, kept: list, last: list) -> Any:
        structure, others = static
        leaves = zip(kept + last, others, strict=True)
        return function(*structure.unflatten(other if a is None else a for a, other in leaves))

    run.__name__ = function.__name__
    jitted = jax.jit(run, static_argnums=0, donate_argnums=2 if donate_last else ())

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        arrays = [a if isinstance(a, jax.Array | np.ndarray | np.generic) else None for a in leaves]
        others = tuple(leaf if a is None else None for leaf, a in zip(leaves, arrays, strict=True))
        split = len(arrays) - structure.children()[-1].num_leaves
        return jitted((structure, others), arrays[:split], arrays[split:])

    return cast(_Function, call)
