"""A model's figures over a whole data set, and over the course of training."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from scipy.special import entr

from .._core import Chunk, Source, cast_floats, matmul, sweep
from .chain import layers_of
from .information import residual_bits
from .loss import Terms, sum_terms
from .stage import AbstractModel, Stage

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
        return self.d1 + self.d2


class History(NamedTuple):
    """D1, D2 (in the user's units) and each code's mean Pr(y|x), on the rows of every step."""

    d1: Float[np.ndarray, " steps"]
    d2: Float[np.ndarray, " steps"]
    usage: Float[np.ndarray, "steps codes"]

    @classmethod
    def of(cls, model: AbstractModel, terms: Float[np.ndarray, "steps _"]) -> "History":
        """From each step's `Terms` side by side, in working units."""
        variance = np.float64(model.frame.scale.value) ** 2
        terms = terms.astype(np.float64)
        return cls(variance * terms[:, 0], variance * terms[:, 1], terms[:, 2:])

    @property
    def loss(self) -> Float[np.ndarray, " steps"]:
        return self.d1 + self.d2

    @property
    def perplexity(self) -> Float[np.ndarray, " steps"]:
        """The number of equally used codes that would have the same entropy."""
        return np.exp(entr(self.usage).sum(axis=1))


def evaluate(
    model: AbstractModel,
    x: Float[ArrayLike, "rows d"] | Source,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> Evaluation:
    """Score the model on any number of rows, in bounded memory, summing in float64."""
    source = model.source(x, sample_weight)
    terms, per_layer, fired = sweep(_summarise, model, source)
    d1, d2, usage = (total / len(source) for total in terms)
    layers = layers_of(model)
    variances = [float(layer.frame.scale.value) ** 2 for layer in layers]
    bits = layers[-1].n_events * entr(usage[-len(layers[-1].codes) :]).sum() / math.log(2)
    for layer, variance, total in zip(layers, variances, per_layer, strict=True):
        bits += residual_bits(variance * total / len(source), layer.codes.shape[1])
    d1, d2 = (max(0.0, float(variances[0] * d)) for d in (d1, d2))
    return Evaluation(d1, d2, float(bits), usage, fired > 0)


def _summarise(model: AbstractModel, chunk: Chunk) -> tuple[Terms, list[Array], Array]:
    stages = [widen(stage) for stage in model.stages(chunk.x)]
    per_layer = [jnp.sum(chunk.weight * stage.errors()) for stage in stages]
    return sum_terms(stages, chunk.weight), per_layer, _firings(stages, chunk)


def codes_in_use(model: AbstractModel, source: Source) -> np.ndarray:
    """`evaluate(...).in_use` alone, at a fifth of the cost."""
    return sweep(_count_firings, model, source) > 0


def _count_firings(model: AbstractModel, chunk: Chunk) -> Float[Array, " codes"]:
    return _firings(model.stages(chunk.x), chunk)


def _firings(stages: list[Stage], chunk: Chunk) -> Float[Array, " codes"]:
    """The weight of the rows that each code fires for."""
    fires = [(s.p * len(s.codebook) > FIRING).astype(chunk.weight.dtype) for s in stages]
    return jnp.concatenate([matmul(chunk.weight, table) for table in fires])


def widen(stage: Stage) -> Stage:
    """In float64, where the matrix form of D1 does not cancel, provided that p sums to 1."""
    stage = cast_floats(stage, jnp.float64)
    return stage._replace(p=stage.p / stage.p.sum(axis=1, keepdims=True))
