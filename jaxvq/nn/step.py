"""Any quantiser as a pure function of two plain dictionaries."""

import dataclasses
from collections.abc import Mapping
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.tree_util import KeyPath
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, PyTree, PyTreeDef

from .. import soft
from .bottleneck import SoftQuantizer
from .codebook_layer import AbstractCodebookLayer
from .interface import AbstractQuantizer, Quantized, check_quantizer, is_index
from .stochastic import StochasticLayer
from .tokens import Usage

Arrays = dict[str, Array]


class AbstractTokeniser:
    """Whatever stands for a layer answers for its tokens, which need none of its arrays."""

    def _outline(self) -> AbstractQuantizer:
        """The layer, with shapes in place of its arrays."""
        raise NotImplementedError  # Flax's modules cannot mix with an abc.ABC

    @property
    def n_tokens(self) -> int | tuple[int, ...]:
        """How many tokens there are. A layer made of others has a number for each stage."""
        return self._outline().n_tokens

    def to_tokens(self, codes: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
        """One integer for each vector and stage."""
        return self._outline().to_tokens(codes)

    def from_tokens(self, tokens: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
        """The codes of these tokens, for `decode`."""
        return self._outline().from_tokens(tokens)

    def usage(self, codes: Int[ArrayLike, "..."]) -> Usage:
        """How evenly each stage's codes occur among these."""
        return self._outline().usage(codes)


@final
@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, repr=False)
class Step(AbstractTokeniser):
    """A quantiser without its arrays, as `pure` gives it. It may be an argument under `jit`.

    `out, state = step(params, state, z, mask=None, key=None, inference=False)` is the layer's call.
    Steps of layers with the same settings are equal, so they share compiled programs.
    """

    structure: PyTreeDef  # pyright: ignore[reportInvalidTypeForm]
    leaves: tuple  # of the layer and its Equinox state, with a `_Slot` for each array

    def __call__(
        self,
        params: Arrays,
        state: Arrays,
        z: Float[ArrayLike, "*batch dim"],
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
        inference: bool = False,
    ) -> tuple[Quantized, Arrays]:
        layer, inner = self.layer(params, state)
        out, inner = eqx.nn.inference_mode(layer, inference)(z, inner, mask=mask, key=key)
        if inference:
            return out, state
        leaves = zip(self.leaves, jax.tree.leaves((layer, inner)), strict=True)
        return out, {
            slot.name: jax.lax.stop_gradient(leaf)
            for slot, leaf in leaves
            if isinstance(slot, _Slot) and not slot.is_param
        }

    def decode(
        self, params: Arrays, state: Arrays, codes: Int[ArrayLike, "..."]
    ) -> Float[Array, "*batch dim"]:
        """The values that codes stand for."""
        layer, inner = self.layer(params, state)
        return layer.decode(codes, inner)

    def codebook(self, params: Arrays, state: Arrays) -> Float[Array, "codes dim"]:
        """The codes of a `VectorQuantizer`, a `SoftQuantizer` or a `soft.Quantizer`."""
        layer, inner = self.layer(params, state)
        if not isinstance(layer, AbstractCodebookLayer | StochasticLayer):
            raise ValueError(
                f"A {type(layer).__name__} has no single codebook. Decode the codes that you want, "
                "or reach a part through `layer, state = step.layer(params, state)`."
            )
        return layer.codebook(inner)

    def probabilities(
        self,
        params: Arrays,
        state: Arrays,
        z: Float[ArrayLike, "*batch dim"],
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        inference: bool = False,
    ) -> Float[Array, "... codes"]:
        """The Pr(y|x) of a `SoftQuantizer`."""
        layer, inner = self.layer(params, state)
        if not isinstance(layer, SoftQuantizer):
            raise ValueError(
                f"Expected a SoftQuantizer, got a {type(layer).__name__}. Reach a part or a model "
                "through `layer, state = step.layer(params, state)`."
            )
        return eqx.nn.inference_mode(layer, inference).probabilities(z, inner, mask=mask)

    def layer(self, params: Arrays, state: Arrays) -> tuple[AbstractQuantizer, eqx.nn.State]:
        """The Equinox layer and state that hold these arrays."""
        self._check(params, "params", is_param=True)
        self._check(state, "state", is_param=False)
        return self.structure.unflatten(
            leaf.filled((params if leaf.is_param else state)[leaf.name])
            if isinstance(leaf, _Slot)
            else leaf
            for leaf in self.leaves
        )

    def _outline(self) -> AbstractQuantizer:
        return self.structure.unflatten(
            jax.ShapeDtypeStruct(leaf.shape, float) if isinstance(leaf, _Slot) else leaf
            for leaf in self.leaves
        )[0]

    def __repr__(self) -> str:
        return f"Step({self.structure.children()[0].node_data()[0].__name__})"

    def _check(self, arrays: object, name: str, is_param: bool) -> None:
        slots = (leaf for leaf in self.leaves if isinstance(leaf, _Slot))
        expected = {slot.name: slot.shape for slot in slots if slot.is_param == is_param}
        if not isinstance(arrays, Mapping) or set(arrays) != set(expected):
            given = sorted(arrays) if isinstance(arrays, Mapping) else type(arrays).__name__
            raise ValueError(
                f"Expected {name} to be a dictionary of {sorted(expected)}, got {given}. Pass "
                "params and then state, as `pure` gave them for this layer."
            )
        for key, shape in expected.items():
            if jnp.shape(arrays[key]) != shape:
                raise ValueError(
                    f"Expected {name}[{key!r}] of shape {shape}, got {jnp.shape(arrays[key])}. "
                    "It belongs to a layer of other sizes."
                )


@dataclasses.dataclass(frozen=True)
class _Slot:
    name: str
    shape: tuple[int, ...]
    is_param: bool
    exact: str | None  # the dtype, if it holds integers or booleans

    def filled(self, array: ArrayLike) -> Array:
        """A moving average over a whole model turns counters into floats. This turns them back."""
        array = jnp.asarray(array)
        if self.exact is None or not eqx.is_inexact_array(array):
            return array
        return array > 0 if self.exact == "bool" else jnp.round(array).astype(self.exact)


def pure(
    layer: AbstractQuantizer | soft.Quantizer, state: eqx.nn.State | None = None
) -> tuple[Step, Arrays, Arrays]:
    """Split a quantiser into `step, params, state`.

    Both dictionaries are flat and hold only arrays. `params` is what your optimiser trains, and is
    empty for a default `VectorQuantizer`. `state` is what each training call replaces.

    Args:
        layer: Any quantiser, as its constructor gave it; or a `soft.Quantizer`, which
            `step.layer(params, state)[0].model` gives back. That one's `out.loss` is D1 + D2 over
            the data's variance, magnified if it starts below 0.1, and in inference its values are
            the means of chosen events.
        state: Its Equinox state, only if it came from `eqx.nn.make_with_state`.
    """
    layer = StochasticLayer(layer) if isinstance(layer, soft.Quantizer) else layer
    check_quantizer(layer, "pure")
    # Equinox labels states by where they lie in a model; here only the place in the layer counts.
    nodes, outline = jax.tree.flatten_with_path(layer, is_index)
    indices = [(path, node) for path, node in nodes if is_index(node)]
    if state is None and not all(jax.tree.leaves(node.init) for _, node in indices):
        raise ValueError("This layer came from make_with_state, so call pure(layer, state).")
    if state is not None:
        layer = outline.unflatten(
            eqx.nn.StateIndex(state.get(node)) if is_index(node) else node for _, node in nodes
        )
    nodes = jax.tree.flatten_with_path(layer, is_index)[0]
    state_paths = [(*at, *to) for at, node in nodes if is_index(node) for to in _paths(node.init)]

    layer, state = eqx.nn.make_with_state(lambda: layer)()
    leaves, structure = jax.tree.flatten((layer, state))
    arrays: dict[bool, Arrays] = {True: {}, False: {}}
    layer_paths = _paths(layer)
    for i, path in enumerate(layer_paths + state_paths):
        if eqx.is_array(leaf := leaves[i]):
            is_param = i < len(layer_paths) and eqx.is_inexact_array(leaf)
            name = jax.tree_util.keystr(path, simple=True, separator="_")
            if name in arrays[is_param]:
                raise ValueError(f"Two of the layer's arrays would be called {name}. Rename one.")
            exact = None if eqx.is_inexact_array(leaf) else str(leaf.dtype)
            arrays[is_param][name], leaves[i] = leaf, _Slot(name, leaf.shape, is_param, exact)
    return Step(structure, tuple(leaves)), arrays[True], arrays[False]


def _paths(tree: PyTree) -> list[KeyPath]:
    return [path for path, _ in jax.tree.leaves_with_path(tree)]
