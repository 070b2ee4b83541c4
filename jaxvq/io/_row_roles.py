"""Deciding which rows are not data. docs/files.md states the same rules as a table."""

import warnings
from collections.abc import Collection, Iterator
from itertools import chain

import numpy as np
from jaxtyping import Bool, Float, Int

from ._delimited import DelimitedText
from ._numbers import Column, Kind
from ._typed import TypedFrame

_LAST_ROWS = 8  # where a spreadsheet's statistics stand
_STATISTICS = {
    "mean": np.nanmean,
    "median": np.nanmedian,
    "min": np.nanmin,
    "max": np.nanmax,
    "std": lambda column: np.nanstd(column, ddof=1),
    "count": lambda column: float(np.count_nonzero(~np.isnan(column))),
}
_SURE_WORDS = {"subtotal", "sub-total", "sub total", "grand total"}
_LIKELY_WORDS = {"total", "totals", "average", "mean"}

Rows = Float[np.ndarray, "rows d"]
Marks = Bool[np.ndarray, " rows"]


def rows_to_leave_out(
    columns: dict[str, Column],
    features: list[str],
    skip: Collection[int],
    keep: Collection[int],
    source: DelimitedText | TypedFrame,
) -> dict[int, str]:
    """The reason for each row (from 0) that is left out. The user has named `skip` and `keep`."""
    if isinstance(source, TypedFrame):  # Its records are all data.
        return {row: "asked" for row in sorted(skip) if row not in keep}
    x = np.empty((len(columns[features[0]].kinds), len(features)), order="F")
    has_words = np.zeros(len(x), bool)
    for values, column in zip(x.T, map(columns.__getitem__, features), strict=True):
        values[:] = np.where(column.kinds == Kind.NUMBER, column.values, np.nan)
        has_words |= column.words
    # With one feature a word may be a typing error, so only the first row may be one of units.
    has_words[1:] &= len(features) > 1
    found = dict.fromkeys(np.flatnonzero(has_words & np.isnan(x).all(axis=1)).tolist(), "words")
    found |= dict.fromkeys(skip, "asked")
    x[[row for row in found if row not in keep]] = np.nan

    says_total, says_statistic, closes = np.zeros((3, len(x)), bool)
    for column in columns.values():
        is_statistic = column.kinds == Kind.STATISTIC
        says_total |= column.kinds == Kind.TOTAL
        says_statistic |= is_statistic
        if not is_statistic[:-_LAST_ROWS].any():  # Or else "average" is a category.
            closes |= is_statistic
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # of empty columns
        # Each row is emptied as it is found, so that it counts in no later one.
        for row, reason in chain(_totals(x, says_total), _statistics(x, says_statistic, closes)):
            if row not in keep:
                found[row], x[row] = reason, np.nan
    found |= _named_outright(says_total | closes, {*found, *keep}, source)
    return {row: found[row] for row in sorted(found) if row not in keep}


def _totals(x: Rows, is_named: Marks) -> Iterator[tuple[int, str]]:
    """Rows with the sums of all rows below, of those since the last such row, or of all above."""
    if len(x) - 1 in _sums(x[::-1], is_named[::-1]):
        yield 0, "total"
    start, size = 0, 64
    while True:  # The window grows until it holds a subtotal, so that many take linear time.
        rows = slice(start, start + size)
        if len(sums := _sums(x[rows], is_named[rows])):
            yield int(start + sums[0]), "total"
            start, size = start + sums[0] + 1, 64
        elif start + size < len(x):
            size *= 4
        else:
            break
    if start:
        yield from ((int(row), "total") for row in _sums(x, is_named) if row >= start)


def _sums(x: Rows, is_named: Marks) -> Int[np.ndarray, " found"]:
    """The rows that hold the sums of all those above them."""
    n_equal, n_larger, n_double, n_values = np.zeros((4, len(x)), np.int32)
    for column in x.T:
        known = np.where(np.isfinite(column), column, 0)
        sums = np.cumsum(known) - known
        if len(rows := np.flatnonzero(abs(column - sums) < 1e-4 * abs(sums))):
            times_largest = abs(column[rows]) / np.maximum.accumulate(abs(known))[rows - 1]
            n_equal[rows] += 1
            n_larger[rows] += times_largest > 1.001
            n_double[rows] += times_largest > 2
        n_values += ~np.isnan(column)
    # Small whole numbers often add up by chance, so a total must also be unusually large.
    is_plain = (2 * n_double >= n_values) | ((n_larger == n_values) & (n_values > 3))
    is_plain &= n_equal >= np.minimum(n_values, 2)
    is_plain[:3] = False
    is_confirmed = is_named & ((n_larger > 0) | (n_equal == n_values))
    return np.flatnonzero((n_equal > 0) & (is_plain | is_confirmed))


def _statistics(x: Rows, is_named: Marks, closes: Marks) -> Iterator[tuple[int, str]]:
    """Rows with a group's means, or at the table's end with any statistic of the whole."""
    start = 0
    for row in np.flatnonzero(is_named).tolist():
        if _is_plain_mean(x[row], x[start:row], fewest=3):
            yield row, "average"
        start = row + 1
    for row in range(max(len(x) - _LAST_ROWS, 2), len(x)):
        values, above = x[row], x[:row]
        if _is_plain_mean(values, above, fewest=10):
            yield row, "average"
        elif closes[row]:
            for name, statistic in _STATISTICS.items():
                exact = np.array([statistic(column) for column in above.T])
                is_near = np.isclose(values, exact, rtol=0.02) | (values == exact.round())
                is_near |= values == exact.round(1)
                if 2 * is_near.sum() > np.count_nonzero(~np.isnan(values)):
                    yield row, "average" if name == "mean" else "statistic"
                    break


def _is_plain_mean(values: Float[np.ndarray, " d"], above: Rows, fewest: int) -> bool:
    """Whether every value is so near its column's mean that chance is ruled out."""
    present = np.flatnonzero(~np.isnan(values))
    if len(above) < fewest or len(present) < 2 or not (values[present] % 1).any():
        return False
    for j in present:
        mean = np.nanmean(above[:, j])
        if not abs(values[j] - mean) <= 0.01 * np.nanmean(abs(above[:, j] - mean)):
            return False
    return True


def _named_outright(is_named: Marks, settled: set[int], source: DelimitedText) -> dict[int, str]:
    """Rows that call themselves summaries, though their numbers do not add up."""
    is_open = is_named.copy()
    is_open[list(settled)] = False
    if not is_open.any():
        return {}
    found, last = {}, len(is_open) - 1
    for _, cells in source.take(np.flatnonzero(is_open)).items():
        words = cells.str.lower().str.strip(" :").to_dict()
        found |= {row: "total" for row, word in words.items() if word in _SURE_WORDS}
        if [row for row, word in words.items() if word in _LIKELY_WORDS] == [last]:
            raise ValueError(
                f"{source.place(last)[0]} is called {words[last]!r}, but its numbers are "
                f"not those of the rows above. Leave it out with --skip-row {last + 1}, or use "
                f"it with --keep-row {last + 1}."
            )
    return found
