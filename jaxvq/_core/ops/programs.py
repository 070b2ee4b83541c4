"""Compiled programs: how they are made, and how many are kept."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import find_top_trace
from jaxtyping import PyTree

from .devices import check_not_forked, known_platform

_Result = TypeVar("_Result")

# Each holds a few megabytes and up to a hundred memory mappings, of which Linux allows 65,530.
_MOST_PROGRAMS = 384


def compiled(function: Callable[..., _Result], donate_last: bool = False) -> Callable[..., _Result]:
    """Jit a function: arrays are traced and all other leaves are static, as in `eqx.filter_jit`.

    Unlike that, it returns once the work is queued, and the least recently used programs are
    dropped. With `donate_last`, the results may take the memory of the last argument, which is
    all arrays.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        check_not_forked()
        arrays, skeleton = split(args)
        shapes = tuple([a.shape for a in arrays])
        given = len(arrays) - (len(jax.tree.leaves(args[-1])) if donate_last else 0)
        # JAX remembers each NumPy object that it once narrowed to float32, and would do so again.
        arrays = [a.view() if isinstance(a, np.ndarray) else a for a in arrays]
        program = _program(function, skeleton, shapes, known_platform(), not is_transforming())
        results, outline = program(arrays[:given], arrays[given:])
        return outline.fill(results)

    return call


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Skeleton:
    """A pytree without its arrays."""

    structure: Any
    others: tuple  # None where an array belongs

    def fill(self, arrays: Any) -> Any:
        arrays = iter(arrays)
        return self.structure.unflatten(next(arrays) if o is None else o for o in self.others)


def split(tree: PyTree) -> tuple[list[Any], Skeleton]:
    """A pytree's arrays, and the rest of it."""
    leaves, structure = jax.tree.flatten(tree)
    others = tuple([None if _is_array(type(leaf)) else leaf for leaf in leaves])
    arrays = [a for a, other in zip(leaves, others, strict=True) if other is None]
    return arrays, Skeleton(structure, others)


@functools.lru_cache
def _is_array(kind: type) -> bool:
    """By the type, since asking JAX about each array takes as long as a small program."""
    return issubclass(kind, (jax.Array, jax.core.Tracer, np.ndarray, np.generic))  # pyright: ignore


def is_traced(*trees: PyTree) -> bool:
    """Whether any leaf is being traced by `jit`, `grad` or `vmap`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))  # pyright: ignore[reportAttributeAccessIssue]


def is_tracing(*trees: PyTree) -> bool:
    """Whether work on these would be traced. Inside `jit`, even work on constants is."""
    check_not_forked()
    return is_transforming() and is_traced(trees, jax.lax.stop_gradient(np.float32(0)))


def is_transforming() -> bool:
    """Whether the caller is inside any of JAX's transformations."""
    return type(find_top_trace(())).__name__ != "EvalTrace"


@functools.lru_cache(_MOST_PROGRAMS)
def _program(
    function: Callable, skeleton: Skeleton, shapes: tuple, platform: str | None, is_outermost: bool
) -> Callable:
    """JAX frees a program only with its function, so each gets a function of its own."""

    def run(kept: list, donated: list) -> tuple[list, Skeleton]:
        results, outline = split(function(*skeleton.fill(kept + donated)))
        # An argument that is read only for its shape must still say which devices the program is
        # for. With `keep_unused` instead, JAX 0.11 would never free the program.
        return jax.lax.optimization_barrier((results, kept))[
            0
        ] if is_outermost else results, outline

    run.__name__ = function.__name__
    return jax.jit(run, donate_argnums=1)
