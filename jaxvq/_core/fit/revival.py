"""Revival: a code that is little missed moves to split a busy cell, if that pays.

A code that is put on one row instead stays there, in many dimensions, and serves nothing else.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from ..data import Dataset
from ..ops import AnyArray, Halves, array_module, is_traced
from .row_results import nearest_codes

_CUTTING_ROUNDS = 2
_FAINT = 1e-18  # below any real moment, yet its products with offsets do not underflow


class Moves(NamedTuple):
    """Who gives up a place, and where each goes.

    Attributes:
        leaves: Whether a code moves, to the upper half of another's cell.
        splits: Whether a code is left with the lower half of its own.
        source: The code whose cell it lies in afterwards, which for most is itself.
    """

    leaves: Bool[AnyArray, " codes"]
    splits: Bool[AnyArray, " codes"]
    source: Int[AnyArray, " codes"]

    @classmethod
    def that_pay(
        cls,
        gain: Float[AnyArray, " codes"],
        removal: Float[AnyArray, " codes"],
        is_idle: Bool[AnyArray, " codes"],
    ) -> Self:
        """The idle codes that cost least to remove take the cells that gain most by a split."""
        xp = array_module(gain, removal, is_idle)
        idle = xp.argsort(xp.where(is_idle, removal, np.inf), stable=True)
        busy = xp.argsort(xp.where(is_idle, np.inf, -gain), stable=True)
        pays = is_idle[idle] & ~is_idle[busy] & (gain[busy] > removal[idle])
        turn_as_idle, turn_as_busy = xp.argsort(idle), xp.argsort(busy)
        leaves = pays[turn_as_idle]
        source = xp.where(leaves, busy[turn_as_idle], xp.arange(len(gain)))
        return cls(leaves, pays[turn_as_busy], source)

    @property
    def is_new(self) -> Bool[AnyArray, " codes"]:
        return self.leaves | self.splits


class Cuts(NamedTuple):
    """Each cell cut in two by a plane through its mean. Cut again square to the line between
    their means, the halves come to lie along the cell's long axis.

    Attributes:
        masses: Of the lower halves, and of the upper.
        moment: The upper half's weighted sum of offsets from the mean. The lower's is its opposite.
    """

    masses: Float[AnyArray, "2 codes"]
    moment: Float[AnyArray, "codes d"]

    @classmethod
    def blank(cls, codes: Float[AnyArray, "codes d"]) -> Self:
        xp = array_module(codes)
        return cls(xp.zeros_like(xp.stack([codes[:, 0]] * 2)), xp.zeros_like(codes))

    @classmethod
    def of_batch(
        cls,
        sum_halves: Callable[[AnyArray], Halves],
        codes: Float[AnyArray, "codes d"],
        mass: Float[AnyArray, " codes"],
    ) -> Self:
        """For codes that are the means of so much mass, of which only the latest rows are at hand.

        The upper halves are some of those rows. `sum_halves` sums them for given axes.
        """
        xp, cuts = array_module(codes, mass), cls.blank(codes)
        for _ in range(_CUTTING_ROUNDS):
            lower, upper = (
                cls(xp.stack([xp.maximum(mass - part, 0), part]), offset)
                for part, offset in zip(*sum_halves(cuts.axes)[:2], strict=True)
            )
            is_upper = upper.gain >= lower.gain
            cuts = cls(
                xp.where(is_upper, upper.masses, lower.masses),
                xp.where(is_upper[:, None], upper.moment, lower.moment),
            )
        return cuts

    @property
    def axes(self) -> Float[AnyArray, "codes d"]:
        """A first cut is square to an arbitrary direction, which no symmetry of the rows shares."""
        slant = np.sin(np.arange(1, self.moment.shape[1] + 1) ** 2)
        return self.moment + (_FAINT * slant).astype(self.moment.dtype)

    @property
    def gain(self) -> Float[AnyArray, " codes"]:
        """How much less the cell's error would be with a code for each half."""
        xp = array_module(self)
        squared = xp.sum(self.moment**2, axis=1)
        return xp.where(self.masses.all(axis=0), squared * _inverse(self.masses).sum(axis=0), 0)

    def after(self, batch: Halves, move: Float[AnyArray, "codes d"], rate: Any) -> Self:
        """With one more batch in the moving averages, which has moved the means so far."""
        masses = (1 - rate) * self.masses + rate * batch.mass
        moment = rate * batch.offset[1]
        moment += (1 - rate) * self.moment
        moment -= masses[1][:, None] * move
        return type(self)(masses, moment)

    def split(
        self, codes: Float[AnyArray, "codes d"], moves: Moves, inertia: float = 0.0
    ) -> tuple[Float[AnyArray, "codes d"], Float[AnyArray, " codes"]]:
        """The codes and their masses after the moves.

        `inertia` is weight that holds each half back: in many dimensions, a code on the mean of
        only a few rows would win no others.
        """
        xp, source = array_module(self, codes, moves), moves.source
        half = xp.where(moves.leaves, self.masses[1][source], self.masses[0])
        reach = xp.where(moves.leaves, 1, xp.where(moves.splits, -1, 0)) * _inverse(half + inertia)
        shift = reach.astype(codes.dtype)[:, None] * self.moment[source]
        return codes[source] + shift, xp.where(moves.is_new, half, self.masses.sum(axis=0))


def nearest_others(
    codes: Float[AnyArray, "codes d"],
) -> tuple[Int[AnyArray, " codes"], Float[AnyArray, " codes"]]:
    """Each code's nearest other, and the squared distance between them."""
    as_rows = Dataset.of(codes) if is_traced(codes) else Dataset.trusted(np.asarray(codes))
    index, squared = nearest_codes(as_rows, codes, min(2, len(codes)))
    is_self = index[:, 0] == np.arange(len(codes))
    return array_module(index).where(is_self, index[:, -1], index[:, 0]), squared[:, -1]


def little_missed(
    removal: Float[AnyArray, " codes"], neighbour: Int[AnyArray, " codes"], share: Any
) -> Bool[AnyArray, " codes"]:
    """The codes that cost at most this share of the median to remove.

    A code may look idle only beside its neighbour, so they do not both go, unless it is empty.
    """
    xp = array_module(removal, neighbour)
    rank = xp.argsort(xp.argsort(removal, stable=True))
    return (removal <= share * xp.median(removal)) & ((rank < rank[neighbour]) | (removal == 0))


def _inverse(mass: AnyArray) -> AnyArray:
    xp = array_module(mass)
    return 1 / xp.where(mass > xp.finfo(mass.dtype).tiny, mass, np.inf)
