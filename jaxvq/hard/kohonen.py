"""The winner draws its neighbours on a graph along."""

from typing import final

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float, Int

from .._core.ops import AnyArray
from ..graphs import Graph
from . import neighbourhoods as h
from .rule import per_code, setting
from .winner_takes_all import AbstractNearestRule


@final
class KohonenRule(AbstractNearestRule):
    r"""The self-organising map: $\psi_p = h_\sigma(u(s, p))$, for the winner s.

    Args:
        graph: Any graph, with one node per prototype.
        width: $\sigma$.
        neighbourhood: "exponential", "gaussian" or "bubble".
        metric: What u measures: "hops", or a lattice's "geometry".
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
        return h.neighbourhood(self.neighbourhood, apart, self.width)


@final
class RecruitingKohonenRule(AbstractNearestRule):
    r"""$\psi_p = h_{\sigma_s}(u(s, p))$: each winner has its own width, and so its own reach.

    The arguments are those of `KohonenRule`, with one width per prototype.
    """

    topology: h.Topology
    widths: Float[AnyArray, " codes"]
    neighbourhood: str = eqx.field(static=True)

    def __init__(
        self,
        graph: Graph,
        widths: Float[ArrayLike, " codes"],
        neighbourhood: str = "exponential",
        metric: str = "hops",
    ):
        self.topology, self.widths = h.Topology(graph, metric), setting(widths, "widths")
        self.neighbourhood = h.checked_kind(neighbourhood)

    def reach(self, winner: Int[Array, ""], n_codes: int) -> Float[Array, " codes"]:
        width = per_code(self.widths, "widths", n_codes)[winner]
        return h.neighbourhood(self.neighbourhood, self.topology.distances(winner, n_codes), width)
