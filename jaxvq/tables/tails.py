"""The ends of one column: whether it has a long tail, and where its ordinary values stop."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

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


def measure_tails(column: Float[np.ndarray, " rows"], spare_groups: bool = True) -> Tails:
    """A value is wild if it lies far out, and with `spare_groups` only if it also lies alone."""
    values = np.sort(column[~np.isnan(column)])
    if len(values) < _FEWEST_VALUES:
        return Tails()
    fewest = fewest_in_a_group(len(values)) if spare_groups else len(values)
    known = _limits(_below_stand_ins, values)
    values = _within(values, known)
    bulk = _within(values, _limits(_below_strays, values))
    near = _limits(lambda side: _past_groups(side, _below_strays(side), fewest), values)
    values, bend = _within(values, near), _choose_bend(_trimmed(bulk))
    if len(values) > len(bulk) and not bend.width:  # or the far group would flatten all the rest
        bend = Bend(float(np.median(bulk)), float(np.ptp(bulk)))
    fences = _limits(lambda side: _past_groups(side, _fence(side), fewest), bend(values))
    floors, ceilings = zip(known, near, bend.undo(np.array(fences)), strict=True)
    return Tails(bend, max(floors), min(ceilings))


def far_out(column: Float[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
    """The few values, if any, that a very wide gap parts from the bulk of the column."""
    values = np.sort(column[~np.isnan(column)])
    low, high = _limits(_below_strays, values) if len(values) else (-math.inf, math.inf)
    return (column < low) | (column > high)


def fewest_in_a_group(n_rows: int) -> int:
    return min(max(n_rows // 50, 3), 5)


def group_reach(span: float, distance: np.ndarray) -> np.ndarray:
    """How wide a few rows may lie and be a group, at this distance from a bulk of this span."""
    return 2 * span + distance / 20


def _limits(upper: Callable[[Sorted], float], values: Sorted) -> tuple[float, float]:
    return -upper(-values[::-1]), upper(values)


def _within(values: Sorted, limits: tuple[float, float]) -> Sorted:
    return values[(limits[0] <= values) & (values <= limits[1])]


def _below_stand_ins(values: Sorted) -> float:
    """A limit below a top value such as 999 that is a code for "unknown", however many have it."""
    top, rest = values[-1], values[values < values[-1]]
    if not _NINES.fullmatch(f"{top:.12g}") or 2 * len(rest) < len(values) or rest[0] == rest[-1]:
        return math.inf
    gap, span = top - rest[-1], rest[-1] - rest[0]
    # It may be real if the column has few levels or others lie near it.
    stands_apart = gap > 4 * span and np.count_nonzero(np.diff(rest)) >= _FEWEST_LEVELS - 1
    return top - gap / 2 if stands_apart or rest[-1] <= 0 < top else math.inf


def _below_strays(values: Sorted) -> float:
    """A limit below up to 5% of the values, if a very wide gap parts them from the rest."""
    n = len(values) // 20
    tail = values[-n - 1 :]
    spans = tail[:-1] - values[n]
    are_strays = (np.diff(tail) > 4 * spans) & (spans > 0) & (tail[-1] != 0)
    return float((tail[:-1] + spans)[are_strays].min(initial=math.inf))


def _past_groups(values: Sorted, limit: float, fewest: int) -> float:
    """The limit, raised past every tight group beyond it, and past that group's own tail."""
    bulk, beyond = values[values <= limit], values[values > limit]
    if len(beyond) < fewest:
        return limit
    span = bulk[-1] - bulk[len(values) // 20]
    lows, highs = beyond[: 1 - fewest], beyond[fewest - 1 :]
    tops = highs[highs - lows <= group_reach(span, lows - bulk[-1])]
    return float(2 * tops[-1] - bulk[-1]) if len(tops) else limit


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
