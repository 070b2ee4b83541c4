"""Quantisers made of quantisers: one after another, or side by side."""

import itertools
from collections.abc import Iterable, Sequence
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .interface import AbstractQuantizer, Quantized, checked_codes, checked_input, straight_through


class AbstractComposite(AbstractQuantizer):
    """Its codes have one more axis than those of a part, directly after the axes of the batch."""

    parts: eqx.AbstractVar[tuple[AbstractQuantizer, ...]]

    def __check_init__(self) -> None:
        if not self.parts or not all(isinstance(part, AbstractQuantizer) for part in self.parts):
            raise ValueError(
                f"{type(self).__name__} needs one or more quantisers, got "
                f"{[type(part).__name__ for part in self.parts]}. Build them without state, and "
                "call eqx.nn.make_with_state once, on the whole."
            )
        if len(shapes := {part.code_shape for part in self.parts}) > 1:
            raise ValueError(f"The parts' codes must have one shape, got {sorted(shapes)}.")

    @property
    def has_true_gradients(self) -> bool:
        return all(part.has_true_gradients for part in self.parts)

    @property
    def code_shape(self) -> tuple[int, ...]:
        return len(self.parts), *self.parts[0].code_shape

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

    def _decoded(self, codes: ArrayLike, state: eqx.nn.State) -> list[Array]:
        columns = jnp.unstack(checked_codes(self, codes), axis=-len(self.code_shape))
        return [part.decode(c, state) for part, c in zip(self.parts, columns, strict=True)]


@final
class Residual(AbstractComposite):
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

    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        state: eqx.nn.State,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Quantized, eqx.nn.State]:
        z, mask = checked_input(self, z, mask)
        # In bfloat16 the rounding of a first part's values would swamp what the last one adds.
        missed, outs = z.astype(jnp.promote_types(z.dtype, jnp.float32)), []
        is_soft = self.has_true_gradients
        for part, part_key in zip(self.parts, self._keys(key), strict=True):
            out, state = part(missed, state, mask=mask, key=part_key)
            missed = missed - (out.values if is_soft else jax.lax.stop_gradient(out.values))
            outs.append(out)
        values = _total(out.values for out in outs)
        values = values.astype(z.dtype) if is_soft else straight_through(z, values, mask)
        return self._joined(outs, values, outs[-1].distortion), state

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The sum of the parts' values. Set the later codes to -1 for a coarser version."""
        return _total(self._decoded(codes, state))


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

    def __call__(
        self,
        z: Float[ArrayLike, "*batch dim"],
        state: eqx.nn.State,
        *,
        mask: Bool[ArrayLike, "*batch"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Quantized, eqx.nn.State]:
        z, mask = checked_input(self, z, mask)
        edges = list(itertools.accumulate(part.dim for part in self.parts[:-1]))
        groups, outs = jnp.split(z, edges, axis=-1), []
        for part, group, part_key in zip(self.parts, groups, self._keys(key), strict=True):
            out, state = part(group, state, mask=mask, key=part_key)
            outs.append(out)
        values = jnp.concatenate([out.values for out in outs], axis=-1)
        return self._joined(outs, values, _total(out.distortion for out in outs)), state

    def decode(
        self, codes: Int[ArrayLike, "..."], state: eqx.nn.State
    ) -> Float[Array, "*batch dim"]:
        """The parts' values, side by side."""
        return jnp.concatenate(self._decoded(codes, state), axis=-1)


def _total(terms: Iterable[Array]) -> Array:
    first, *rest = terms
    return sum(rest, start=first)
