"""Stages, each of which quantises what the earlier ones missed."""

import abc
from collections.abc import Iterable
from typing import Any, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .. import soft
from .._core.data import check_count
from .._core.ops import Shards
from .batch import Batch
from .composite import AbstractComposite, by_part, total
from .correction import correction
from .interface import AbstractQuantizer, Quantized, at_least_float32, checked_input
from .layer import VectorQuantizer
from .memory import Memory

_SHARED_COMMITMENT = 0.04

Depth = int | Int[Array, ""]


class AbstractStages(AbstractQuantizer):
    """Its values are a sum over stages, which lie on the first axis of a vector's code."""

    @abc.abstractmethod
    def _stage(self, number: int) -> AbstractQuantizer: ...

    @abc.abstractmethod
    def _leading(
        self, depth: Depth, z: Array, mask: Array, state: eqx.nn.State, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        """A call in which only the first `depth` stages quantise and learn."""

    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        state: eqx.nn.State,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Quantized, eqx.nn.State]:
        return self._leading(self.code_shape[0], *checked_input(self, z, mask), state, key)

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The sum of the stages' values. The codes of the first few give a coarser version."""
        columns = by_part(codes, self.code_shape, at_least=1)
        return total(self._stage(i).decode(column, state) for i, column in enumerate(columns))


