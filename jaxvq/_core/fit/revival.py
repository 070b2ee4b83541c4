"""Revival: a code that is little missed moves to split a busy cell.

A code that is put on one row instead stays there, in many dimensions, and serves nothing else.
"""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from ..ops import AnyArray, array_module, sum_by_code, sum_shards
from .moments import RunningMoments

_LITTLE = 0.3  # of the median cost of removal


class Halves(NamedTuple):
    """Each cell cut in two. Cut again square to the line between their means, the halves come to
    lie along the cell's long axis.

    Attributes:
        moments: Their means and masses. Those of code y are 2y and 2y + 1.
        removal: How much each code's rows would lose by going to their second nearest.
    """

    moments: RunningMoments
    removal: Float[AnyArray, " codes"]

    @classmethod
    def around(cls, codes: Float[AnyArray, "codes d"]) -> Self:
        xp = array_module(codes)
        means = xp.repeat(codes, 2, axis=0)
        return cls(RunningMoments(means, xp.zeros_like(means[:, 0])), xp.zeros_like(codes[:, 0]))

    @property
    def masses(self) -> Float[AnyArray, "codes 2"]:
        return self.moments.mass.reshape(-1, 2)

    @property
    def axes(self) -> Float[AnyArray, "codes d"]:
        return self.moments.codes[1::2] - self.moments.codes[::2]

    @property
    def codes(self) -> Float[AnyArray, "codes d"]:
        return self.moments.codes[::2] + self._upper_share[:, None] * self.axes

    @property
    def _upper_share(self) -> Float[AnyArray, " codes"]:
        mass = self.masses.sum(axis=1)
        return self.masses[:, 1] / array_module(mass).where(mass > 0, mass, 1)

    def after(
        self,
        codes: Float[AnyArray, "codes d"],
        rows: tuple,
        slant: Float[AnyArray, " d"],
        rate: Any,
    ) -> Self:
        """With one more batch: its rows, their weights, and the numbers and squared distances of
        their two nearest `codes`. A cell that has no axis yet is cut square to `slant`."""
        xp = array_module(rows)
        axes = xp.where(self.axes.any(axis=1, keepdims=True), self.axes, slant)
        mass, offset, removal = sum_shards(_sum_halves, rows, codes, axes)
        pull = offset + mass[:, None] * (xp.repeat(codes, 2, axis=0) - self.moments.codes)
        removal = (1 - rate) * self.removal + rate * (removal[::2] + removal[1::2])
        return type(self)(self.moments.after(mass, pull, rate), removal.astype(self.removal.dtype))

    def revived(self, neighbour: Int[AnyArray, " codes"]) -> Self:
        """The codes that are least missed take a half each of the cells that gain most by a split,
        wherever that gains more than it loses. `neighbour` is each code's nearest other."""
        xp, removal = array_module(self), self.removal
        numbers = xp.arange(len(removal))
        gain = self.masses[:, 0] * self._upper_share * xp.sum(self.axes**2, axis=1)
        rank = xp.argsort(xp.argsort(removal, stable=True))
        # A code may look idle only beside its neighbour, so they do not both go.
        is_idle = (removal <= _LITTLE * xp.median(removal)) & (
            (rank < rank[neighbour]) | (self.masses.sum(axis=1) == 0)
        )
        idle = xp.argsort(xp.where(is_idle, removal, np.inf), stable=True)
        busy = xp.argsort(xp.where(is_idle, np.inf, -gain), stable=True)
        pays = is_idle[idle] & ~is_idle[busy] & (gain[busy] > removal[idle])
        turn_as_idle, turn_as_busy = xp.argsort(idle), xp.argsort(busy)
        moves, splits = pays[turn_as_idle], pays[turn_as_busy]
        source = xp.where(moves, busy[turn_as_idle], numbers)

        # Both codes of a split start as one half of the cell, which later batches cut again.
        is_new = xp.repeat(moves | splits, 2)
        half = xp.where(is_new, xp.repeat(2 * source + moves, 2), xp.arange(2 * len(removal)))
        means, mass = (a[half] for a in self.moments)
        moments = RunningMoments(means, xp.where(is_new, mass / 2, mass))
        return type(self)(moments, xp.where(moves | splits, gain[source], removal))


def _sum_halves(rows: tuple, codes: AnyArray, axes: AnyArray) -> tuple[AnyArray, ...]:
    x, weight, index, squared = rows
    code = index[:, 0]
    offset = x - codes[code]
    with jax.default_matmul_precision("highest"):
        is_upper = array_module(x).einsum("rd,rd->r", offset, axes[code]) > 0
    terms = weight, weight[:, None] * offset, weight * (squared[:, -1] - squared[:, 0])
    return sum_by_code(terms, 2 * code + is_upper, 2 * len(codes))
