"""What the layers with one codebook share: their state, their devices, and decoding."""

import abc
from collections.abc import Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .. import soft
from .._core.ops import Shards, by_shard, compiled, is_traced
from .interface import NO_CODE, AbstractQuantizer, Quantized, checked_codes, checked_input
from .memory import Memory

# An encoder that must commit before it has spread out keeps to a few directions for good.
COMMITTING_STEPS = 1000


class AbstractCodebookLayer(AbstractQuantizer):
    """A layer whose vectors each become the mean of `n_events` codes."""

    n_codes: eqx.AbstractVar[int]
    n_events: eqx.AbstractVar[int]
    axis_name: eqx.AbstractVar[Hashable | None]
    memory: eqx.AbstractVar[eqx.nn.StateIndex[Memory]]
    inference: eqx.AbstractVar[bool]

    @abc.abstractmethod
    def codebook(self, state: eqx.nn.State) -> Float[Array, "codes dim"]:
        """The codes, in the units of z."""

    @abc.abstractmethod
    def _quantize(
        self, shards: Shards, memory: Memory, z: Array, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, Memory]:
        """One call, on one device's share of the batch."""

    @property
    def code_shape(self) -> tuple[int, ...]:
        return () if self.n_events == 1 else (self.n_events,)

    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        state: eqx.nn.State,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Quantized, eqx.nn.State]:
        out, memory = _apply(self, state.get(self.memory), *checked_input(self, z, mask), key)
        if self.inference:
            return out, state
        if jax.typeof(memory.age) != jax.typeof(state.get(self.memory).age):
            # The memory has moved onto the batch's mesh, which `set` would take for a mistake.
            state = eqx.tree_at(lambda state: state.get(self.memory), state, memory)
        return out, state.set(self.memory, memory)

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The values that codes stand for; zeros for -1, the code of a masked vector.

        Any other code outside the codebook is an error, or under `jit` gives NaN.
        """
        codes = checked_codes(self, codes)
        if not is_traced(codes) and codes.size:
            low, high = np.min(np.asarray(codes)), np.max(np.asarray(codes))
            if low < NO_CODE or high >= self.n_codes:
                raise ValueError(
                    f"Codes must lie between -1 and {self.n_codes - 1}, got {low} to {high}."
                )
        return _look_up(codes if self.code_shape else codes[..., None], self.codebook(state))


def perplexity(hits: Float[Array, " codes"]) -> Float[Array, ""]:
    return jnp.exp(jax.scipy.special.entr(hits / jnp.maximum(hits.sum(), 1)).sum())


@compiled
def _apply(
    layer: AbstractCodebookLayer, memory: Memory, z: Array, mask: Array, key: PRNGKeyArray | None
) -> tuple[Quantized, Memory]:
    """One call of the layer, on the devices that hold its batch."""

    def on_device(
        shards: Shards, rows: tuple, layer: AbstractCodebookLayer, memory: Memory, key: Any
    ) -> Any:
        named = layer.axis_name if isinstance(layer.axis_name, tuple) else (layer.axis_name,)
        shards = Shards((*(name for name in named if name is not None), *shards.axes))
        out, memory = layer._quantize(shards, memory, rows[0], rows[1], key)
        return out[:2], (out[2:], memory)

    per_row, (figures, memory) = by_shard(
        on_device, (z, mask), layer, memory, key, batch_axes=mask.ndim
    )
    return Quantized(*per_row, *figures), memory


@compiled
def _look_up(events: Int[Array, "*batch n"], codebook: Float[Array, "codes d"]) -> Array:
    def on_device(_: Shards, events: Array, codebook: Array) -> tuple[Array, None]:
        flat = events.reshape(-1, events.shape[-1])
        masked = (flat == NO_CODE).all(axis=1, keepdims=True)
        values = jnp.where(masked, 0, soft.mean_code(flat, codebook)) if flat.size else codebook[:0]
        return values.reshape(*events.shape[:-1], codebook.shape[1]), None

    return by_shard(on_device, events, codebook, batch_axes=events.ndim - 1)[0]
