"""The topographic leak: an event may land on a neighbour of the code that fired."""

from typing import final

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core.data import Constant, as_matrix, check_non_negative
from .._core.ops import is_traced, matmul
from ..graphs import Graph
from .encoders import Encoder
from .exact import ExactEncoder
from .keys import with_key


@final
class Leaky(eqx.Module):
    """The encoder p L, for a fixed row-stochastic L. Codes that leak together end up close.

    Round an `ExactEncoder`, p is optimal for the leaked objective. Nested leaks multiply.
    """

    encoder: Encoder
    leak: Constant

    def __init__(self, encoder: Encoder, leak: Float[ArrayLike, "codes codes"]):
        if not is_traced(leak):
            leak = _stochastic(leak, "leak")
            if leak.shape[0] != leak.shape[1]:
                raise ValueError(f"Expected a square leak, got shape {leak.shape}.")
        if isinstance(encoder, Leaky):
            encoder, leak = encoder.encoder, encoder.leak.value @ leak  # pyright: ignore
        self.encoder, self.leak = encoder, Constant(leak)

    def __call__(
        self,
        x: Float[Array, "rows d"],
        codebook: Float[Array, "codes d"],
        *,
        key: PRNGKeyArray | None = None,
    ) -> Float[Array, "rows codes"]:
        if self.leak.shape[0] != len(codebook):
            raise ValueError(
                f"A leak of shape {self.leak.shape} cannot serve {len(codebook)} codes."
            )
        leak = self.leak.astype(x.dtype)
        if isinstance(self.encoder, ExactEncoder):
            return matmul(self.encoder(x, codebook, leak), leak)
        return matmul(with_key(self.encoder, key)(x, codebook), leak)


def lattice_leak(graph: Graph, width: float = 0.5) -> Float[np.ndarray, "codes codes"]:
    """A Gaussian of the distance across `graph`, with rows scaled to sum to 1."""
    if check_non_negative(width, "width") == 0:
        return np.eye(len(graph))
    kernel = np.exp(-0.5 * (graph.distances / width) ** 2)
    kernel[kernel < 1e-12] = 0  # subnormal products are slow
    return kernel / kernel.sum(axis=1, keepdims=True)


def induced_leak(
    transition: Float[ArrayLike, "codes outputs"], prior: Float[ArrayLike, " codes"] | None = None
) -> Float[np.ndarray, "codes codes"]:
    r"""The leak that a third layer t induces: $L_{yy'} = \sum_t \Pr(t|y) \Pr(y'|t)$.

    Args:
        transition: Pr(t|y).
        prior: Pr(y), for Bayes' rule: the codes' usage. Uniform if not given.
    """
    forward = _stochastic(transition, "transition")
    prior = np.ones(len(forward)) if prior is None else np.asarray(prior, np.float64)
    if prior.shape != forward.shape[:1] or not (prior >= 0).all() or not prior.any():
        raise ValueError(f"Expected a prior of {len(forward)} probabilities, got {prior}.")
    # An output that only unused codes reach has no posterior; the limit of a small prior gives one.
    joint = forward * (prior / prior.sum() + 1e-300)[:, None]
    reached = joint.any(axis=0)
    return forward[:, reached] @ (joint[:, reached] / joint[:, reached].sum(axis=0)).T


def _stochastic(matrix: ArrayLike, name: str) -> np.ndarray:
    matrix = np.asarray(as_matrix(matrix, name), np.float64)
    sums = matrix.sum(axis=1)
    if (bad := np.flatnonzero(~(matrix >= 0).all(axis=1) | ~(abs(sums - 1) < 1e-4))).size:
        raise ValueError(
            f"Each row of the {name} must hold probabilities that sum to 1; row {bad[0]} sums to "
            f"{sums[bad[0]]:g} and its least entry is {matrix[bad[0]].min():g}."
        )
    return matrix / sums[:, None]
