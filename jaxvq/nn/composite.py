"""Quantisers made of quantisers: what they share, groups side by side, and projections."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .._core.data import check_count
from .._core.ops import matmul
from .correction import Correction
from .interface import (
    NO_CODE,
    AbstractLayer,
    AbstractQuantizer,
    Quantized,
    Reach,
    at_least_float32,
    check_quantizer,
    checked_codes,
    is_index,
)
from .tokens import Alphabets


class AbstractComposite(AbstractLayer):
    """Its codes have one more axis than those of a part, directly after the axes of the batch."""

    parts: eqx.AbstractVar[tuple[AbstractQuantizer, ...]]

    def __check_init__(self) -> None:
        name = type(self).__name__
        if not self.parts:
            raise ValueError(f"{name} needs one or more quantisers, got none.")
        for part in self.parts:
            check_quantizer(part, name)
        # JAX would treat a part given twice as two copies, which would then learn separately.
        markers = [leaf.marker for leaf in jax.tree.leaves(self.parts, is_index) if is_index(leaf)]
        if len(set(markers)) < len(markers):
            raise ValueError(
                f"{name} got the same quantiser twice. For stages with one codebook, use "
                "SharedResidual(quantizer, n_stages); for groups, reshape z so that each group is "
                "a vector. For a codebook each, build each part with a key of its own."
            )
        if len(shapes := {part.code_shape for part in self.parts}) > 1:
            raise ValueError(f"The parts' codes must have one shape, got {sorted(shapes)}.")

    @property
    def is_straight_through(self) -> bool:
        return all(part.is_straight_through for part in self.parts)

    @property
    def code_shape(self) -> tuple[int, ...]:
        return len(self.parts), *self.parts[0].code_shape

    @property
    def _has_stages(self) -> bool:
        return True

    def _alphabets(self) -> Alphabets:
        return tuple(stage for part in self.parts for stage in part._alphabets())

    def _correction(self, state: eqx.nn.State) -> Correction | None:
        if not self.is_straight_through:  # then each part is called whole, and corrects itself
            return None
        corrections = (part._correction(state) for part in self.parts)
        return next((found for found in corrections if found is not None), None)

    def _keys(self, key: PRNGKeyArray | None) -> Sequence[PRNGKeyArray | None]:
        count = len(self.parts)
        return [None] * count if key is None else list(jax.random.split(key, count))

    def _joined(self, outs: list[Quantized], values: Array, distortion: Array) -> Quantized:
        return Quantized(
            values=values,
            codes=jnp.stack([out.codes for out in outs], axis=-len(self.code_shape)),
            loss=jnp.stack([out.loss for out in outs]).mean(),
            perplexity=jnp.stack([out.perplexity for out in outs]).mean(),
            distortion=distortion,
        )


@final
class Grouped(AbstractComposite):
    """Each part quantises its own run of the features, in order: a product quantiser.

    Codes are (..., parts), or (..., parts, n_events). Loss and perplexity are the parts' means.
    """

    parts: tuple[AbstractQuantizer, ...]

    def __init__(self, parts: Iterable[AbstractQuantizer]):
        self.parts = tuple(parts)

    @property
    def dim(self) -> int:
        return sum(part.dim for part in self.parts)

    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        """The parts share no features, so each corrects its own gradient."""
        return self._side_by_side(self.parts, z, state, mask, key)

    def _uncorrected(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        return self._side_by_side([part._uncorrected for part in self.parts], z, state, mask, key)

    def _narrowed(self, reach: Reach) -> tuple["Grouped", Reach]:
        rest = iter(reach)
        pairs = [part._narrowed(tuple(itertools.islice(rest, part.dim))) for part in self.parts]
        return Grouped(part for part, _ in pairs), tuple(r for _, left in pairs for r in left)

    def _side_by_side(
        self,
        calls: Sequence[Callable[..., tuple[Quantized, eqx.nn.State]]],
        z: Array,
        state: eqx.nn.State,
        mask: Array,
        key: PRNGKeyArray | None,
    ) -> tuple[Quantized, eqx.nn.State]:
        edges = list(itertools.accumulate(part.dim for part in self.parts[:-1]))
        groups, outs = jnp.split(z, edges, axis=-1), []
        for call, group, part_key in zip(calls, groups, self._keys(key), strict=True):
            out, state = call(group, state, mask=mask, key=part_key)
            outs.append(out)
        values = jnp.concatenate([out.values for out in outs], axis=-1)
        return self._joined(outs, values, total(out.distortion for out in outs)), state

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The parts' values, side by side."""
        columns = by_part(codes, self.code_shape, at_least=len(self.parts))
        values = [part.decode(c, state) for part, c in zip(self.parts, columns, strict=True)]
        return jnp.concatenate(values, axis=-1)


