"""What a growing algorithm is, and the pieces that all of them use."""

import abc
from typing import Any, Generic, NamedTuple, TypeVar, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from ..._core.data import Dataset, check_count
from ..._core.ops import AnyArray, array_module, to_host
from ...graphs import Graph, from_edges, grid
from ..rule import distances_from

MOST_STEPS = 10**9  # the counters have 32 bits

State = TypeVar("State")


class Network(NamedTuple):
    """The prototypes that grew, their graph, and its sides if it is a grid."""

    prototypes: Float[np.ndarray, "codes d"]
    graph: Graph
    shape: tuple[int, ...] | None = None


@final
class PaddedNetwork(eqx.Module):
    """A network in arrays of the whole capacity, as `grow` gives it under a trace.

    Attributes:
        prototypes: Those in use come first, and the rest are zeros.
        count: The number in use.
        linked: Which pairs of them an edge joins.
        shape: A grid's sides, with 1 for each axis that is not in use; None for other networks.
    """

    prototypes: Float[AnyArray, "capacity d"]
    count: Int[AnyArray, ""]
    linked: Bool[AnyArray, "capacity capacity"]
    shape: Int[AnyArray, " axes"] | None = None

    @classmethod
    def of(
        cls,
        prototypes: Float[Any, "capacity d"],
        used: Bool[Any, " capacity"],
        linked: Bool[Any, "capacity capacity"],
        shape: Int[Any, " axes"] | None = None,
    ) -> "PaddedNetwork":
        """From slots of which any may be in use."""
        xp = array_module(used)
        order = xp.argsort(~used, stable=True)
        used = used[order]
        linked = linked[order][:, order] & used & used[:, None]
        return cls(xp.where(used[:, None], prototypes[order], 0), used.sum(), linked, shape)

    def trimmed(self) -> Network:
        """The same without its padding, on the host."""
        prototypes, count, linked, sides = to_host(
            (self.prototypes, self.count, self.linked, self.shape)
        )
        if sides is None:
            return Network(prototypes[:count], from_edges(np.argwhere(linked), int(count)))
        shape = tuple(side for side in sides.tolist() if side > 1)
        return Network(prototypes[:count], grid(shape), shape)


class AbstractGrowth(eqx.Module, Generic[State]):
    """The settings of a growing algorithm, and its pure steps on a state of fixed shapes."""

    @property
    @abc.abstractmethod
    def first_size(self) -> int:
        """The number of codes that it starts with."""

    @abc.abstractmethod
    def start(self, source: Dataset, key: PRNGKeyArray) -> Float[AnyArray, "first d"]:
        """Where those codes go, unless the user says."""

    @abc.abstractmethod
    def init(self, start: Float[AnyArray, "first d"], capacity: int) -> State:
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

    def padded(self, state: State) -> PaddedNetwork:
        """The codes in use, in arrays of fixed shapes."""
        raise TypeError(f"{type(self).__name__} needs a method `padded` to run under a trace.")

    def network(self, state: State) -> Network:
        """The codes in use, from a state on the host."""
        return self.padded(to_host(state)).trimmed()


def padded(start: Float[AnyArray, "first d"], capacity: int) -> Float[np.ndarray, "capacity d"]:
    return array_module(start).pad(start, ((0, capacity - len(start)), (0, 0)))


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
