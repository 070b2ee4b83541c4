"""What every quantising layer takes and returns."""

import abc
import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .._core.ops import Shards, by_shard, compiled, is_traced
from .batch import with_axis
from .correction import Correction
from .memory import Memory
from .tokens import Alphabet, Alphabets, Usage, by_stage, events_of, tokens_of, usage_of

NO_CODE = -1

Reach = tuple[float, ...]  # for each feature, the share of a grid's range that its input spans


class Quantized(NamedTuple):
    """The result of a layer.

    Attributes:
        values: The quantised vectors, in the shape and dtype of z; zero where masked. Their
            gradient passes straight through the rounding, except in a `SoftQuantizer`.
        codes: int32 indices, with the layer's `code_shape` for each vector; -1 where masked.
        loss: The scalar to add to the network's loss. It has no units.
        perplexity: The exponential of the entropy of the batch's codes, from 1 to `n_codes`.
        distortion: D1 + D2 in the units of z: twice the mean squared distance to the values.
    """

    values: Float[Array, "*batch dim"]
    codes: Int[Array, "..."]
    loss: Float[Array, ""]
    perplexity: Float[Array, ""]
    distortion: Float[Array, ""]


class AbstractQuantizer(eqx.Module):
    """A layer that turns vectors into codes. Those that hold other layers accept any of these.

    Attributes:
        dim: The number of features in a vector.
        code_shape: The shape of one vector's code.
    """

    dim: eqx.AbstractVar[int]
    code_shape: eqx.AbstractVar[tuple[int, ...]]

    @property
    def is_straight_through(self) -> bool:
        """Whether, as a stage of a `Residual`, it passes its values' gradient to z unchanged."""
        return True

    @abc.abstractmethod
    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        state: eqx.nn.State,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Quantized, eqx.nn.State]:
        """Quantise a whole batch and, unless in inference mode, learn from it."""

    @abc.abstractmethod
    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The values that codes stand for."""

    @property
    def n_tokens(self) -> int | tuple[int, ...]:
        """How many tokens there are. A layer made of others has a number for each stage."""
        sizes = tuple(stage.size for stage in self._alphabets())
        return sizes if self._has_stages else sizes[0]

    def to_tokens(self, codes: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
        """One integer below `n_tokens` for each vector, whatever the order of its events.

        A layer made of others gives its stages on one last axis. The code -1 gives -1, and so
        under `jit` does any other that is unknown.
        """
        tokens = tokens_of(self._events(codes), self._alphabets())
        return tokens if self._has_stages else tokens[..., 0]

    def from_tokens(self, tokens: Int[ArrayLike, "..."]) -> Int[Array, "..."]:
        """The codes of these tokens, for `decode`. Each stage's events are sorted."""
        stages = self._alphabets()
        tokens = checked_codes(tokens, (len(stages),) * self._has_stages, "tokens")
        tokens = tokens if self._has_stages else tokens[..., None]
        for i, stage in enumerate(stages):
            check_range(tokens[..., i], stage.size, "Tokens")
        return events_of(tokens, stages).reshape(tokens.shape[:-1] + self.code_shape)

    def usage(self, codes: Int[ArrayLike, "..."]) -> Usage:
        """How evenly each stage's codes occur among these. The code -1 is not counted."""
        usage = usage_of(self._events(codes), self._alphabets())
        return usage if self._has_stages else Usage(*(figures[0] for figures in usage))

    @property
    def _has_stages(self) -> bool:
        return False

    def _alphabets(self) -> Alphabets:
        """Those of its stages, in the order of their events in a vector's flattened code."""
        if (n_codes := getattr(self, "n_codes", None)) is None:
            raise ValueError(f"To have tokens, {type(self).__name__} needs an attribute n_codes.")
        return (Alphabet(n_codes, math.prod(self.code_shape)),)

    def _events(self, codes: Int[ArrayLike, "..."]) -> Int[Array, "*batch events"]:
        codes = checked_codes(codes, self.code_shape)
        batch = codes.shape[: codes.ndim - len(self.code_shape)]
        events = codes.reshape(*batch, math.prod(self.code_shape))
        for stage, own in by_stage(events, self._alphabets()):
            check_range(own, stage.n_codes)
        return events

    def _uncorrected(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        """A call as a stage of a `Residual`, which applies `_correction` to all stages at once."""
        return self(z, state, mask=mask, key=key)

    def _narrowed(self, reach: Reach) -> tuple["AbstractQuantizer", Reach]:
        """Itself as a stage whose input is this small, and how small the next stage's will be.

        Only a fixed grid needs to be told. Whatever learns finds the scale by itself.
        """
        return self, reach

    def _correction(self, state: eqx.nn.State) -> Correction | None:
        """The correction to the gradient that `_uncorrected` leaves to its caller."""
        return None


class AbstractLayer(AbstractQuantizer):
    """A quantiser of this package. They all check their input in the same way."""

    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        state: eqx.nn.State,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Quantized, eqx.nn.State]:
        z, mask = checked_input(self, z, mask)
        return self._call(z, state, mask, key)

    @abc.abstractmethod
    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        """A call with z as floats, and a mask of booleans."""


