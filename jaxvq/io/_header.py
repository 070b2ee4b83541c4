"""Finding where a table starts, and whether its first row holds names."""

from itertools import zip_longest

import numpy as np
import pandas as pd

from ._numbers import is_number, is_word, parse_numbers, unit_of
from ._records import Record, usual_width


def split_header(rows: list[Record], header: bool | None) -> tuple[list[str] | None, list[Record]]:
    """Drop any title, and return the names (None without a header) and the data rows."""
    width = usual_width(rows)
    start = 0
    while start + 1 < len(rows) and _is_title(rows[start:], width):
        start += 1
    first, *rest = rows[start:]
    # R writes no name above its row names.
    names = [""] * _lacks_index_name(first, rest) + first.cells
    if header or (header is None and _is_header(first._replace(cells=names), rest)):
        return names, rest
    if header is None and start and rows[start - 1].cells[0].startswith("#"):
        mark, *names = rows[start - 1].cells  # numpy.savetxt writes its header as a comment.
        names = [mark.lstrip("# "), *names] if mark != "#" else names
        if len(names) == width:
            return names, rows[start:]
    return None, rows[start:]


def _is_title(rows: list[Record], width: int) -> bool:
    row, following, *rest = rows
    if not any(map(is_word, row.cells)):
        return False
    numeric = _numeric_columns(rest[-20:])
    below = [cell for j, cell in enumerate(following.cells) if j in numeric]
    is_above_names = bool(below) and all(map(is_word, below))
    if row.filled == width:
        return row.cells[0].startswith("# ") or (is_above_names and following.line > row.line + 1)
    is_short = row.filled == 1 or 2 * row.filled < width
    return is_above_names or is_short or row.cells[0].startswith("#")


def _lacks_index_name(row: Record, body: list[Record]) -> bool:
    labels = [other.cells[0] for other in body]
    return (
        len(row.cells) > 1
        and len(set(labels)) == len(labels) > 1
        and all(other.filled == len(row.cells) + 1 for other in body)
        and (all(map(is_word, labels)) or labels == [str(i + 1) for i in range(len(labels))])
    )


def _numeric_columns(rows: list[Record]) -> dict[int, list[str]]:
    """The numbers in each column that holds no more words than numbers."""
    numeric = {}
    for j, cells in enumerate(zip_longest(*(row.cells for row in rows), fillvalue="")):
        numbers = list(filter(is_number, cells))
        if numbers and len(numbers) >= sum(map(is_word, cells)):
            numeric[j] = numbers
    return numeric


def _is_header(row: Record, body: list[Record]) -> bool:
    if not any(map(is_number, row.cells)):
        return any(map(is_word, row.cells))
    numeric = {j: cells for j, cells in _numeric_columns(body).items() if j < len(row.cells)}
    written = {j: row.cells[j] for j in numeric if is_number(row.cells[j])}
    if written and all(unit_of(c) not in ("", unit_of(numeric[j][0])) for j, c in written.items()):
        return True  # Such as 1m,3m,6m or 25%,50%.
    first, below = _values(list(written.values())), [_values(numeric[j]) for j in written]
    has_corner = not row.cells[0] and all(other.cells[0] for other in body)
    if any(is_word(row.cells[j]) for j in numeric):  # Such as id,2019,2020.
        is_axis = (np.diff(first) > 0).all() and all(map(str.isdecimal, written.values()))
        verdict = True if is_axis or _lies_apart(first, below) and len(first) > 1 else None
    elif list(written.values()) == [str(j) for j in range(len(written))] and written:
        # As pandas names the columns of an array.
        has_fractions = any((values % 1).any() for values in below)
        is_a_long_count = len(first) > 3 and str(len(first)) != body[0].cells[0]
        is_sure = has_fractions or is_a_long_count or has_corner
        verdict = True if is_sure else False if len(first) == 1 else None
    else:
        verdict = _numbers_are_names(first, below, has_corner)
    if verdict is None:
        raise ValueError(
            f"line {row.line} ({', '.join(row.cells[:6])}) may hold column names or data. "
            "Say which with --header or --no-header."
        )
    return verdict


def _numbers_are_names(first: np.ndarray, below: list[np.ndarray], has_corner: bool) -> bool | None:
    """Whether they are wavelengths, years or the like; None if they may be."""
    if len(set(first)) < max(len(first), 2):
        return False
    steps = np.diff(first)
    is_ordered = bool((steps > 0).all() or (steps < 0).all())
    is_even = len(first) > 2 and np.allclose(steps, steps[0])
    is_apart = _lies_apart(first, below)
    if (is_ordered and has_corner) or (is_even and is_apart):
        return True
    is_whole = not (first % 1).any()
    are_years = is_whole and 1900 <= first.min() and first.max() <= 2100
    is_rounder = is_whole and len(first) > 2 and all(np.mean(v % 1 > 0) > 0.5 for v in below)
    is_ruled = is_even and len(below[0]) > 4 and (len(first) > 3 or first.max() >= 100)
    return None if is_apart or (is_ordered and (are_years or is_rounder or is_ruled)) else False


def _lies_apart(first: np.ndarray, below: list[np.ndarray]) -> bool:
    """Whether most of the first row's numbers are nowhere near those under them."""
    n_far = 0
    for value, values in zip(first, below, strict=True):
        reach = np.ptp(values) if len(values) > 4 else max(np.ptp(values), abs(values).max())
        n_far += abs(value - np.median(values)) > 4 * reach > 0
    return 2 * n_far > len(first)


def _values(cells: list[str]) -> np.ndarray:
    """Near enough to compare, though the decimal mark is not yet known."""
    point, comma = (parse_numbers(pd.Series(cells, dtype=object), mark).values for mark in ".,")
    return np.nan_to_num(np.where(np.isnan(point), comma, point), posinf=0, neginf=0)
