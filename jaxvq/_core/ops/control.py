"""JAX's loops and branches, for code that may run on a user's mesh or in their `shard_map`.

In the latter, a value's type says across which devices it varies. A loop's first state must already
vary as its later ones will, and both arms of a branch must vary alike. These see to that.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jaxtyping import Array

from .programs import is_traced, split

State = TypeVar("State")


def while_loop(
    goes_on: Callable[[State], Any], step: Callable[[State], State], state: State
) -> State:
    return jax.lax.while_loop(goes_on, step, _as_later(step, state))


def fori_loop(first: Any, stop: Any, step: Callable[[Any, State], State], state: State) -> State:
    if _tracks_variation():
        first, stop = _varying([first, stop], [_axes(first) | _axes(stop)] * 2)
    return jax.lax.fori_loop(first, stop, step, _as_later(lambda s: step(first, s), state))


def scan(step: Callable, state: Any, inputs: Any = None, **options: Any) -> tuple[Any, Any]:
    def once(state: Any) -> Any:
        return step(state, jax.tree.map(lambda a: a[0], inputs))[0]

    return jax.lax.scan(step, _as_later(once, state), inputs, **options)


def cond(flag: Any, if_true: Callable[[], State], if_false: Callable[[], State]) -> State:
    """A flag that is already known picks its arm in Python, so that arm may use the host."""
    if not is_traced(flag):
        return if_true() if flag else if_false()
    skeletons = []

    def arrays_of(arm: Callable[[], State]) -> list:
        arrays, skeleton = split(arm())
        skeletons.append(skeleton)
        return arrays

    arms = [lambda arm=arm: arrays_of(arm) for arm in (if_true, if_false)]
    if _tracks_variation():
        axes = [a | b | _axes(flag) for a, b in zip(*map(_result_axes, arms), strict=True)]
        arms = [lambda arm=arm: _varying(arm(), axes) for arm in arms]
    arrays = jax.lax.cond(flag, *arms)
    return skeletons[0].fill(arrays)


def varying_like(tree: State, like: Array) -> State:
    """The tree as each device's own. A gradient of what all devices share is summed over them."""
    if not _tracks_variation():
        return tree
    leaves, structure = jax.tree.flatten(tree)
    return structure.unflatten(_varying(leaves, [_axes(like)] * len(leaves)))


def _as_later(step: Callable[[State], State], state: State) -> State:
    if jax.sharding.get_abstract_mesh().explicit_axes:
        state = jax.tree.map(_on_mesh, state)
    while _tracks_variation():
        leaves, structure = jax.tree.flatten(state)
        later = _result_axes(lambda state=state: step(state))
        if all(axes <= _axes(leaf) for leaf, axes in zip(leaves, later, strict=True)):
            break
        state = structure.unflatten(_varying(leaves, later))
    return state


def _on_mesh(value: Any) -> Any:
    """A constant's type names no mesh, and `vmap` over an explicit axis needs one."""
    return jax.reshard(value, jax.P()) if jax.typeof(value).sharding.mesh.empty else value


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
