"""A price for each code, which adds to its squared distances and so steers the size of its cell.

Raising the price of a cell that is too full, and lowering that of one too empty, is ascent on the
dual of the assignment with bounded sizes. A price is one more feature, so the usual search serves.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from .._core.data import AbstractMetric, Dataset
from .._core.fit import Report, keep_notes, repeat, sum_by_winner
from .._core.ops import AnyArray, Cells, array_module, cast_floats, to_host
from .size_bounds import SizeBounds

_FIRST_GAIN, _QUICKER, _SLOWER = 0.2, 1.3, 0.5  # the first is a share of the cell's mean error
_CLOSE = 0.05  # of the rows in excess

Codes = Float[AnyArray, "codes d"]
PerCode = Float[AnyArray, " codes"]


def with_prices(codes: Codes, prices: PerCode) -> Float[AnyArray, "codes d+1"]:
    """For rows `with_zero_column`."""
    xp = array_module(codes, prices)
    return xp.column_stack([codes, xp.sqrt(prices - prices.min()).astype(codes.dtype)])


def cell_means(codes: Codes, mass: PerCode, offset: Codes, metric: AbstractMetric) -> Codes:
    means = codes + offset / array_module(mass).where(mass > 0, mass, 1)[:, None]
    return metric.project(means.astype(codes.dtype))


def learn_prices(
    start: Codes, rows: Dataset, bounds: SizeBounds, passes: int, watch: Callable | None
) -> tuple[Codes, PerCode, Float[AnyArray, "passes 1"]]:
    """Codes, prices and energies from Lloyd's passes over rows `with_zero_column`."""
    xp, counted = array_module(start), rows
    none = xp.zeros(len(start))
    if not passes:
        return start, none, np.empty((0, 1))
    if rows.weight is not None:
        weight = None if rows.padding is None else 1.0 * ~rows.padding
        counted = dataclasses.replace(rows, weight=weight)

    def step(market: _Market, *_: Any) -> tuple[_Market, Report]:
        priced = rows.site.enter(with_prices(market.codes, market.prices))
        cells = to_host(sum_by_winner(priced, rows)[0])
        sizes = cells.mass if counted is rows else to_host(sum_by_winner(priced, counted)[0].mass)
        sizes = array_module(sizes).round(sizes * counted.mean_weight)
        return market.after(cast_floats(cells, none.dtype), sizes, bounds, rows.metric)

    for each in dict.fromkeys([rows, counted]):
        keep_notes(rows.site.enter(with_prices(start, none)), each)
    first = _Market(start, none, none, none, (start, none), xp.array(np.inf))
    options = {"name": "priced passes", "identity": lambda: bounds, "watch": watch}
    last, energies, _ = repeat(step, first, rows, passes, is_direct=True, **options)
    rows.placement.notes.clear()
    return *last.kept, energies


class _Market(NamedTuple):
    """The codes and their prices.

    Attributes:
        prices: Positive where the upper bound holds a cell back, and negative for the lower.
        gains: How far a price moves, for an excess of one even share. It grows while the excess
            keeps its sign, so that prices of any scale are found.
        excess: That of the last pass.
        kept: The latest codes and prices that came nearly as close to the bounds as any.
        closest: The least share of the rows that has been in excess.
    """

    codes: Codes
    prices: PerCode
    gains: PerCode
    excess: PerCode
    kept: tuple[Codes, PerCode]
    closest: Float[AnyArray, ""]

    def after(
        self, cells: Cells, sizes: PerCode, bounds: SizeBounds, metric: AbstractMetric
    ) -> tuple[Self, Report]:
        xp, mass = array_module(self, cells), cells.mass
        error = xp.maximum(cells.error - mass * (self.prices - self.prices.min()), 0)
        excess = xp.where(self.prices > 0, sizes - bounds.most, bounds.excess(sizes))
        excess = xp.where(self.prices < 0, sizes - bounds.least, excess)
        trend = xp.sign(excess * self.excess)
        gains = self.gains * xp.where(trend > 0, _QUICKER, xp.where(trend < 0, _SLOWER, 1))
        spread = xp.where(mass > 0, error / xp.where(mass > 0, mass, 1), error.sum() / mass.sum())
        gains = xp.where(gains > 0, gains, _FIRST_GAIN * spread)
        prices = self.prices + gains * excess / sizes.mean()
        if bounds.least < bounds.most:
            prices = xp.where(prices * xp.sign(self.prices) < 0, 0, prices)

        # Codes that outran their prices would chase cells which are about to change.
        wrong = xp.abs(excess).sum() / sizes.sum()
        offset = cells.offset[:, :-1] * _CLOSE / xp.maximum(wrong, _CLOSE)
        codes, is_kept = cell_means(self.codes, mass, offset, metric), wrong <= 2 * self.closest
        kept = tuple(xp.where(is_kept, a, b) for a, b in zip(self[:2], self.kept, strict=True))
        closest = xp.minimum(wrong, self.closest)
        return type(self)(codes, prices, gains, excess, kept, closest), Report(
            error.sum()[None, None] / 2
        )
