"""Growing Cell Structures."""

from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..._core.data import Dataset, check_count
from ..._core.ops import AnyArray
from ..rule import distances_from, setting
from ..starts import kmeans_plus_plus
from .growth import AbstractGrowth, PaddedNetwork, count, distances_in_use, drawn, largest, padded


class Simplices(NamedTuple):
    """Bisection keeps every clique of the graph inside a simplex, so the edges tell them all."""

    prototypes: Float[Array, "capacity d"]
    errors: Float[Array, " capacity"]
    used: Bool[Array, " capacity"]
    linked: Bool[Array, "capacity capacity"]


@final
class CellGrowth(AbstractGrowth[Simplices]):
    """Fritzke, "Growing Cell Structures: A Self-Organizing Network for Unsupervised and Supervised
    Learning", driven by error and without deletion.

    The codes form simplices. A new code halves the longest edge at the code of largest error, and
    with it every simplex that has that edge.

    Args:
        dimension: That of the simplices: 1 for a chain, 2 for triangles, 3 for tetrahedra.
        winner_rate: The share of the way to the datum that the winner moves.
        neighbour_rate: The same for the codes linked to it.
        interval: The steps between insertions.
        error_decay: Every step multiplies all errors by this.
    """

    dimension: int = eqx.field(static=True)
    winner_rate: Float[AnyArray, ""]
    neighbour_rate: Float[AnyArray, ""]
    interval: Int[AnyArray, ""]
    error_decay: Float[AnyArray, ""]

    def __init__(
        self,
        dimension: int = 2,
        winner_rate: float = 0.06,
        neighbour_rate: float = 0.002,
        interval: int = 200,
        error_decay: float = 0.9995,
    ):
        self.dimension = check_count(dimension, "dimension")
        self.winner_rate = setting(winner_rate, "winner_rate", most=1)
        self.neighbour_rate = setting(neighbour_rate, "neighbour_rate", most=1)
        self.interval = count(interval, "interval")
        self.error_decay = setting(error_decay, "error_decay", most=1)

    @property
    def first_size(self) -> int:
        return self.dimension + 1

    def start(self, source: Dataset, key: PRNGKeyArray) -> Float[AnyArray, "first d"]:
        return kmeans_plus_plus(source, self.first_size, key=key)

    def init(self, start: Float[AnyArray, "first d"], capacity: int) -> Simplices:
        used, errors = np.arange(capacity) < len(start), np.zeros(capacity, start.dtype)
        linked = np.outer(used, used) & ~np.eye(capacity, dtype=bool)
        return Simplices(*map(jnp.asarray, (padded(start, capacity), errors, used, linked)))

    def adapt(
        self, state: Simplices, v: Float[Array, " d"], cooling: Float[Array, ""]
    ) -> Simplices:
        distances = distances_in_use(state.prototypes, state.used, v)
        wins = jnp.arange(len(distances)) == (winner := jnp.argmin(distances))
        rates = jnp.where(wins, self.winner_rate, state.linked[winner] * self.neighbour_rate)
        return state._replace(
            prototypes=drawn(state.prototypes, v, cooling * rates),
            errors=(state.errors + jnp.where(wins, distances, 0)) * self.error_decay,
        )

    def size(self, state: Simplices) -> Int[Array, ""]:
        return state.used.sum()

    def wait(self, state: Simplices) -> Int[AnyArray, ""]:
        return self.interval

    def has_room(self, state: Simplices) -> Bool[Array, ""]:
        return ~state.used[-1]

    def insert(self, state: Simplices, sample: Float[Array, "rows d"]) -> Simplices:
        prototypes, errors, used, linked = state
        worst, new = largest(errors, used), self.size(state)
        other = largest(distances_from(prototypes, prototypes[worst]), linked[worst])
        around = (linked[worst] & linked[other]).at[worst].set(True).at[other].set(True)
        degree = around.sum(dtype=errors.dtype)
        errors = jnp.where(around, errors * (1 - 1 / degree), errors)
        linked = linked.at[worst, other].set(False).at[other, worst].set(False)
        return Simplices(
            prototypes.at[new].set((prototypes[worst] + prototypes[other]) / 2),
            errors.at[new].set(errors.mean(where=around)),
            used.at[new].set(True),
            linked.at[new].set(around).at[:, new].set(around),
        )

    def padded(self, state: Simplices) -> PaddedNetwork:
        return PaddedNetwork.of(state.prototypes, state.used, state.linked)
