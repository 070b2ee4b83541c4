"""JAX's loops and branches, for code that may run on a user's mesh or in their `shard_map`.

In the latter, a value's type says across which devices it varies. A loop's first state must already
vary as its later ones will, and both arms of a branch must vary alike. These see to that.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from equinox.internal import unvmap_any
from jaxtyping import Array, PyTree

from .devices import is_accelerator
from .programs import is_traced, split

State = TypeVar("State")

_STEPS_UNWATCHED = 6


def while_loop(
    goes_on: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    state = _as_later(step, state)
    if not any(jax.typeof(leaf).sharding.mesh.explicit_axes for leaf in jax.tree.leaves(state)):
        return jax.lax.while_loop(goes_on, step, state)

    # Under `vmap`, JAX's own way to hold the finished elements still fails on explicit axes.
    def unless_done(state: State) -> State:
        is_busy = goes_on(state)
        return jax.tree.map(lambda new, old: jnp.where(is_busy, new, old), step(state), state)

    return jax.lax.while_loop(lambda state: unvmap_any(goes_on(state)), unless_done, state)


def until_settled(
    goes_on: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    """`while_loop` for a step that leaves a settled state as it is.

    An accelerator waits for the host at every check, so it takes several steps between them.
    """
    if not is_accelerator():
        return while_loop(goes_on, step, state)
    return while_loop(
        goes_on, lambda state: fori_loop(0, _STEPS_UNWATCHED, lambda _, s: step(s), state), state
    )


def fori_loop(first: Any, stop: Any, step: Callable[[Any, State], State], state: State) -> State:
    if is_traced(first, stop) and _tracks_variation():
        first, stop = _varying([first, stop], [_axes(first) | _axes(stop)] * 2)
    return jax.lax.fori_loop(first, stop, step, _as_later(lambda s: step(first, s), state))


def counted_loop(
    count: Array, most: int, step: Callable[[Array, State], State], state: State
) -> State:
    """`fori_loop` to a traced count, with a reverse derivative that keeps 2 sqrt(most) states."""
    size = math.isqrt(most - 1) + 1

    def sweep(advance: Callable[[Array, State], State], starts: Array, state: State) -> State:
        @jax.checkpoint
        def unless_done(state: State, start: Array) -> tuple[State, None]:
            return cond(start < count, lambda: advance(start, state), lambda: state), None

        return scan(unless_done, state, starts)[0]

    places = jnp.arange(size, dtype=jnp.int32)
    return sweep(lambda start, state: sweep(step, start + places, state), size * places, state)


def scan(step: Callable, state: PyTree, inputs: Any = None, **options: Any) -> tuple[Any, Any]:
    def once(state: PyTree) -> Any:
        return step(state, jax.tree.map(lambda a: a[0], inputs))[0]

    return jax.lax.scan(step, _as_later(once, state), inputs, **options)


def scan_in_numpy(step: Callable, state: PyTree, inputs: np.ndarray) -> tuple[Any, np.ndarray]:
    results = []
    for given in inputs:
        state, result = step(state, given)
        results.append(result)
    return state, np.stack(results)


def cond(flag: Any, if_true: Callable[[], State], if_false: Callable[[], State]) -> State:
    """A branch whose first arm is rare and costly, and whose second is cheap.

    A flag that is already known picks its arm in Python, so that arm may use the host. Under `vmap`
    the first arm runs only if some element needs it, where `lax.cond` would always run both.
    """
    if not is_traced(flag):
        return if_true() if flag else if_false()
    skeleton = split(if_false())[1]

    def usual() -> list:  # made inside its arm, since XLA copies what an arm only hands on
        return split(_on_mesh(if_false()))[0]

    def rare() -> list:
        return [jnp.where(flag, a, b) for a, b in zip(split(if_true())[0], usual(), strict=True)]

    axes = _result_axes(rare) if _tracks_variation() else None
    common = usual if axes is None else lambda: _varying(usual(), axes)
    return skeleton.fill(jax.lax.cond(unvmap_any(flag), rare, common))


def either(flag: Any, if_true: Callable[[], State], if_false: Callable[[], State]) -> State:
    """A branch whose arms are both costly. Under `vmap` both run, if the flag is mapped."""
    if not _tracks_variation():
        return jax.lax.cond(flag, if_true, if_false)
    axes = [
        a | b | _axes(flag) for a, b in zip(*map(_result_axes, (if_true, if_false)), strict=True)
    ]

    def alike(arm: Callable[[], State]) -> State:
        leaves, structure = jax.tree.flatten(arm())
        return structure.unflatten(_varying(leaves, axes))

    return jax.lax.cond(flag, lambda: alike(if_true), lambda: alike(if_false))


def varying_like(tree: State, like: Array) -> State:
    """The tree as each device's own. A gradient of what all devices share is summed over them."""
    if not _tracks_variation():
        return tree
    leaves, structure = jax.tree.flatten(tree)
    return structure.unflatten(_varying(leaves, [_axes(like)] * len(leaves)))


def varying_alike(*arrays: Array) -> list[Array]:
    """The arrays, each varying across every device that any of them does."""
    return _varying(list(arrays), [frozenset().union(*map(_axes, arrays))] * len(arrays))


def _as_later(step: Callable[[State], State], state: State) -> State:
    state = _on_mesh(state)
    while _tracks_variation():
        leaves, structure = jax.tree.flatten(state)
        later = _result_axes(lambda state=state: step(state))
        if all(axes <= _axes(leaf) for leaf, axes in zip(leaves, later, strict=True)):
            break
        state = structure.unflatten(_varying(leaves, later))
    return state


def _on_mesh(tree: PyTree) -> Any:
    """A constant's type names no mesh, and `vmap` over an explicit axis needs one."""
    if not jax.sharding.get_abstract_mesh().explicit_axes:
        return tree
    arrays, skeleton = split(tree)
    return skeleton.fill(
        jax.reshard(a, jax.P()) if jax.typeof(a).sharding.mesh.empty else a for a in arrays
    )


def _tracks_variation() -> bool:
    manual = jax.sharding.get_abstract_mesh().manual_axes
    return bool(manual) and bool(_result_axes(lambda: jax.lax.axis_index(manual[0]))[0])


def _axes(value: Any) -> frozenset:
    return jax.typeof(value).manual_axis_type.varying


def _result_axes(function: Callable[[], Any]) -> list[frozenset]:
    found = []
    jax.eval_shape(lambda: found.extend(map(_axes, jax.tree.leaves(function()))))
    return found


def _varying(leaves: list, wanted: list[frozenset]) -> list:
    missing = (tuple(axes - _axes(leaf)) for leaf, axes in zip(leaves, wanted, strict=True))
    return [
        jax.lax.pcast(leaf, axes, to="varying") if axes else leaf
        for leaf, axes in zip(leaves, missing, strict=True)
    ]
