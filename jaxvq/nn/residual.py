"""Stages, each of which quantises what the earlier ones missed."""

import abc
import functools
from collections.abc import Iterable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from .. import soft
from .._core.data import check_count
from .._core.ops import Shards
from .batch import Batch
from .composite import AbstractComposite, by_part, total
from .correction import Correction, corrected
from .interface import (
    AbstractLayer,
    AbstractQuantizer,
    Quantized,
    Reach,
    at_least_float32,
    replaced,
)
from .layer import VectorQuantizer
from .memory import Memory
from .tokens import Alphabets

_SHARED_COMMITMENT = 0.04

Depth = int | Int[Array, ""]


class AbstractStages(AbstractLayer):
    """Its values are a sum over stages, which lie on the first axis of a vector's code."""

    @abc.abstractmethod
    def _stages(self) -> list[AbstractQuantizer]: ...

    @abc.abstractmethod
    def _leading(
        self, depth: Depth, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        """An uncorrected call in which only the first `depth` stages quantise and learn."""

    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return _call_outermost(self, z, state, mask, key)

    def _uncorrected(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return self._leading(self.code_shape[0], z, state, mask, key)

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The sum of the stages' values. The codes of the first few give a coarser version."""
        columns = by_part(codes, self.code_shape, at_least=1)
        stages = zip(self._stages(), columns, strict=False)
        return total(stage.decode(column, state) for stage, column in stages)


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

    def _stages(self) -> list[AbstractQuantizer]:
        reach, stages = (1.0,) * self.dim, []
        for part in self.parts:
            stage, reach = part._narrowed(reach)
            stages.append(stage)
        return stages

    def _narrowed(self, reach: Reach) -> tuple["Residual", Reach]:
        left = functools.reduce(lambda left, part: part._narrowed(left)[1], self.parts, reach)
        return Residual(part._narrowed(reach)[0] for part in self.parts), left

    def _leading(
        self, depth: Depth, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        missed, outs = z, []
        for i, (part, part_key) in enumerate(zip(self._stages(), self._keys(key), strict=True)):
            call = part._uncorrected if self.is_straight_through else part
            out, state = call(missed, state, mask=mask & (i < depth), key=part_key)
            # A straight-through gradient would cancel z's, and no later stage's loss would reach z.
            missed -= stop_gradient(out.values) if self.is_straight_through else out.values
            outs.append(out)
        values = total(out.values for out in outs)
        if self.is_straight_through:
            values = _passing_once(z, values, mask, depth)
        last = jnp.stack([out.distortion for out in outs])[depth - 1]
        perplexity = total(out.perplexity * (i < depth) for i, out in enumerate(outs)) / depth
        return self._joined(outs, values, last)._replace(perplexity=perplexity), state


@final
class SharedResidual(AbstractStages):
    """Residual stages that all use one codebook, which learns from them together.

    Codes are (..., n_stages), or (..., n_stages, n_events). Loss and perplexity are those of the
    stages' inputs taken as one batch. Its gradient is never corrected, so the part's `commitment`,
    which is here 0.04 by default, must suit the size of your loss.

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
        # With one codebook for all stages, the correction often leaves more error than a weight.
        if part.is_corrected:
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

    @property
    def _has_stages(self) -> bool:
        return True

    def _alphabets(self) -> Alphabets:
        return self.part._alphabets() * self.n_stages

    def _stages(self) -> list[AbstractQuantizer]:
        return [self.part] * self.n_stages

    def _leading(
        self, depth: Depth, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return self.part._run(_all_stages, z, state, mask, key, self.n_stages, depth)


@final
class StageDropout(AbstractLayer):
    """In each training call, keeps only the first few stages: a number drawn evenly.

    After Zeghidour et al., "SoundStream". The decoder then learns to work at every bit rate.
    Dropped stages give the code -1 and learn nothing. Inference uses all stages.

    Args:
        stages: A `Residual` or a `SharedResidual`.
        min_stages: The fewest that are kept.
        inference: Keep all stages. `eqx.nn.inference_mode` sets this.
        key: Decides the draws. They come from the state, so that all devices agree on them.
    """

    stages: AbstractStages
    min_stages: int = eqx.field(static=True)
    draws: eqx.nn.StateIndex[UInt32[Array, " 2"]]  # a seed, and the number of calls
    inference: bool

    def __init__(
        self,
        stages: AbstractStages,
        min_stages: int = 1,
        *,
        inference: bool = False,
        key: PRNGKeyArray,
    ):
        if not isinstance(stages, AbstractStages):
            raise ValueError(
                "StageDropout needs a Residual or a SharedResidual, built without state; got "
                f"{type(stages).__name__}."
            )
        self.min_stages = check_count(min_stages, "min_stages")
        if self.min_stages > (n_stages := stages.code_shape[0]):
            raise ValueError(f"min_stages must be at most the {n_stages} stages, got {min_stages}.")
        self.stages = eqx.nn.inference_mode(stages) if inference else stages
        self.draws = eqx.nn.StateIndex(jax.random.bits(key, (2,), jnp.uint32).at[1].set(0))
        self.inference = inference

    @property
    def dim(self) -> int:
        return self.stages.dim

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.stages.code_shape

    @property
    def is_straight_through(self) -> bool:
        return self.stages.is_straight_through

    @property
    def _has_stages(self) -> bool:
        return True

    def _alphabets(self) -> Alphabets:
        return self.stages._alphabets()

    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return _call_outermost(self, z, state, mask, key)

    def _narrowed(self, reach: Reach) -> tuple["StageDropout", Reach]:
        stages, left = self.stages._narrowed(reach)
        return eqx.tree_at(lambda layer: layer.stages, self, stages), left

    def _correction(self, state: eqx.nn.State) -> Correction | None:
        return self.stages._correction(state)

    def _uncorrected(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        if self.inference:
            return self.stages._uncorrected(z, state, mask, key)
        draws = jnp.asarray(state.get(self.draws))
        own_key = jax.random.fold_in(jax.random.key(draws[0]), draws[1])
        depth = jax.random.randint(own_key, (), self.min_stages, self.code_shape[0] + 1, jnp.int32)
        state = replaced(state, self.draws, draws.at[1].add(1))
        return self.stages._leading(depth, z, state, mask, key)

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The sum of the stages' values. The codes of the first few give a coarser version."""
        return self.stages.decode(codes, state)


def _call_outermost(
    stages: AbstractLayer, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
) -> tuple[Quantized, eqx.nn.State]:
    """Run the stages, at any depth of nesting, and then correct their gradient once."""
    # In bfloat16 the rounding of the first stage's values would swamp what the last one adds.
    wide, correction = at_least_float32(z), stages._correction(state)
    out, state = stages._uncorrected(wide, state, mask, key)
    values = out.values if correction is None else corrected(correction, wide, out.values, mask)
    return out._replace(values=values.astype(z.dtype)), state


def _all_stages(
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
    batch = Batch.of(stop_gradient(z), mask, memory.codebook.dtype, shards)
    memory = layer._ready(memory, batch)
    choose, codebook = eqx.nn.inference_mode(layer.events), stop_gradient(memory.codebook)
    missed, inputs = batch.x, [z]
    for _ in range(n_stages - 1):
        found = soft.mean_code(choose(missed, codebook, layer.n_events, key).events, codebook)
        missed -= found
        inputs.append(inputs[-1] - found.reshape(z.shape).astype(z.dtype))
    masks = mask[..., None] & (jnp.arange(n_stages) < depth)
    out, memory = layer._round(shards, jnp.stack(inputs, axis=-2), masks, memory, key)
    values = _passing_once(z, out.values.sum(axis=-2), mask, depth)
    live = Batch.of(z - stop_gradient(values), mask, codebook.dtype, shards)
    distortion = 2 * live.mean(jnp.sum(live.x**2, axis=1))
    return out._replace(values=values, distortion=distortion), memory


def _passing_once(z: Array, values: Array, mask: Array, depth: Depth) -> Array:
    """The stages' sum, whose gradient reaches z once, and not once for each stage.

    The extra copies are subtracted. Stopping the gradient would also hide it from trained codes.
    """
    return jnp.where(mask[..., None], values - (depth - 1) * (z - stop_gradient(z)), 0)
