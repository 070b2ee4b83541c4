"""Writing the input's rows back, with results beside them."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from ._columns import default_names
from ._delimited import CELLS_PER_CHUNK
from ._numbers import NUMBER_LIKE
from ._table import Table
from .atomic import atomic_write

# Cells are joined by NUL, which no table holds, so that one pass escapes a whole column.
_FORMULA_START = re.compile(
    rf"\0(?=\s*[-+=@])(?!-[0-9]+\.?[0-9]*\0|\s*(?:-|{NUMBER_LIKE.pattern})\s*\0)"
)


def write_rows(
    path: str | os.PathLike[str],
    table_or_array: Table | np.ndarray,
    extra: dict[str, np.ndarray],
    names: Sequence[str] | None = None,
) -> None:
    """Write a CSV of the input's rows and columns followed by the `extra` columns, atomically.

    NaN and masked values in `extra` become empty cells.
    Cells stay as written, except that an apostrophe disarms any that a spreadsheet would run.
    An input column that shares its name with an extra one gains the suffix `_input`.
    An array's columns are called `names`, by default x0, x1, ...
    """
    if isinstance(table_or_array, Table):
        source = table_or_array.source
        n_rows, names = len(table_or_array.numbers), source.header or table_or_array.names
        decimal = source.decimal
        separator = source.separator
        if separator not in (",", ";"):
            separator = ";" if decimal == "," else ","
        chunks = ([_disarm(c.tolist()) for _, c in chunk.items()] for chunk in source.chunks())
    else:
        n_rows, names = len(table_or_array), names or default_names(table_or_array.shape[1])
        separator, decimal = ",", "."
        chunks = _array_chunks(table_or_array)
    for name, values in extra.items():
        if np.shape(values) != (n_rows,):
            raise ValueError(
                f"{path}: expected {n_rows} values of {name!r}, got shape {np.shape(values)}. "
                "Give one value per row."
            )

    with atomic_write(path) as file:
        header = [_make_way(name, names, extra) for name in names] + list(extra)
        file.write(_as_csv([_disarm(header)], separator))
        start = 0
        for columns in chunks:
            stop = start + len(columns[0])
            columns += [_spell(values[start:stop], decimal) for values in extra.values()]
            file.write(_as_csv(zip(*columns, strict=True), separator))
            start = stop


def _array_chunks(array: np.ndarray) -> Iterator[list[list[str]]]:
    step = max(1, CELLS_PER_CHUNK // array.shape[1])
    for start in range(0, len(array), step):
        yield [_spell(column, ".") for column in array[start : start + step].T]


def _spell(values: np.ndarray, decimal: str) -> list[str]:
    plain = np.asarray(values)
    cells = plain.astype(np.dtypes.StringDType())
    cells[np.ma.getmaskarray(values) | pd.isna(plain)] = ""
    if plain.dtype.kind == "f":
        return np.strings.replace(cells, ".", decimal).tolist()
    return _disarm(cells.tolist())


def _disarm(cells: list[str]) -> list[str]:
    disarmed, n_formulas = _FORMULA_START.subn("\0'", "\0".join(["", *cells, ""]))
    return disarmed.split("\0")[1:-1] if n_formulas else cells


def _make_way(name: str, names: Sequence[str], extra: dict[str, np.ndarray]) -> str:
    renamed = name
    while renamed in extra or (renamed != name and renamed in names):
        renamed += "_input"
    return renamed


def _as_csv(rows: Iterable[Sequence[str]], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()
