"""Growing Grid."""

from typing import NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..._core.data import Dataset
from ..._core.ops import AnyArray
from ...graphs import grid
from ..rule import distances_from, setting
from ..starts import principal_plane
from .growth import AbstractGrowth, PaddedNetwork, count, largest
from .lattice import Lattice

_TUNING_STEPS_PER_CODE = 100
_TUNED_SHARE = 0.02


class Grid(NamedTuple):
    """The map, and what each unit has won since the last insertion."""

    lattice: Lattice
    wins: Int[Array, " capacity"]


@final
class GridGrowth(AbstractGrowth[Grid]):
    """Fritzke, "Growing Grid: A Self-Organizing Network with Constant Neighborhood Range and
    Adaptation Strength".

    A 2 x 2 map gains a row or a column between the unit with most wins and its farthest neighbour,
    among the directions that still fit. Once neither does, the rate falls 50-fold over 100 steps
    per unit.

    Args:
        learning_rate: The rate while the map grows.
        width: That of the Gaussian neighbourhood, in hops.
        interval: The steps between insertions, per unit.
    """

    learning_rate: Float[AnyArray, ""]
    width: Float[AnyArray, ""]
    interval: Int[AnyArray, ""]

    def __init__(self, learning_rate: float = 0.005, width: float = 0.7, interval: int = 30):
        self.learning_rate = setting(learning_rate, "learning_rate", most=1)
        self.width, self.interval = setting(width, "width"), count(interval, "interval")

    @property
    def first_size(self) -> int:
        return 4

    def start(self, source: Dataset, key: PRNGKeyArray) -> Float[AnyArray, "first d"]:
        return principal_plane(source, grid((2, 2)))

    def init(self, start: Float[AnyArray, "first d"], capacity: int) -> Grid:
        return Grid(Lattice.of(start, [2, 2], capacity), jnp.asarray(np.zeros(capacity, np.int32)))

    def adapt(self, state: Grid, v: Float[Array, " d"], cooling: Float[Array, ""]) -> Grid:
        tuned = jnp.minimum(state.wins.sum() / (_TUNING_STEPS_PER_CODE * self.size(state)), 1)
        share = jnp.where(self.has_room(state), 1, _TUNED_SHARE**tuned).astype(v.dtype)
        lattice, winner = state.lattice.adapt(v, cooling * share * self.learning_rate, self.width)
        return Grid(lattice, state.wins + (jnp.arange(len(state.wins)) == winner))

    def size(self, state: Grid) -> Int[Array, ""]:
        return state.lattice.size

    def wait(self, state: Grid) -> Int[AnyArray, ""]:
        return self.interval * self.size(state)

    def has_room(self, state: Grid) -> Bool[Array, ""]:
        return state.lattice.may_lengthen.any()

    def insert(self, state: Grid, sample: Float[Array, "rows d"]) -> Grid:
        lattice, busiest = state.lattice, jnp.argmax(state.wins)
        differs = lattice.cells != lattice.cells[:, busiest, None]
        fits = jnp.any(differs & lattice.may_lengthen[:, None], axis=0)
        other = largest(
            distances_from(lattice.prototypes, lattice.prototypes[busiest]),
            lattice.used & fits & (lattice.hops(busiest) == 1),
        )
        axis = jnp.argmax(differs[:, other])
        after = lattice.cells[axis, jnp.minimum(busiest, other)]
        return Grid(lattice.lengthened(axis, after), jnp.zeros_like(state.wins))

    def padded(self, state: Grid) -> PaddedNetwork:
        return state.lattice.padded()
