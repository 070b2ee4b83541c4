"""Growing Neural Gas."""

from typing import NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..._core.data import Dataset
from ..._core.ops import AnyArray
from ..rule import setting
from ..starts import kmeans_plus_plus
from .growth import AbstractGrowth, PaddedNetwork, count, distances_in_use, drawn, largest, padded


class Gas(NamedTuple):
    """An edge ages when either end wins, so (a, b) lives while wins[a] + wins[b] < expiry[a, b].

    Ageing then writes one number, not a row and a column. A slot without edges is free. The
    `newest` edge enters the table only at the next step, since XLA would copy a table that a step
    first reads and then writes.
    """

    prototypes: Float[Array, "capacity d"]
    errors: Float[Array, " capacity"]
    wins: Int[Array, " capacity"]
    degrees: Int[Array, " capacity"]
    expiry: Int[Array, "capacity capacity"]
    newest: Int[Array, " 2"]


@final
class GasGrowth(AbstractGrowth[Gas]):
    """Fritzke, "A Growing Neural Gas Network Learns Topologies".

    Each datum links its nearest two codes. Edges that are not renewed expire, and codes left
    without one go. A new code halves the edge from the code of largest error to its neighbour of
    largest error.

    Args:
        winner_rate: The share of the way to the datum that the winner moves.
        neighbour_rate: The same for the codes linked to it.
        max_age: An edge outlives this many wins of its ends.
        interval: The steps between insertions.
        error_decay: Every step multiplies all errors by this.
    """

    winner_rate: Float[AnyArray, ""]
    neighbour_rate: Float[AnyArray, ""]
    max_age: Int[AnyArray, ""]
    interval: Int[AnyArray, ""]
    error_decay: Float[AnyArray, ""]

    def __init__(
        self,
        winner_rate: float = 0.2,
        neighbour_rate: float = 0.006,
        max_age: int = 50,
        interval: int = 100,
        error_decay: float = 0.995,
    ):
        self.winner_rate = setting(winner_rate, "winner_rate", most=1)
        self.neighbour_rate = setting(neighbour_rate, "neighbour_rate", most=1)
        self.max_age, self.interval = count(max_age, "max_age"), count(interval, "interval")
        self.error_decay = setting(error_decay, "error_decay", most=1)

    @property
    def first_size(self) -> int:
        return 2

    def start(self, source: Dataset, key: PRNGKeyArray) -> Float[AnyArray, "first d"]:
        return kmeans_plus_plus(source, self.first_size, key=key)

    def init(self, start: Float[AnyArray, "first d"], capacity: int) -> Gas:
        errors, wins = np.zeros(capacity, start.dtype), np.zeros(capacity, np.int32)
        degrees = (np.arange(capacity) < 2).astype(np.int32)
        expiry, newest = np.zeros((capacity, capacity), np.int32), np.array([0, 1], np.int32)
        return Gas(
            *map(jnp.asarray, (padded(start, capacity), errors, wins, degrees, expiry, newest))
        )

    def adapt(self, state: Gas, v: Float[Array, " d"], cooling: Float[Array, ""]) -> Gas:
        state, slots = self._entered(state), jnp.arange(len(state.wins))
        distances = distances_in_use(state.prototypes, state.degrees > 0, v)
        wins = slots == (winner := jnp.argmin(distances))
        second = jnp.argmin(jnp.where(wins, jnp.inf, distances))
        life = _life(state, winner)
        linked, still_linked = life > 0, (life > 1) | (slots == second)
        rates = jnp.where(wins, self.winner_rate, linked * self.neighbour_rate)
        degrees = state.degrees + still_linked - linked
        return Gas(
            drawn(state.prototypes, v, cooling * rates),
            (state.errors + jnp.where(wins, distances, 0)) * self.error_decay,
            state.wins + wins,
            jnp.where(wins, still_linked.sum(dtype=degrees.dtype), degrees),
            state.expiry,
            jnp.array([winner, second], np.int32),
        )

    def size(self, state: Gas) -> Int[Array, ""]:
        return jnp.sum(state.degrees > 0)

    def wait(self, state: Gas) -> Int[AnyArray, ""]:
        return self.interval

    def has_room(self, state: Gas) -> Bool[Array, ""]:
        return jnp.any(state.degrees == 0)

    def insert(self, state: Gas, sample: Float[Array, "rows d"]) -> Gas:
        state = self._entered(state)
        worst, new = largest(state.errors, state.degrees > 0), jnp.argmin(state.degrees)
        other = largest(state.errors, _life(state, worst) > 0)
        midpoint = (state.prototypes[worst] + state.prototypes[other]) / 2
        errors = state.errors.at[worst].divide(2).at[other].divide(2)
        state = state._replace(
            prototypes=state.prototypes.at[new].set(midpoint),
            errors=errors.at[new].set(errors[worst]),
            degrees=state.degrees.at[new].set(2),
            newest=jnp.array([other, new], np.int32),
        )
        state = _with_life(state, worst, other, 0)
        return _with_life(state, worst, new, self.max_age + 1)

    def padded(self, state: Gas) -> PaddedNetwork:
        is_newest = (state.newest[:, None] == np.arange(len(state.wins))).any(axis=0)
        newest = is_newest & is_newest[:, None] & ~np.eye(len(is_newest), dtype=bool)
        linked = (state.expiry > state.wins[:, None] + state.wins) | newest
        return PaddedNetwork.of(state.prototypes, state.degrees > 0, linked)

    def _entered(self, state: Gas) -> Gas:
        return _with_life(state, state.newest[0], state.newest[1], self.max_age + 1)


def _life(state: Gas, node: Int[Array, ""]) -> Int[Array, " capacity"]:
    """The wins that it would take to end each edge at `node`; not positive where there is none."""
    return state.expiry[node] - state.wins[node] - state.wins


def _with_life(state: Gas, a: Int[Array, ""], b: Int[Array, ""], life: AnyArray | int) -> Gas:
    expiry = state.wins[a] + state.wins[b] + life
    return state._replace(expiry=state.expiry.at[a, b].set(expiry).at[b, a].set(expiry))
