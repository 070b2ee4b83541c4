"""Stages, each of which quantises what the earlier ones missed."""

import abc
from collections.abc import Iterable
from typing import final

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
from .interface import AbstractQuantizer, Quantized, checked_input, widened
from .layer import VectorQuantizer
from .memory import Memory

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
        self.parts = tuple(map(_as_stage, parts))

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
        missed, outs = (wide := widened(z)), []
        for i, (part, part_key) in enumerate(zip(self.parts, self._keys(key), strict=True)):
            out, state = part(missed, state, mask=mask & (i < depth), key=part_key)
            # Straight through, z less its values has no gradient, and no later loss would reach z.
            missed -= stop_gradient(out.values) if self.is_straight_through else out.values
            outs.append(out)
        values = total(out.values for out in outs)
        if self.is_straight_through:
            values = _passing_once(wide, values, mask, depth)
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
        self.part, self.n_stages = part.uncorrected(), check_count(n_stages, "n_stages")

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
    wide = widened(z)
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


def _as_stage(part: AbstractQuantizer) -> AbstractQuantizer:
    """A stage sees only a remainder, so it cannot correct the gradient of the whole vector."""

    def is_layer(node: object) -> bool:
        return isinstance(node, VectorQuantizer)

    if not getattr(part, "is_straight_through", False):  # its own gradient passes, and is right
        return part
    return jax.tree.map(lambda n: n.uncorrected() if is_layer(n) else n, part, is_leaf=is_layer)


def _passing_once(z: Array, values: Array, mask: Array, depth: Depth) -> Array:
    """Every stage has passed the gradient to z. This takes back all but one, and leaves theirs."""
    return jnp.where(mask[..., None], values - (depth - 1) * (z - stop_gradient(z)), 0)
