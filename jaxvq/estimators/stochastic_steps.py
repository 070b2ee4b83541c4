"""The optimiser of `StochasticVQ`: Adam in each code's own coordinates."""

from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from .. import soft
from .stochastic_start import logit_encoders

_LOGIT_STEP, _TILT_STEP, _CODE_STEP, _NETWORK_STEP = 0.015, 0.12, 0.2, 0.003
_WARM_UP = 125


class LocalAdam(NamedTuple):
    """Adam on logits written as v . (x - c) / spacing + b, about each code's starting place c.

    In the plain weights, tilting the logit of a far code also shifts it by many cells.

    Attributes:
        sizes: The step of each weight, as a pytree like the model.
        centres: Each group's starting codes. There are none for an encoder of the user's own.
    """

    sizes: Any
    centres: list[Float[np.ndarray, "codes d"]]

    @classmethod
    def of(
        cls,
        model: soft.Quantizer,
        spacing: Float[np.ndarray, "groups codes"] | None,
        reach: Float[np.ndarray, " codes"],
        learning_rate: float,
    ) -> Self:
        """Steps to suit the cells of a start.

        Args:
            model: The start.
            spacing: The distance between neighbouring codes. None for an encoder of the user's
                own, whose weights all get the same step.
            reach: The length by which each code's own steps are measured.
            learning_rate: A multiple of every step.
        """
        codes, centres = np.asarray(model.codes), []
        n_features, weights = codes.shape[1], eqx.filter(model, eqx.is_inexact_array)
        gap = min((encoder.logit_gap for encoder in logit_encoders(model)), default=3)
        sizes = jax.tree.map(lambda _: _NETWORK_STEP * gap, weights)
        sizes = eqx.tree_at(lambda m: m.codes, sizes, _CODE_STEP * reach[:, None] / n_features**0.5)
        if spacing is not None:
            centres = np.split(codes, len(spacing))
            # Tilts shrink faster than their length asks, or many features would fit the noise.
            tilts = _TILT_STEP / (n_features * spacing[..., None])
            sizes = eqx.tree_at(_tilts, sizes, list(tilts))
            sizes = eqx.tree_at(_biases, sizes, replace_fn=lambda _: _LOGIT_STEP)
        return cls(
            jax.tree.map(lambda a: np.asarray(learning_rate * a, codes.dtype), sizes), centres
        )

    def ending_at(self, end: int) -> optax.GradientTransformation:
        """The optimiser whose step rises, holds until half way, and falls to nothing at `end`."""
        given = self, np.asarray(end, np.int32)
        # As pytrees, these let all fits of one shape share their compiled steps.
        return optax.GradientTransformation(Partial(_init, *given), Partial(_update, *given))

    def _chain(self, end: Int[Array, ""]) -> optax.GradientTransformation:
        def factor(taken: Any) -> Array:
            rise = (taken + 1) / jnp.clip(end / 4, 1, _WARM_UP)
            return jnp.minimum(rise, jnp.clip(2 - 2 * taken / end, 0, 1) ** 2)

        return optax.chain(
            optax.stateless(self._to_local),
            # Sharp encoders have tiny gradients, which the usual epsilon would swamp.
            optax.scale_by_adam(b2=0.99, eps=1e-16),
            optax.scale_by_learning_rate(factor),
            optax.stateless(self._to_plain),
        )

    def _to_local(self, gradient: Any, _: Any) -> Any:
        if not self.centres:
            return gradient
        parts = zip(_tilts(gradient), _biases(gradient), self.centres, strict=True)
        return eqx.tree_at(_tilts, gradient, [w - b[:, None] * c for w, b, c in parts])

    def _to_plain(self, direction: Any, _: Any) -> Any:
        change = jax.tree.map(jnp.multiply, self.sizes, direction)
        if not self.centres:
            return change
        parts = zip(_tilts(change), _biases(change), self.centres, strict=True)
        return eqx.tree_at(_biases, change, [b - jnp.sum(w * c, axis=1) for w, b, c in parts])


def _init(adam: LocalAdam, end: Array, weights: Any) -> optax.OptState:
    return adam._chain(end).init(weights)


def _update(adam: LocalAdam, end: Array, gradient: Any, state: Any, weights: Any = None) -> tuple:
    return adam._chain(end).update(gradient, state, weights)


def _tilts(model: soft.Quantizer) -> list[Float[Array, "codes d"]]:
    return [encoder.network.weight for encoder in logit_encoders(model)]


def _biases(model: soft.Quantizer) -> list[Float[Array, " codes"]]:
    return [encoder.bias for encoder in logit_encoders(model)]
