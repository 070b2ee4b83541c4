"""What the page shows when a unit is pointed at or a row is sought, within a budget of bytes."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from ...tables.mapping import MappedRows
from ...tables.pipelines import estimator_of, user_codebook
from .profiles import Feature, medians

_ROW_BYTES = 800_000
_LONGEST_CELL = 100
_MOST_ROWS_PER_UNIT = 100
_MOST_ROWS_BY_NUMBER = 1_000_000
_MOST_ROWS_BY_CELL = 100_000
_DIGITS = string.digits + string.ascii_letters + "-_"


def rows_to_list(mapped: MappedRows, n_features: int) -> Int[np.ndarray, " listed"]:
    """As many of each unit's nearest rows as fit the budget, in the order of the units."""
    limits = np.arange(1, _MOST_ROWS_PER_UNIT + 1)
    n_listed = np.minimum(mapped.hits, limits[:, None]).sum(axis=1)
    some = mapped.x[:: max(1, len(mapped.x) // 50), :n_features].ravel().tolist()
    bytes_per_number = 3 + np.mean([len(_plain(value)) for value in some])
    fits = n_listed * bytes_per_number * (n_features + 1) <= _ROW_BYTES
    code, distance = mapped.assignment
    order = np.lexsort((distance, code))[np.count_nonzero(code < 0) :]
    rank = np.arange(len(order)) - np.repeat(np.cumsum(mapped.hits) - mapped.hits, mapped.hits)
    return order[rank < max(fits.sum(), 1)]


def describe_units(
    mapped: MappedRows, features: list[Feature], listed: Int[np.ndarray, " listed"]
) -> list[dict[str, Any]]:
    """For each feature a unit has its own value, its rows' median, and that value's departure."""
    som, codebook = estimator_of(mapped.model), user_codebook(mapped.model)
    code, columns = mapped.assignment.code, []
    for feature in features:
        own = np.asarray(codebook[:, feature.column], float)
        typical = medians(mapped.x[:, feature.column], code, len(own))
        spelled = (map(feature.spell, values.tolist()) for values in (own, typical))
        columns.append(zip(*spelled, feature.departure(own).round(1).tolist(), strict=True))
    units = [
        {
            "at": som.positions_[unit].round(3).tolist(),
            "cluster": int(mapped.of_unit[unit]),
            "hits": int(mapped.hits[unit]),
            "values": values,
            "rows": [],
        }
        for unit, values in enumerate(zip(*columns, strict=True))
    ]
    numbers = mapped.x[listed][:, [feature.column for feature in features]].tolist()
    for row, values in zip(listed.tolist(), numbers, strict=True):
        units[code[row]]["rows"].append([row + 1, *map(_plain, values)])
    return units


def shown_cells(
    mapped: MappedRows, show: Sequence[str], listed: Int[np.ndarray, " listed"]
) -> dict[int, list[str]]:
    """The cells that the user asked for, by row number: of every row, unless there are too many."""
    if mapped.table is None or not show:
        return {}
    rows = np.arange(len(mapped.x)) if len(mapped.x) <= _MOST_ROWS_BY_CELL else listed
    cells = mapped.table.take(rows, show).map(lambda cell: _shorten(cell.strip()))
    return dict(zip((cells.index + 1).tolist(), cells.to_numpy().tolist(), strict=True))


def units_of_rows(mapped: MappedRows) -> dict[str, Any]:
    """Each row's unit plus one, as so many `digits` of one long string."""
    base, width = len(_DIGITS), 2 if len(mapped.hits) < len(_DIGITS) ** 2 else 3
    numbers = mapped.assignment.code[:_MOST_ROWS_BY_NUMBER, None] + 1
    places = numbers // base ** np.arange(width)[::-1] % base
    text = np.frombuffer(_DIGITS.encode(), np.uint8)[places].tobytes().decode()
    return {"digits": _DIGITS, "width": width, "text": text}


def _shorten(cell: str) -> str:
    return cell if len(cell) <= _LONGEST_CELL else cell[: _LONGEST_CELL - 1] + "…"


def _plain(value: float) -> str:
    """With every digit that the table gave, and none that widening a float32 added."""
    if np.isnan(value):
        return ""
    is_widened = (
        float(f"{value:.15g}") != value and abs(value) < 1e38 and float(np.float32(value)) == value
    )
    return (str(np.float32(value)) if is_widened and value % 1 else repr(value)).removesuffix(".0")