def by_part(
    codes: ArrayLike, shape: tuple[int, ...], at_least: int
) -> tuple[Int[Array, "..."], ...]:
    """The codes of each part, or of the first few. The parts check their own axes."""
    codes = checked_codes(codes)
    if codes.ndim < len(shape) or not at_least <= codes.shape[-len(shape)] <= shape[0]:
        expected = ", ".join(map(str, shape))
        raise ValueError(f"Expected codes of shape (..., {expected}), got {codes.shape}.")
    return jnp.unstack(codes, axis=-len(shape))


def total(terms: Iterable[Array]) -> Array:
    first, *rest = terms
    return sum(rest, start=first)


@final
class Projected(AbstractLayer):
    """Maps z to the features of a quantiser, and its values back, by two learnt affine maps.

    After Yu et al., "Vector-quantized Image Modeling with Improved VQGAN". Your optimiser trains
    both maps, which start as an orthogonal projection. The distortion is that of the part.

    Args:
        part: The quantiser in the middle.
        dim: The number of features of z.
        key: Decides the first projection.
    """

    part: AbstractQuantizer
    down: Float[Array, "dim few"]
    down_bias: Float[Array, " few"]
    up: Float[Array, "few dim"]
    up_bias: Float[Array, " dim"]

    def __init__(self, part: AbstractQuantizer, dim: int, *, key: PRNGKeyArray):
        check_quantizer(part, "Projected")
        self.part, dim = part, check_count(dim, "dim")
        self.down = jax.nn.initializers.orthogonal()(key, (dim, part.dim), float)
        self.up = jnp.copy(self.down.T)  # a copy, so both can be donated
        self.down_bias, self.up_bias = jnp.zeros(part.dim), jnp.zeros(dim)

    @property
    def dim(self) -> int:
        return self.down.shape[-2]

    @property
    def code_shape(self) -> tuple[int, ...]:
        return self.part.code_shape

    @property
    def is_straight_through(self) -> bool:
        return False

    @property
    def _has_stages(self) -> bool:
        return self.part._has_stages

    def _alphabets(self) -> Alphabets:
        return self.part._alphabets()

    def _call(
        self, z: Array, state: eqx.nn.State, mask: Array, key: PRNGKeyArray | None
    ) -> tuple[Quantized, eqx.nn.State]:
        # Masked before the product, or NaN in the padding would reach the weights' gradient.
        few = matmul(jnp.where(mask[..., None], at_least_float32(z), 0), self.down) + self.down_bias
        out, state = self.part(few, state, mask=mask, key=key)
        return out._replace(values=self._back(out.values, mask).astype(z.dtype)), state

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The part's values, mapped back; zeros for a masked vector."""
        values, axes = self.part.decode(codes, state), range(-len(self.code_shape), 0)
        return self._back(values, (jnp.asarray(codes) != NO_CODE).any(axis=tuple(axes)))

    def _back(
        self, values: Float[Array, "*batch few"], mask: Bool[Array, "*batch"]
    ) -> Float[Array, "*batch dim"]:
        return jnp.where(mask[..., None], matmul(values, self.up) + self.up_bias, 0)
