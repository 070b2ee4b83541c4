"""What a growing algorithm is, and the pieces that all of them use."""

import abc
from typing import Generic, NamedTuple, TypeVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ..._core import AnyArray, Source, check_count
from ...graphs import Graph
from ..rule import distances_from

MOST_STEPS = 10**9  # the counters have 32 bits

State = TypeVar("State")


class Network(NamedTuple):
    """The prototypes that grew, their graph, and its sides if it is a grid."""

    prototypes: Float[np.ndarray, "codes d"]
    graph: Graph
    shape: tuple[int, ...] | None = None


class AbstractGrowth(eqx.Module, Generic[State]):
    """The settings of a growing algorithm, and its pure steps on a state of fixed shapes."""

    @property
    @abc.abstractmethod
    def first_size(self) -> int:
        """The number of codes that it starts with."""

    @abc.abstractmethod
    def start(self, source: Source, key: PRNGKeyArray) -> Float[np.ndarray, "first d"]:
        """Where those codes go, unless the user says."""

    @abc.abstractmethod
    def init(self, start: Float[np.ndarray, "first d"], capacity: int) -> State:
        """The first state, with room for `capacity` codes."""

    @abc.abstractmethod
    def adapt(self, state: State, v: Float[Array, " d"], cooling: Float[Array, ""]) -> State:
        """Learn from one datum, at `cooling` times the algorithm's rates."""

    @abc.abstractmethod
    def size(self, state: State) -> Int[Array, ""]:
        """The number of codes in use."""

    @abc.abstractmethod
    def wait(self, state: State) -> Int[AnyArray, ""]:
        """The steps from one insertion to the next."""

    @abc.abstractmethod
    def has_room(self, state: State) -> Bool[Array, ""]:
        """Whether an insertion would fit."""

    @abc.abstractmethod
    def insert(self, state: State, sample: Float[Array, "rows d"]) -> State:
        """Add codes. `sample` holds rows drawn from the data."""

    @abc.abstractmethod
    def network(self, state: State) -> Network:
        """The codes in use, from a state on the host."""


def padded(start: Float[np.ndarray, "first d"], capacity: int) -> Float[np.ndarray, "capacity d"]:
    return np.pad(start, ((0, capacity - len(start)), (0, 0)))


def distances_in_use(
    prototypes: Float[Array, "capacity d"], used: Bool[Array, " capacity"], v: Float[Array, " d"]
) -> Float[Array, " capacity"]:
    """Squared distances from one datum; infinite for the free slots, so that none of them wins."""
    return jnp.where(used, distances_from(prototypes, v), jnp.inf)


def drawn(
    prototypes: Float[Array, "capacity d"], v: Float[Array, " d"], rates: Float[Array, " capacity"]
) -> Float[Array, "capacity d"]:
    """Each prototype moved towards `v` at its own rate."""
    return prototypes + rates[:, None] * (v - prototypes)


def largest(values: Float[Array, " n"], among: Bool[ArrayLike, " n"]) -> Int[Array, ""]:
    """The index of the largest of the chosen values; the lowest among equals."""
    return jnp.argmax(jnp.where(among, values, -jnp.inf))


def count(value: int, name: str) -> Int[np.ndarray, ""]:
    """A number of steps as an array, so that a new value compiles nothing."""
    if check_count(value, name) > MOST_STEPS:
        raise ValueError(f"{name} must be at most {MOST_STEPS:,}, got {value:,}.")
    return np.asarray(value, np.int32)
