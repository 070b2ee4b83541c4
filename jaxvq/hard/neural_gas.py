"""Every prototype moves, by its rank in distance."""

from typing import final

import equinox as eqx
from jaxtyping import Array, ArrayLike, Float, Int

from .._core.ops import AnyArray
from . import neighbourhoods as h
from .rule import AbstractRankRule, per_code, setting


@final
class NeuralGasRule(AbstractRankRule):
    r"""$\psi_p = h_\sigma(k_p)$, where $k_p$ prototypes are strictly nearer than p.

    Equal distances share a rank, so coincident prototypes never part: start them distinct.
    """

    width: Float[AnyArray, ""]
    neighbourhood: str = eqx.field(static=True)

    def __init__(self, width: ArrayLike = 1.0, neighbourhood: str = "exponential"):
        self.width, self.neighbourhood = setting(width, "width"), h.checked_kind(neighbourhood)

    def weigh(self, rank: Float[Array, " codes"], winner: Int[Array, ""]) -> Float[Array, " codes"]:
        return h.neighbourhood(self.neighbourhood, rank, self.width)

    def weigh_listed(
        self, rank: Float[Array, " few"], index: Int[Array, " few"], n_codes: int
    ) -> Float[Array, " few"]:
        return self.weigh(rank, index[0])


@final
class RecruitingNeuralGasRule(AbstractRankRule):
    r"""$\psi_p = \epsilon_s h_\sigma(k_p)$: a winner with a large factor recruits the others."""

    factors: Float[AnyArray, " codes"]
    width: Float[AnyArray, ""]
    neighbourhood: str = eqx.field(static=True)

    def __init__(
        self,
        factors: Float[ArrayLike, " codes"],
        width: ArrayLike = 1.0,
        neighbourhood: str = "exponential",
    ):
        self.factors, self.width = setting(factors, "factors", most=1), setting(width, "width")
        self.neighbourhood = h.checked_kind(neighbourhood)

    def weigh(self, rank: Float[Array, " codes"], winner: Int[Array, ""]) -> Float[Array, " codes"]:
        factor = per_code(self.factors, "factors", len(rank))[winner]
        return factor * h.neighbourhood(self.neighbourhood, rank, self.width)
