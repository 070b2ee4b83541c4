"""The prototypes that a datum can see move."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from .._core.data import as_matrix
from .._core.ops import AnyArray, squared_distances
from .rule import AbstractUnitFreeRule, distances_from, setting


@final
class GammaObservableRule(AbstractUnitFreeRule):
    r"""psi is 1 where no prototype is nearer than $w_p$ to $\gamma w_p + (1 - \gamma) v$.

    `gamma` = 0 selects the winners and 1 selects all. After Aupetit, Couturier and Massotte,
    "Gamma-Observable Neighbours for Vector Quantization".
    """

    gamma: Float[AnyArray, ""]

    def __init__(self, gamma: ArrayLike = 0.5):
        self.gamma = setting(gamma, "gamma", most=1)

    def psi(
        self, prototypes: Float[ArrayLike, "codes d"], v: Float[ArrayLike, " d"]
    ) -> Float[Array, " codes"]:
        distances = distances_from(prototypes, v)
        points = as_matrix(prototypes, "prototypes")
        centred = jnp.asarray(1.0 * points - points[0], distances.dtype)
        behind = distances[:, None] - distances
        hidden = (1 - self.gamma) * behind > self.gamma * squared_distances(centred, centred)
        return (~jnp.any(hidden, axis=1)).astype(distances.dtype)
