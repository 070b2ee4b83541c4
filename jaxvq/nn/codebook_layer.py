"""What the layers with one codebook share: their state, their devices, and decoding."""

import abc
from collections.abc import Callable, Hashable

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from .. import soft
from .._core.data import as_matrix, check_finite
from .._core.ops import Shards, by_shard, compiled, is_traced
from .interface import (
    NO_CODE,
    AbstractLayer,
    Quantized,
    at_least_float32,
    check_range,
    checked_codes,
    on_devices,
    replaced,
)
from .memory import Memory

# The commitment loss fades in, or it would pin the encoder to the few directions that it starts in.
COMMITTING_STEPS = 1000


class AbstractCodebookLayer(AbstractLayer):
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
        self, shards: Shards, z: Array, mask: Array, memory: Memory, key: PRNGKeyArray | None
    ) -> tuple[Quantized, Memory]:
        """One call, on one device's share of the batch."""

    @property
    def code_shape(self) -> tuple[int, ...]:
        return () if self.n_events == 1 else (self.n_events,)

    def _memory(self, state: eqx.nn.State) -> Memory:
        """In float32 at least, even if it was cast with a network: 16 bits cannot hold its sums."""
        return jax.tree.map(
            lambda a: at_least_float32(a) if eqx.is_inexact_array(a) else a,
            state.get(self.memory),
        )

    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return self._run(type(self)._quantize, z, state, mask, key)

    def _run(
        self, quantize: Callable, z: Array, state: eqx.nn.State, mask: Array, *rest: object
    ) -> tuple[Quantized, eqx.nn.State]:
        """Call a function like `_quantize` with the memory in the state, and keep the new one."""
        memory = self._memory(state)
        out, memory = on_devices(quantize, self, z, mask, self.axis_name, memory, *rest)
        return out, state if self.inference else replaced(state, self.memory, memory)

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The values that codes stand for; zeros for -1, the code of a masked vector.

        Any other code outside the codebook is an error, or under `jit` gives NaN.
        """
        codes = checked_codes(codes, self.code_shape)
        check_range(codes, self.n_codes)
        return _look_up(codes if self.code_shape else codes[..., None], self.codebook(state))


@compiled
def _look_up(events: Int[Array, "*batch n"], codebook: Float[Array, "codes d"]) -> Array:
    def on_device(_: Shards, events: Array, codebook: Array) -> tuple[Array, None]:
        flat = events.reshape(-1, events.shape[-1])
        masked = (flat == NO_CODE).all(axis=1, keepdims=True)
        values = jnp.where(masked, 0, soft.mean_code(flat, codebook)) if flat.size else codebook[:0]
        return values.reshape(*events.shape[:-1], codebook.shape[1]), None

    return by_shard(on_device, events, codebook, batch_axes=events.ndim - 1)[0]


def given_codebook(codebook: ArrayLike, shape: tuple[int, int]) -> Float[Array, "codes dim"]:
    codebook = as_matrix(codebook, "codebook")
    if codebook.shape != shape:
        raise ValueError(
            f"Expected a codebook of shape (n_codes, dim) = {shape}, got {codebook.shape}."
        )
    if not is_traced(codebook):
        check_finite(codebook, "codebook")
    return jnp.array(codebook, float)