@final
class Residual(AbstractComposite, AbstractStages):
    """Each part quantises what the earlier ones missed, and their values add up.

    Codes are (..., parts), or (..., parts, n_events). Loss and perplexity are the parts' means.
    """

    parts: tuple[AbstractQuantizer, ...]

    def __init__(self, parts: Iterable[AbstractQuantizer]):
        self.parts = tuple(parts)

    def __check_init__(self) -> None:
        dims = [part.dim for part in self.parts if isinstance(part, AbstractQuantizer)]
        if len(set(dims)) > 1:
            raise ValueError(f"The parts of a Residual must have one dim, got {dims}.")

    @property
    def dim(self) -> int:
        return self.parts[0].dim

    def _stage(self, number: int) -> AbstractQuantizer:
        return self.parts[number]

    def _leading(
        self, depth: Depth, z: Array, mask: Array, state: eqx.nn.State, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        # In bfloat16 the rounding of a first part's values would swamp what the last one adds.
        missed, outs = (wide := at_least_float32(z)), []
        parts = _as_stages(self.parts) if self.is_straight_through else self.parts
        for i, (part, part_key) in enumerate(zip(parts, self._keys(key), strict=True)):
            out, state = part(missed, state, mask=mask & (i < depth), key=part_key)
            # Straight through, z less its values has no gradient, and no later loss would reach z.
            missed -= stop_gradient(out.values) if self.is_straight_through else out.values
            outs.append(out)
        values = total(out.values for out in outs)
        if self.is_straight_through:
            values = _passing_once(wide, values, mask, depth)
            layers = filter(_is_layer, jax.tree.leaves(self.parts, _is_layer))
            if (first := next((layer for layer in layers if layer.corrects), None)) is not None:
                both = jnp.concatenate([wide, values], axis=-1)
                out, state = first._run(_corrected, both, mask, state, None)
                values = out.values
        last = jnp.stack([out.distortion for out in outs])[depth - 1]
        perplexity = total(out.perplexity * (i < depth) for i, out in enumerate(outs)) / depth
        out = self._joined(outs, values.astype(z.dtype), last)
        return out._replace(perplexity=perplexity), state


@final
class SharedResidual(AbstractStages):
    """Residual stages that all use one codebook, which learns from them together.

    Codes are (..., n_stages), or (..., n_stages, n_events). Loss and perplexity are those of the
    stages' inputs taken as one batch.

    Args:
        part: The `VectorQuantizer` that holds the codebook.
        n_stages: How many times it is applied.
    """

    part: VectorQuantizer
    n_stages: int = eqx.field(static=True)

    def __init__(self, part: VectorQuantizer, n_stages: int):
        if not isinstance(part, VectorQuantizer):
            raise ValueError(
                f"SharedResidual needs a VectorQuantizer, built without state; got "
                f"{type(part).__name__}. Put a Projected round the SharedResidual, not inside it."
            )
        if part.metric != "euclidean":
            raise ValueError(
                f'SharedResidual needs metric="euclidean", got {part.metric!r}: codes of one '
                "length cannot stand for ever smaller remainders."
            )
        if part.is_corrected:  # with one codebook for all stages, that often leaves more error
            part = eqx.tree_at(
                lambda q: (q.is_corrected, q.commitment), part, (False, _SHARED_COMMITMENT)
            )
        self.part, self.n_stages = part, check_count(n_stages, "n_stages")

    @property
    def dim(self) -> int:
        return self.part.dim

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.n_stages, *self.part.code_shape

    def _stage(self, number: int) -> AbstractQuantizer:
        return self.part

    def _leading(
        self, depth: Depth, z: Array, mask: Array, state: eqx.nn.State, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return self.part._run(_together, z, mask, state, key, self.n_stages, depth)


def _together(
    layer: VectorQuantizer,
    shards: Shards,
    z: Array,
    mask: Array,
    memory: Memory,
    key: PRNGKeyArray | None,
    n_stages: int,
    depth: Depth,
) -> tuple[Quantized, Memory]:
    """Finds every stage's input first, so that the layer meets them all in one batch.

    With a call for each stage, the codes that only the others use would look dead.
    """
    wide = at_least_float32(z)
    batch = Batch.of(stop_gradient(wide), mask, memory.codebook.dtype, shards)
    memory = layer._ready(memory, batch)
    choose, codebook = eqx.nn.inference_mode(layer.events), stop_gradient(memory.codebook)
    missed, inputs = batch.x, [wide]
    for _ in range(n_stages - 1):
        found = soft.mean_code(choose(missed, codebook, layer.n_events, key).events, codebook)
        missed -= found
        inputs.append(inputs[-1] - found.reshape(z.shape).astype(wide.dtype))
    masks = mask[..., None] & (jnp.arange(n_stages) < depth)
    out, memory = layer._quantize(shards, jnp.stack(inputs, axis=-2), masks, memory, key)
    values = _passing_once(wide, out.values.sum(axis=-2), mask, depth)
    live = Batch.of(wide - stop_gradient(values), mask, codebook.dtype, shards)
    distortion = 2 * live.mean(jnp.sum(live.x**2, axis=1))
    return out._replace(values=values.astype(z.dtype), distortion=distortion), memory


def _is_layer(node: object) -> bool:
    return isinstance(node, VectorQuantizer)


def _as_stages(parts: Any) -> Any:
    """A stage sees only a remainder, so it leaves the gradient's correction to the whole."""

    def plain(node: Any) -> Any:
        return eqx.tree_at(lambda q: q.is_corrected, node, False) if _is_layer(node) else node

    return jax.tree.map(plain, parts, is_leaf=_is_layer)


def _corrected(
    layer: VectorQuantizer, shards: Shards, both: Array, mask: Array, memory: Memory, _: None
) -> tuple[Quantized, Memory]:
    """From z and the stages' values side by side. Only the result's `values` mean anything."""
    z, values = jnp.split(both, 2, axis=-1)
    live, zero = Batch.of(z, mask, memory.codebook.dtype, shards), jnp.zeros(())
    change = correction(live, values.reshape(live.x.shape), memory).reshape(z.shape)
    return Quantized(values + change.astype(z.dtype), mask, zero, zero, zero), memory


def _passing_once(z: Array, values: Array, mask: Array, depth: Depth) -> Array:
    """Every stage has passed the gradient to z. This takes back all but one, and leaves theirs."""
    return jnp.where(mask[..., None], values - (depth - 1) * (z - stop_gradient(z)), 0)
