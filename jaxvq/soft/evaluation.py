"""A model's figures over a whole data set, and over the course of training."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.special import entr

from .._core.data import Dataset, check_hosts_agree, check_untraced
from .._core.fit import sum_tables
from .._core.ops import AnyArray, AnyFiring, Chunk, cast_floats, to_host
from .chain import layers_of
from .coordinates import plain
from .information import residual_bits
from .loss import Terms, combined
from .routes import sum_stages
from .stage import AbstractModel, Stage, check_static, dataset_for

FIRING = 0.05  # a code fires for a row when its probability is above this share of 1 / M


class Evaluation(NamedTuple):
    """Figures in the user's units. For a chain, codes are listed layer after layer.

    Attributes:
        d1, d2: The two distortions.
        bits: The description length of a row: each layer's residual at its best sigma and unit
            resolution, plus the last layer's events coded by their usage.
        usage: The mean Pr(y|x) of each code.
        in_use: Whether each code fires for some row.
    """

    d1: float
    d2: float
    bits: float
    usage: Float[np.ndarray, " codes"]
    in_use: np.ndarray

    @property
    def loss(self) -> float:
        """D1 + D2."""
        return self.d1 + self.d2


class History(NamedTuple):
    """D1, D2 (in the user's units) and each code's mean Pr(y|x), on the rows of every step.

    Under a trace the arrays are JAX's, and hold NaN for any rounds that were not needed.
    """

    d1: Float[AnyArray, " steps"]
    d2: Float[AnyArray, " steps"]
    usage: Float[AnyArray, "steps codes"]

    @classmethod
    def of(cls, model: AbstractModel, terms: Float[AnyArray, "steps _"]) -> "History":
        """From each step's `Terms` side by side, in working units."""
        variance, terms = model.frame.scale.value**2, terms.astype(float)
        return cls(variance * terms[:, 0], variance * terms[:, 1], terms[:, 2:])

    @property
    def loss(self) -> Float[AnyArray, " steps"]:
        """D1 + D2 at each step."""
        return self.d1 + self.d2

    @property
    def perplexity(self) -> Float[np.ndarray, " steps"]:
        """The number of equally used codes that would have the same entropy."""
        return np.exp(entr(self.usage).sum(axis=-1))


def evaluate(
    model: AbstractModel,
    x: Float[ArrayLike, "rows d"] | Dataset,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> Evaluation:
    """Score the model on any number of rows, in bounded memory. A CPU sums in float64."""
    check_untraced("soft.evaluate", "soft.loss", model, x, sample_weight)
    check_static(model, "soft.evaluate")
    dataset, model = dataset_for(model, x, sample_weight), plain(model)
    check_hosts_agree(lambda: model)
    with dataset.computing():
        placed, units = dataset.placement.replicate((model, model.units))
        sums = sum_tables(_summarise, placed, dataset, len(model.codes), units)
    terms, per_layer, fired = to_host(sums)
    d1, d2, usage = (total.astype(float) / len(dataset) for total in terms)
    layers = layers_of(model)
    variances = [float(layer.frame.scale.value) ** 2 for layer in layers]
    bits = float(layers[-1].n_events) * entr(usage[-len(layers[-1].codes) :]).sum() / math.log(2)
    for layer, variance, total in zip(layers, variances, per_layer, strict=True):
        bits += residual_bits(variance * total / len(dataset), layer.codes.shape[1])
    d1, d2 = (float(np.maximum(variances[0] * d, 0)) for d in (d1, d2))
    return Evaluation(d1, d2, float(bits), usage, fired > 0)


def _summarise(model: AbstractModel, chunk: Chunk) -> tuple[Terms, list[Array], Array]:
    def summarise(stages: list[Stage], weight: Any) -> tuple[Terms, list[Array], Array]:
        stages = [_widen(stage) for stage in stages]
        each = [Terms(*stage.sums(weight)) for stage in stages]
        return combined(stages, each), [t.d1 + t.d2 for t in each], _firings(stages, weight)

    return sum_stages(summarise, model, chunk)


def _firings(stages: list[Stage], weight: Float[Array, " rows"] | None) -> Float[Array, " codes"]:
    """The weight of the rows that each code fires for."""

    def count(firing: AnyFiring, n_codes: int) -> Array:
        return firing.with_p((firing.p * n_codes > FIRING).astype(firing.p.dtype)).usage(weight)

    return jnp.concatenate([count(stage.firing, len(stage.codebook)) for stage in stages])


def _widen(stage: Stage) -> Stage:
    """In any float64, where the matrix form of D1 does not cancel, provided that p sums to 1."""
    stage = cast_floats(stage, float)
    mass = stage.firing.p.sum(axis=1, keepdims=True)
    return stage._replace(
        firing=stage.firing.with_p(stage.firing.p / jnp.where(mass == 0, 1, mass))
    )
