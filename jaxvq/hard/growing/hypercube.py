"""The hypercubical growing SOM."""

from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ..._core.data import Dataset, check_count
from ..._core.ops import AnyArray, control, matmul, search, sum_by_code
from ...graphs import chain
from ..rule import setting
from ..starts import principal_plane
from .growth import AbstractGrowth, PaddedNetwork, count, largest
from .lattice import Lattice

_MOST_AXES = 12  # more could not fit among the most codes
_POWER_ITERATIONS = 64


@final
class HypercubeGrowth(AbstractGrowth[Lattice]):
    r"""Bauer and Villmann, "Growing a Hypercubical Output Space in a Self-Organizing Feature Map".

    A chain of two units grows in the direction that the errors $v - w_s$ lie in. They have an
    amplitude $a_i$ along each axis of the map, and one along the first principal axis of what
    remains in each cell. An axis of length $n_i$ scores $\sqrt{n_i / (n_i + 1)} \langle |a_i| /
    |a| \rangle$. The best that fits gains a slice at its centre; a new one doubles the map.

    Args:
        max_axes: The most dimensions that the map may take.
        learning_rate: The rate of Kohonen's steps.
        width: That of the Gaussian neighbourhood, in hops.
        interval: The steps between insertions, per unit.
    """

    max_axes: int = eqx.field(static=True)
    learning_rate: Float[AnyArray, ""]
    width: Float[AnyArray, ""]
    interval: Int[AnyArray, ""]

    def __init__(
        self, max_axes: int = 4, learning_rate: float = 0.1, width: float = 0.7, interval: int = 100
    ):
        self.max_axes = min(check_count(max_axes, "max_axes"), _MOST_AXES)
        self.learning_rate = setting(learning_rate, "learning_rate", most=1)
        self.width, self.interval = setting(width, "width"), count(interval, "interval")

    @property
    def first_size(self) -> int:
        return 2

    def start(self, source: Dataset, key: PRNGKeyArray) -> Float[AnyArray, "first d"]:
        return principal_plane(source, chain(2))

    def init(self, start: Float[AnyArray, "first d"], capacity: int) -> Lattice:
        return Lattice.of(start, [2] + [1] * (min(self.max_axes, start.shape[1]) - 1), capacity)

    def adapt(self, state: Lattice, v: Float[Array, " d"], cooling: Float[Array, ""]) -> Lattice:
        return state.adapt(v, cooling * self.learning_rate, self.width)[0]

    def size(self, state: Lattice) -> Int[Array, ""]:
        return state.size

    def wait(self, state: Lattice) -> Int[AnyArray, ""]:
        return self.interval * state.size

    def has_room(self, state: Lattice) -> Bool[Array, ""]:
        return state.may_lengthen.any()

    def insert(self, state: Lattice, sample: Float[Array, "rows d"]) -> Lattice:
        amplitudes, offsets = _decompose(state, sample)
        shares = jnp.abs(_unit(amplitudes.T)).mean(axis=0)
        axis = largest(jnp.sqrt(state.shape / (state.shape + 1)) * shares, state.may_lengthen)
        grown = state.lengthened(axis, (state.shape[axis] - 1) // 2)
        side = jnp.where(state.shape[axis] == 1, 2 * grown.cells[axis] - 1, 0)
        parting = side[:, None] * offsets[state.slots(grown.cells)]
        return grown._replace(prototypes=grown.prototypes + parting)

    def padded(self, state: Lattice) -> PaddedNetwork:
        return state.padded()


def _decompose(
    lattice: Lattice, sample: Float[Array, "rows d"]
) -> tuple[Float[Array, "axes rows"], Float[Array, "capacity d"]]:
    """The errors' amplitudes, with the remainder's in the place of the first unused axis; and each
    cell's principal remainder, at its root mean square length."""
    prototypes, capacity = lattice.prototypes, len(lattice.used)
    # Free slots copy unit 0, which wins their ties.
    candidates = jnp.where(lattice.used[:, None], prototypes, prototypes[0])
    winners = search(sample, candidates, 1)[0][:, 0]
    errors = sample - prototypes[winners]

    def direction(step: Int[Array, "axes 1"]) -> Float[Array, "capacity d"]:
        ahead, behind = lattice.slots(lattice.cells + step), lattice.slots(lattice.cells - step)
        return _unit(prototypes[ahead] - prototypes[behind])

    def per_cell(values: Array) -> Array:
        return sum_by_code(values, winners, capacity)

    def along(vectors: Float[Array, "capacity d"]) -> Float[Array, " rows"]:
        return jnp.sum(remainders * vectors[winners], axis=1)

    def power_step(_: Array, vectors: Array) -> Array:
        return _unit(per_cell(along(vectors)[:, None] * remainders))

    directions = jax.vmap(direction)(jnp.eye(len(lattice.shape), dtype=int)[..., None])[:, winners]
    amplitudes = jnp.sum(errors * directions, axis=2)
    remainders = errors - jnp.sum(amplitudes[..., None] * directions, axis=0)
    guess = np.random.default_rng(0).normal(size=sample.shape[1]).astype(sample.dtype)
    principal = control.fori_loop(
        0, _POWER_ITERATIONS, power_step, jnp.broadcast_to(guess, prototypes.shape)
    )
    new = along(principal)
    lengths = jnp.sqrt(per_cell(new**2) / jnp.maximum(per_cell(jnp.ones_like(new)), 1))
    amplitudes = amplitudes.at[jnp.sum(lattice.shape > 1)].set(new, mode="drop")
    return amplitudes, lengths[:, None] * _aligned(lattice, principal)


def _aligned(lattice: Lattice, vectors: Float[Array, "capacity d"]) -> Float[Array, "capacity d"]:
    """Each vector turned to agree with its earlier neighbours, so that the copies do not cross."""

    def turn(slot: Array, vectors: Array) -> Array:
        earlier = (lattice.hops(slot) == 1) & (jnp.arange(len(vectors)) < slot)
        agreement = matmul(earlier.astype(vectors.dtype), matmul(vectors, vectors[slot]))
        return vectors.at[slot].multiply(jnp.where(agreement < 0, -1, 1))

    return control.fori_loop(1, lattice.size, turn, vectors)


def _unit(vectors: Float[Array, "n d"]) -> Float[Array, "n d"]:
    lengths = jnp.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / jnp.where(lengths > 0, lengths, 1)