@compiled
def on_devices(
    quantize: Callable[..., tuple[Quantized, Memory | None]],
    layer: AbstractLayer,
    z: Float[Array, "*batch d"],
    mask: Bool[Array, "*batch"],
    axis_name: Hashable | None,
    *shared: object,
) -> tuple[Quantized, Memory | None]:
    """`quantize(layer, shards, z, mask, *shared)`, on each device that holds part of the batch."""

    def on_device(shards: Shards, rows: tuple, layer: AbstractLayer, *shared: object) -> tuple:
        out, memory = quantize(layer, with_axis(shards, axis_name), *rows, *shared)
        return out[:2], (out[2:], memory)

    per_row, (figures, memory) = by_shard(
        on_device, (z, mask), layer, *shared, batch_axes=mask.ndim
    )
    return Quantized(*per_row, *figures), memory


def checked_input(
    layer: AbstractQuantizer, z: ArrayLike, mask: ArrayLike | None
) -> tuple[Float[Array, "*batch dim"], Bool[Array, "*batch"]]:
    """z as floats and the mask as booleans, once their shapes are known to suit the layer."""
    z = jnp.asarray(z)
    if jnp.iscomplexobj(z):
        raise ValueError(f"Expected real numbers in z, got dtype {z.dtype}.")
    if z.shape[-1:] != (layer.dim,):
        raise ValueError(
            f"Expected z of shape (..., {layer.dim}), got {z.shape}. The features go on the last "
            "axis: move channels there with jnp.moveaxis."
        )
    if z.size == 0:
        raise ValueError(f"z is empty: it has shape {z.shape}.")
    mask = jnp.ones_like(z[..., 0], bool) if mask is None else jnp.asarray(mask)
    if jnp.issubdtype(mask.dtype, jnp.floating):
        raise ValueError(
            "Expected a mask of booleans, True for real vectors; got floats. "
            "Pass mask > 0, or mask == 0 if it is additive."
        )
    if mask.shape != z.shape[:-1]:
        raise ValueError(
            f"Expected a mask of shape {z.shape[:-1]}, one flag per vector, got {mask.shape}."
        )
    return z if jnp.issubdtype(z.dtype, jnp.floating) else z.astype(float), mask.astype(bool)


def is_index(node: object) -> bool:
    return isinstance(node, eqx.nn.StateIndex)


def replaced(state: eqx.nn.State, index: eqx.nn.StateIndex, value: object) -> eqx.nn.State:
    """`state.set`, for a value that may have been widened, or have moved onto the batch's mesh."""
    new, old = ([*map(jax.typeof, jax.tree.leaves(tree))] for tree in (value, state.get(index)))
    if new != old:  # `set` refuses a value of another type, and the mesh is part of the type
        state = eqx.tree_at(lambda state: state.get(index), state, value)
    return state.set(index, value)


def check_quantizer(part: object, owner: str) -> None:
    if not isinstance(part, AbstractQuantizer):
        raise ValueError(
            f"{owner} needs a quantiser from jaxvq.nn, got {type(part).__name__}. Build it without "
            "state, and call eqx.nn.make_with_state once, on the whole."
        )


def checked_codes(
    codes: ArrayLike, shape: tuple[int, ...] = (), name: str = "codes"
) -> Int[Array, "..."]:
    """The codes as integers, once their last axes are known to have this shape."""
    codes = codes if isinstance(codes, np.ndarray) else jnp.asarray(codes)
    if not jnp.issubdtype(codes.dtype, jnp.integer):
        raise ValueError(f"Expected integer {name}, got dtype {codes.dtype}.")
    if shape and codes.shape[-len(shape) :] != shape:
        expected = ", ".join(map(str, shape))
        raise ValueError(f"Expected {name} of shape (..., {expected}), got {codes.shape}.")
    narrowed = codes.astype(jax.dtypes.canonicalize_dtype(int))
    if isinstance(codes, np.ndarray) and (narrowed != codes).any():
        raise ValueError(f"The {name} must fit in {narrowed.dtype}, got {codes.max()}.")
    return jnp.asarray(narrowed)


def check_range(codes: Int[Array, "..."], n_codes: int, name: str = "Codes") -> None:
    if not is_traced(codes) and codes.size:
        low, high = np.min(np.asarray(codes)), np.max(np.asarray(codes))
        if low < NO_CODE or high >= n_codes:
            raise ValueError(f"{name} must lie between -1 and {n_codes - 1}, got {low} to {high}.")


def at_least_float32(z: Float[Array, "*batch dim"]) -> Float[Array, "*batch dim"]:
    return z.astype(jnp.promote_types(z.dtype, jnp.float32))


def straight_through(
    z: Float[Array, "*batch dim"], values: Float[Array, "*batch dim"], mask: Bool[Array, "*batch"]
) -> Float[Array, "*batch dim"]:
    """`values`, with the gradient of z added. Unlike z + (values - z), this rounds nothing."""
    values = values.astype(z.dtype) + (z - jax.lax.stop_gradient(z))
    return jnp.where(mask[..., None], values, 0)
