"""Natural coordinates: weights held as a fixed start, and a move in units of each code's cell.

Adam moves every weight by about its learning rate. In these units that is a sensible move for a
tiny cell and for a vast one alike.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Generic, Self, TypeVar, final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from .._core.data import Constant
from .._core.ops import AnyArray, array_module, is_traced, to_host, to_jax
from .encoders import AbstractLogitEncoder, Linear

Tree = TypeVar("Tree")

_SHARPENING = 2.0  # so that a small learning rate can still find the sharpness


class AbstractLocal(eqx.Module):
    """Stands in a model for the plain value that it gives."""

    @abc.abstractmethod
    def value(self) -> Any: ...

    @abc.abstractmethod
    def moved_to(self, value: Any) -> Self:
        """With this value as its new start, and the same units."""

    @abc.abstractmethod
    def in_units_of(self, donor: Int[Array, " codes"]) -> Self:
        """Each code with the units of another. Its moves must be 0."""


@final
class LocalCodes(AbstractLocal):
    """The codes `start + reach * move`.

    Attributes:
        share: Each starting cell's part of the rows.
        distortion: D1 + D2 for the starting cells and one event.
        sphere: For cosine, the centre and radius of the sphere that the codes are kept on. The
            radius is 0 while they are free of it.
    """

    move: Float[Array, "codes d"]
    start: Constant
    reach: Constant
    share: Constant
    distortion: Constant
    sphere: tuple[Constant, ...] = ()

    def value(self) -> Float[AnyArray, "codes d"]:
        move, start, reach = _alike(self.move, self.start, self.reach)
        codes = start + reach * move
        if not self.sphere:
            return codes
        _, centre, radius = _alike(self.move, *self.sphere)
        xp = array_module(codes)
        squared = xp.sum((codes - centre) ** 2, axis=-1, keepdims=True)
        is_kept = (radius > 0) & (squared > 0)
        unit = (codes - centre) / xp.sqrt(xp.where(is_kept, squared, 1))
        return xp.where(is_kept, centre + radius * unit, codes)

    def on_sphere(self, centre: Constant, radius: Constant) -> Self:
        """Kept on this sphere, with moves that lead there. Training lets them stray outwards."""
        kept = dataclasses.replace(self, sphere=(centre, radius))
        move, start, reach = _alike(self.move, self.start, self.reach)
        move = move + (kept.value() - (start + reach * move)) / reach
        return dataclasses.replace(
            kept, move=to_jax(move) if array_module(self.move) is jnp else move
        )

    def moved_to(self, value: Float[AnyArray, "codes d"]) -> Self:
        move = array_module(value).zeros_like(value)
        if is_traced(value):  # a constant has no derivative, so the move of 0 carries it
            move = (value - jax.lax.stop_gradient(value)) / self.reach.astype(value.dtype)
        new = move, Constant(value, len(self.start.bits))
        return eqx.tree_at(lambda local: (local.move, local.start), self, new)

    def in_units_of(self, donor: Int[Array, " codes"]) -> Self:
        return eqx.tree_at(lambda local: local.reach.bits, self, self.reach.bits[:, donor])


@final
class LocalLogits(AbstractLocal):
    r"""An encoder with the logits $e^t (W x + b) + u b'_y + g_y v_y \cdot (x - c_y)$.

    They are still affine in x. But in the plain weights, tilting the logit of a far code would also
    shift it by many cells.

    Attributes:
        move: An encoder of the same kind, with v as its weight and b' as its bias.
        sharpening: t, over a constant.
        weight, bias: W and b, the start.
        centre, gain: c and g. The encoder's `logit_gap` is u.
    """

    move: AbstractLogitEncoder
    sharpening: Float[Array, ""]
    weight: Constant
    bias: Constant
    centre: Constant
    gain: Constant

    @classmethod
    def at(cls, start: AbstractLogitEncoder, centre: Constant, gain: Constant) -> Self:
        weight, bias = _weights(start)
        xp = array_module(weight)
        move = jax.tree.map(xp.zeros_like, start)
        slopes, offsets = (Constant(a, len(centre.bits)) for a in (weight, bias[:, None]))
        return cls(move, xp.zeros((), weight.dtype), slopes, offsets, centre, gain)

    def value(self) -> AbstractLogitEncoder:
        fixed = self.weight, self.bias, self.centre, self.gain
        tilt, weight, bias, centre, gain = _alike(_weights(self.move)[0], *fixed)
        xp = array_module(tilt)
        sharpness = xp.exp(_SHARPENING * xp.asarray(self.sharpening))[..., None, None]
        tilt, shift = gain * tilt, self.move.logit_gap * xp.asarray(self.move.bias)
        bias = (sharpness * bias)[..., 0] + (shift - xp.sum(tilt * centre, axis=-1))
        return type(self.move)(Linear(sharpness * weight + tilt), bias)

    def moved_to(self, value: AbstractLogitEncoder) -> Self:
        return self.at(value, self.centre, self.gain)

    def in_units_of(self, donor: Int[Array, " codes"]) -> Self:
        new = self.centre.bits[:, donor], self.gain.bits[:, donor]
        return eqx.tree_at(lambda local: (local.centre.bits, local.gain.bits), self, new)


class Local(Generic[Tree]):
    """A module's field that reads as the plain value of any coordinates that it holds."""

    def __set_name__(self, _: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, _: Any = None) -> Tree:
        if module is None:
            raise AttributeError(self.name)  # which tells the dataclass that there is no default
        return plain(vars(module)[self.name])

    def __set__(self, module: Any, value: Any) -> None:
        vars(module)[self.name] = value


def plain(tree: Tree) -> Tree:
    """The same model with plain weights. In a gradient, or any other copy that has lost its
    constants, the coordinates stay as they are."""

    def value(local: AbstractLocal) -> Any:
        if not all(map(eqx.is_array, jax.tree.leaves(local, is_leaf=lambda leaf: leaf is None))):
            return local
        in_jax, found = array_module(local.move) is jnp, local.value()  # pyright: ignore
        return to_jax(found) if in_jax else found

    return map_local(value, tree)


def moved_to(tree: Tree, values: Tree) -> Tree:
    """The model that keeps the coordinates of `tree`, and has the weights of the plain `values`."""

    def move(node: Any, value: Any) -> Any:
        return node.moved_to(value) if is_local(node) else value

    return jax.tree.map(move, tree, values, is_leaf=is_local)


def map_local(function: Callable[[Any], Any], tree: Tree) -> Tree:
    if not any(map(is_local, jax.tree.leaves(tree, is_leaf=is_local))):
        return tree  # itself, so that `eqx.tree_at` can find its parts
    return jax.tree.map(lambda n: function(n) if is_local(n) else n, tree, is_leaf=is_local)


def is_local(node: Any) -> bool:
    return isinstance(node, AbstractLocal)


def _weights(encoder: AbstractLogitEncoder) -> tuple[Array, Array]:
    assert isinstance(encoder.network, Linear)
    return encoder.network.weight, encoder.bias


def _alike(move: AnyArray, *constants: Constant) -> list[Any]:
    """The move, and constants that have two axes in its precision. Outside a trace all are NumPy's,
    which compiles nothing. Models that `vmap` has stacked have more axes in front."""
    if is_traced(move, constants):
        return [move, *(constant.terms(move.dtype).sum(axis=-3) for constant in constants)]
    bits = (np.asarray(constant.bits).view(np.float32) for constant in constants)
    return [to_host(move), *(terms.sum(axis=-3, dtype=move.dtype) for terms in bits)]
