"""Only the nearest prototype moves."""

from typing import final

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from .._core.ops import search
from .rule import AbstractUnitFreeRule, AbstractWinnerRule, distances_from


class AbstractNearestRule(AbstractWinnerRule):
    """The winner is the nearest prototype; among equals, that of lowest index."""

    def winner(self, distances: Float[Array, " codes"]) -> Int[Array, ""]:
        return jnp.argmin(distances)

    def winners(
        self, prototypes: Float[Array, "codes d"], x: Float[Array, "rows d"]
    ) -> Int[Array, " rows"]:
        return search(x, prototypes)[0][:, 0]


@final
class KMeansRule(AbstractNearestRule):
    """psi is 1 for the winner and 0 for the rest."""

    def reach(self, winner: Int[Array, ""], n_codes: int) -> Float[Array, " codes"]:
        return (jnp.arange(n_codes) == winner).astype(float)


@final
class AllWinnersRule(AbstractUnitFreeRule):
    """psi is 1 for every prototype at the least distance: k-means with closed Voronoi cells."""

    def psi(
        self, prototypes: Float[ArrayLike, "codes d"], v: Float[ArrayLike, " d"]
    ) -> Float[Array, " codes"]:
        distances = distances_from(prototypes, v)
        return (distances == distances.min()).astype(distances.dtype)
