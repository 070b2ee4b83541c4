"""The ends of one column: whether it has a long tail, and where its ordinary values stop."""

import math
import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_FEWEST_VALUES = 20  # Fewer say nothing about what is ordinary.
_FEWEST_LEVELS = 5
_TAIL = 0.01
_SKEWED = 0.5
_NINES = re.compile(r"-?99+(\.9*)?")

Sorted = Float[np.ndarray, " values"]


class Bend(NamedTuple):
    """asinh((x - origin) / width): linear near the origin, and a logarithm on both sides of it.

    A width of 0 leaves the values as they are.
    """

    origin: float = 0.0
    width: float = 0.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.arcsinh((x - self.origin) / self.width) if self.width else x

    def undo(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.sinh(y) * self.width + self.origin if self.width else y


class Tails(NamedTuple):
    """How to shorten a column's tails, and the limits beyond which a value is wild."""

    bend: Bend = Bend()
    floor: float = -math.inf
    ceiling: float = math.inf


def measure_tails(column: Float[np.ndarray, " rows"]) -> Tails:
    values = np.sort(column[~np.isnan(column)])
    if len(values) < _FEWEST_VALUES:
        return Tails()
    floor, ceiling = -_below_strays(-values[::-1]), _below_strays(values)
    values = values[(floor <= values) & (values <= ceiling)]
    bend = _choose_bend(_trimmed(values))
    bent = bend(values)
    low, high = bend.undo(np.array([-_fence(-bent[::-1]), _fence(bent)]))
    return Tails(bend, max(floor, low), min(ceiling, high))


def _below_strays(values: Sorted) -> float:
    """A limit below top values that are plainly wrong, even if there are more than a few."""
    top, rest = values[-1], values[values < values[-1]]
    if top == 0 or 2 * len(rest) < len(values) or rest[0] == rest[-1]:
        return math.inf
    gap, span = top - rest[-1], rest[-1] - rest[0]
    # A value such as 99 or 999 may be real if the column has few levels or others lie near it.
    stands_apart = gap > 4 * span and np.count_nonzero(np.diff(rest)) >= _FEWEST_LEVELS - 1
    if _NINES.fullmatch(f"{top:.12g}") and (stands_apart or rest[-1] <= 0 < top):
        return top - gap / 2  # The nines are a code for "unknown".

    n = len(values) // 20
    tail = values[-n - 1 :]
    spans, gaps, spreads = tail[:-1] - values[n], np.diff(tail), top - tail[1:]
    # Distant values that vary as little as the rest are a group of their own.
    are_strays = (gaps > 4 * spans) & (spans > 0) & ((spreads > 3 * spans) | (spreads == 0))
    first = are_strays.argmax()
    return tail[first] + spans[first] if are_strays.any() else math.inf


def _trimmed(values: Sorted) -> Sorted:
    n = max(math.ceil(_TAIL * len(values)), min(3, len(values) // 40))
    return values[n:-n]


def _choose_bend(core: Sorted) -> Bend:
    """A logarithm for skewed positive values, asinh about the median for long tails, or none."""
    if core[0] == core[-1]:
        return Bend()
    if core[0] >= 0 and (before := _skewness(core)) > _SKEWED:
        logarithm = Bend(0.0, float(np.quantile(core[core > 0], 0.1)))
        if abs(_skewness(logarithm(core))) < 0.6 * before:
            return logarithm
    # A distant group ends as abruptly as any other, while a long tail keeps on thinning out.
    lowest, low, median, high, highest = np.quantile(core, [0, 0.02, 0.5, 0.98, 1])
    distances = abs(core - median)
    width = 2 * float(np.median(distances[distances > 0]))
    is_long = max(low - lowest, highest - high) > 1.5 * width
    return Bend(float(median), width) if is_long else Bend()


def _skewness(values: Sorted) -> float:
    offsets = (values - values.mean()) / (values[-1] - values[0])  # so that cubes cannot overflow
    squares = offsets * offsets
    return float(np.mean(squares * offsets) / squares.mean() ** 1.5)


def _fence(values: Sorted) -> float:
    """The upper limit: half the trimmed range above that range, and raised to the next gap."""
    core = _trimmed(values)
    span = core[-1] - core[0]
    if span == 0:  # In a nearly constant column, a value is not wild just because it differs.
        distinct = np.unique(values)
        return _fence(distinct) if len(distinct) >= _FEWEST_VALUES else math.inf
    tail = values[values >= core[-1]]
    limits = np.maximum(core[-1] + span / 2, tail + span / 4)
    return float(limits[np.argmax(np.append(tail[1:], math.inf) > limits)])
