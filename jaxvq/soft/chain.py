"""The multilayer chain: each layer quantises the probabilities of the one before."""

from collections.abc import Sequence
from typing import Self, cast, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.data import Frame, Scalar, check_non_negative
from .encoders import Encoder
from .keys import split_key
from .quantizer import Quantizer
from .stage import AbstractModel, Stage

_LATER_IMPORTANCE = 0.1


@final
class Chain(AbstractModel):
    r"""Layers trained together on $\sum_l s_l D^{(l)}$, with gradients through them all.

    Each D is measured against the variance of its layer's input at `init`, so the balance does not
    depend on the data's units; the sum is reported in the units of x.

    Attributes:
        layers: Any quantisers, each made with `Quantizer.init` on the probabilities of the last.
        importance: The weights $s_l$: by default 1, then 0.1 for each later layer. A large later
            weight rewards a constant p, which collapses the layer before.
    """

    layers: tuple[Quantizer, ...]
    importance: tuple[float, ...] = eqx.field(static=True)

    def __init__(self, layers: Sequence[Quantizer], importance: Sequence[float] | None = None):
        if importance is None:
            importance = [1.0] + [_LATER_IMPORTANCE] * (len(layers) - 1)
        if not layers or len(importance) != len(layers):
            raise ValueError(
                f"Expected at least one layer and a weight for each; got {len(layers)} layers "
                f"and {len(importance)} weights."
            )
        for number, (lower, upper) in enumerate(zip(layers, layers[1:], strict=False)):
            if len(lower.codes) != upper.codes.shape[1]:
                raise ValueError(
                    f"Layer {number} has {len(lower.codes)} codes, but layer {number + 1} reads "
                    f"{upper.codes.shape[1]} features. Start it on the layer's probabilities."
                )
        self.layers = tuple(layers)
        self.importance = tuple(check_non_negative(s, "importance") for s in importance)

    @classmethod
    def init(
        cls,
        x: Float[ArrayLike, "rows d"],
        n_codes: Sequence[int],
        n_events: Scalar = 1,
        encoder: str | Encoder = "piecewise-linear",
        *,
        key: PRNGKeyArray,
        importance: Sequence[float] | None = None,
    ) -> Self:
        """Start one plain layer for each entry of `n_codes`. For other layers, call `Chain`."""
        layers = []
        for size, layer_key in zip(n_codes, jax.random.split(key, len(n_codes)), strict=True):
            x = layers[-1].probabilities(x) if layers else x
            layers.append(Quantizer.init(x, size, n_events, encoder, key=layer_key))
        return cls(layers, importance)

    @property
    def frame(self) -> Frame:
        return self.layers[0].frame

    @property
    def codes(self) -> Float[Array, "codes d"]:
        """The first layer's, in working units."""
        return self.layers[0].codes

    @property
    def outline(self) -> jax.ShapeDtypeStruct:
        return self.layers[0].outline

    @property
    def metric(self) -> str:
        return self.layers[0].metric

    def constrained(self, n_events: Scalar | None = None) -> Self:
        layers = tuple(layer.constrained(n_events) for layer in self.layers)
        return eqx.tree_at(lambda chain: chain.layers, self, layers)

    def with_events(self, n_events: Scalar) -> Self:
        return type(self)([layer.with_events(n_events) for layer in self.layers], self.importance)

    def stages(
        self, x: Float[Array, "rows d"], key: PRNGKeyArray | None = None, listed: bool = False
    ) -> list[Stage]:
        stages, keys = [], split_key(key, len(self.layers))
        for layer, importance, own_key in zip(self.layers, self.importance, keys, strict=True):
            if stages:
                x = jnp.asarray(layer.frame.enter(layer.units.metric.enter(stages[-1].p), x.dtype))
            stages.append(layer.stages(x, own_key)[0]._replace(importance=importance))
        return stages


def layers_of(model: AbstractModel) -> tuple[Quantizer, ...]:
    """A chain's layers, or a lone quantiser as the only one."""
    return model.layers if isinstance(model, Chain) else (cast(Quantizer, model),)
