"""What the page shows when a unit is pointed at or a row is sought, within a budget of bytes."""

import string
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from ...io import Table, match_names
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
    some = np.arange(0, len(mapped.x), max(1, len(mapped.x) // 50))
    cells = (cell for j in range(n_features) for cell in _spelled(mapped, some, j))
    bytes_per_number = 3 + np.mean(list(map(len, cells)))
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
    spelled = (_spelled(mapped, listed, feature.column) for feature in features)
    for row, *values in zip(listed.tolist(), *spelled, strict=True):
        units[code[row]]["rows"].append([row + 1, *values])
    return units


def shown_names(table: Table | None, show: Sequence[str]) -> list[str]:
    """The columns that `show` means. A column of lists goes by its own name too."""
    names = [*table.blocks, *table.names] if table else []
    return list(dict.fromkeys(match_names(show, names, table.source.layout_cure if table else "")))


def shown_cells(
    mapped: MappedRows, show: Sequence[str], listed: Int[np.ndarray, " listed"]
) -> dict[int, list[str]]:
    """The cells that the user asked for, by row number: of every row, unless there are too many."""
    if mapped.table is None or not show:
        return {}
    rows = np.arange(len(mapped.x)) if len(mapped.x) <= _MOST_ROWS_BY_CELL else listed
    # No more of a list's entries than these can fit into a cell.
    parts = {n: mapped.table.blocks.get(n, [n])[: _LONGEST_CELL // 2] for n in show}
    taken = mapped.table.take(rows, list(dict.fromkeys(sum(parts.values(), []))))
    joined = {n: [" ".join(row) for row in taken[parts[n]].to_numpy().tolist()] for n in show}
    cells = pd.DataFrame(joined, taken.index).map(lambda cell: _shorten(cell.strip()))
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


def _spelled(mapped: MappedRows, rows: Int[np.ndarray, " some"], column: int) -> list[str]:
    """With every digit that the file gave, and none that widening its floats added."""
    values = mapped.x[rows, column]
    if (table := mapped.table) and (stated := getattr(table.source, "frame", None)) is not None:
        (name,) = match_names([str(table.numbers.columns[column])], table.names)
        if (dtype := stated.iloc[:, table.names.index(name)].dtype).kind == "f":
            values = values.astype(f"f{dtype.itemsize}")
    return ["" if np.isnan(value) else str(value).removesuffix(".0") for value in values]
