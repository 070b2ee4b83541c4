"""A map whose winner is chosen so that the rule descends an energy."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from .._core.ops import AnyArray, blur, matmul, search
from ..graphs import Graph
from . import neighbourhoods as h
from .rule import AbstractWinnerRule, setting


@final
class HeskesRule(AbstractWinnerRule):
    r"""$\psi_p = L_{sp}$, where s minimises $\sum_p L_{sp} \|v - w_p\|^2$.

    L is the neighbourhood with rows scaled to sum to 1; unscaled rows would favour the border.
    The arguments are those of `KohonenRule`. After Heskes and Kappen, "Error Potentials for
    Self-Organization".
    """

    topology: h.Topology
    width: Float[AnyArray, ""]
    neighbourhood: str = eqx.field(static=True)

    def __init__(
        self,
        graph: Graph,
        width: ArrayLike = 1.0,
        neighbourhood: str = "exponential",
        metric: str = "hops",
    ):
        self.topology, self.width = h.Topology(graph, metric), setting(width, "width")
        self.neighbourhood = h.checked_kind(neighbourhood)

    def reach(self, winner: Int[Array, ""], n_codes: int) -> Float[Array, " codes"]:
        apart = self.topology.distances(winner, n_codes)
        weights = h.neighbourhood(self.neighbourhood, apart, self.width)
        return weights / weights.sum()

    def leak(self, n_codes: int) -> Float[Array, "codes codes"]:
        """The matrix L. With it and one event, `soft`'s exact encoder is this rule."""
        return jax.vmap(lambda winner: self.reach(winner, n_codes))(jnp.arange(n_codes))

    def winner(self, distances: Float[Array, " codes"]) -> Int[Array, ""]:
        return jnp.argmin(matmul(self.leak(len(distances)), distances))

    def winners(
        self, prototypes: Float[Array, "codes d"], x: Float[Array, "rows d"]
    ) -> Int[Array, " rows"]:
        # Rounded to float32, the blurred codes of far-off data would move the walls.
        means, spread = blur(self.leak(len(prototypes)), prototypes.astype(float))
        return search(x.astype(means.dtype), means, penalty=spread)[0][:, 0]
