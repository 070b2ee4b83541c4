"""Bounds on the rows in a cell, and the cheapest moves that meet them."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int
from scipy.optimize import linprog

from .._core.data import check_count
from .._core.ops import AnyArray, array_module, is_traced

_OFFERED = 12  # rows of each cell, beside a few for each row that must move


class Offers(NamedTuple):
    """Each row's code, or -1 if it is not to be counted, and another that it could go to.

    `margin` is how much dearer the other is, prices included.
    """

    code: Int[AnyArray, " rows"]
    other: Int[AnyArray, " rows"]
    margin: Float[AnyArray, " rows"]
    weight: Float[AnyArray, " rows"]


class SizeBounds(NamedTuple):
    least: int
    most: int

    @classmethod
    def checked(
        cls, size_min: Any, size_max: Any, n_rows: int, n_codes: int, may_be_fewer: bool
    ) -> Self | None:
        """None if they rule nothing out. The rows `may_be_fewer` if some could be padding."""
        if is_traced(size_min, size_max):
            raise TypeError("size_min and size_max must be static under jit.")
        least = 0 if size_min is None else check_count(size_min, "size_min", least=0)
        most = n_rows if size_max is None else check_count(size_max, "size_max")
        if size_max is not None and least > most:
            raise ValueError(f"size_min={least} is above size_max={most}.")
        if least * n_codes > n_rows:
            raise ValueError(
                f"{n_codes} clusters of size_min={least} need {least * n_codes:,} rows, and there "
                f"are {n_rows:,}. size_min can be at most {n_rows // n_codes}."
            )
        if most * n_codes < n_rows and not may_be_fewer:
            raise ValueError(
                f"{n_codes} clusters of size_max={most} hold {most * n_codes:,} rows, and there "
                f"are {n_rows:,}. size_max must be at least {-(-n_rows // n_codes)}."
            )
        return cls(least, min(most, n_rows)) if least or most < n_rows else None

    def excess(self, sizes: Float[AnyArray, " codes"]) -> Float[AnyArray, " codes"]:
        """The rows above the upper bound, or minus those below the lower."""
        return sizes - array_module(sizes).clip(sizes, self.least, self.most)

    def trade(
        self,
        offers: Offers,
        prices: Float[AnyArray, " codes"],
        codebook: Float[AnyArray, "codes d"],
    ) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " codes"]]:
        """Labels within the bounds, and the prices that go with them.

        All labels are -1 if the counted rows cannot meet the bounds, or if a value is not finite.
        """
        prices, is_counted = np.asarray(prices), np.asarray(offers.code) >= 0
        offers, labels = (
            Offers(*(np.asarray(a)[is_counted] for a in offers)),
            np.full(len(is_counted), -1, np.int32),
        )
        is_sound = all(np.isfinite(a).all() for a in (offers.margin, offers.weight, prices))
        if not (is_sound and self.least <= len(offers.code) / len(prices) <= self.most):
            return labels, prices
        found, after = self._across_walls(offers, prices.astype(float))
        labels[is_counted] = self._between_cells(found, offers.weight, np.asarray(codebook, float))
        return labels, after.astype(prices.dtype)

    def _across_walls(
        self, offers: Offers, prices: Float[np.ndarray, " codes"]
    ) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " codes"]]:
        """The best set of the offered moves. They make a flow, so the best is in whole rows."""
        (code, other, margin, weight), n_codes = map(np.asarray, offers), len(prices)
        wanted = np.where(margin < 0, other, code)
        wrong = np.abs(self.excess(np.bincount(wanted, minlength=n_codes)))
        if not wrong.any() and not prices.any():
            return wanted, prices
        sizes, by_margin = np.bincount(code, minlength=n_codes), np.argsort(margin)
        depth = _OFFERED + 2 * np.maximum(wrong, wrong.mean())
        depth += np.bincount(code[margin < 0], minlength=n_codes)
        rows = by_margin[np.union1d(*(_first_of_each(a[by_margin], depth) for a in (code, other)))]
        # Writing the prices into the costs of the cells starts the solver near its answer.
        toll = prices[other[rows]] - prices[code[rows]]
        costs = np.concatenate([weight[rows] * (margin[rows] - toll) + toll, -prices])
        unit = np.median(np.abs(costs[: len(rows)])) or np.abs(costs).max() or 1
        same = scipy.sparse.csc_array(scipy.sparse.eye_array(n_codes))
        # The last two blocks break a bound, at a fine, where no chain of these moves can meet it.
        fine = 4 * np.abs(costs).max() / unit + 1
        best = linprog(
            np.append(costs / unit, np.full(2 * n_codes, fine)),
            A_eq=scipy.sparse.hstack(
                [same[:, other[rows]] - same[:, code[rows]], -same, same, -same]
            ),
            b_eq=np.zeros(n_codes),
            bounds=np.vstack(
                [
                    np.tile([0, 1], (len(rows), 1)),
                    np.array(self) - sizes[:, None],
                    np.tile([0, np.inf], (2 * n_codes, 1)),
                ]
            ),
            method="highs-ds",
            options={"presolve": False},
        )
        if not best.success:
            return code, prices
        moved, labels = rows[best.x[: len(rows)] > 0.5], code.copy()
        labels[moved] = other[moved]
        is_fined = best.x[-2 * n_codes :].max() > 0.5
        return labels, prices if is_fined else prices - unit * best.eqlin.marginals

    def _between_cells(
        self,
        labels: Int[np.ndarray, " rows"],
        weight: Float[AnyArray, " rows"],
        codebook: Float[np.ndarray, "codes d"],
    ) -> Int[np.ndarray, " rows"]:
        """Any cell that still breaks a bound trades its lightest rows with the nearest that can."""
        sizes = np.bincount(labels, minlength=len(codebook))
        if not self.excess(sizes).any():
            return labels
        members = np.split(np.lexsort((weight, labels)), np.cumsum(sizes)[:-1])
        for code in np.argsort(-self.excess(sizes), kind="stable"):
            if not (excess := self.excess(sizes[code])):
                continue
            nearest = np.argsort(np.sum((codebook - codebook[code]) ** 2, axis=1), kind="stable")
            able = np.maximum(self.most - sizes if excess > 0 else sizes - self.least, 0)[nearest]
            counts = np.diff(np.minimum(np.cumsum(able), abs(excess)), prepend=0)
            for other, count in zip(nearest[counts > 0], counts[counts > 0], strict=True):
                giver, taker = (code, other) if excess > 0 else (other, code)
                rows, members[giver] = np.split(members[giver], [count])
                members[taker], labels[rows] = np.append(members[taker], rows), taker
                sizes[[giver, taker]] += [-count, count]
        return labels


def _first_of_each(
    code: Int[np.ndarray, " rows"], depth: Float[np.ndarray, " codes"]
) -> Int[np.ndarray, " some"]:
    """The places of each code's first rows, so many for each."""
    order = np.argsort(code, kind="stable")
    sizes = np.bincount(code, minlength=len(depth))
    rank = np.arange(len(code)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return order[rank < np.repeat(depth, sizes)]
