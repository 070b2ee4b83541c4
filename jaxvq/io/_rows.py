"""Writing the input's rows back, with results beside them."""

import os
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ._names import default_names
from ._numbers import is_number
from ._table import Table
from ._typed import TypedFrame, spell
from .atomic import atomic_write

# Cells are joined by NUL, which no table holds, so that one pass escapes a whole column.
_FORMULA_START = re.compile(r"\0(?=\s*[-+=@])(?!-[0-9]+\.?[0-9]*\0|\s*-+\s*\0)([^\0]*)")


def write_rows(
    path: str | os.PathLike[str],
    table_or_array: Table | np.ndarray,
    extra: dict[str, np.ndarray],
    names: Sequence[str] | None = None,
) -> int:
    """Write a CSV of the input's rows and columns followed by the `extra` columns, atomically.

    NaN and masked values in `extra` become empty cells.
    Cells stay as written, except that an apostrophe disarms any that a spreadsheet would run.
    An input column that shares its name with an extra one gains the suffix `_input`.
    An array's columns are called `names`, by default x0, x1, ...

    Returns:
        The number of cells that gained an apostrophe.
    """
    if isinstance(table := table_or_array, Table):
        source, n_rows, names = table.source, len(table.numbers), table.source.header or table.names
    else:
        source, n_rows = TypedFrame(pd.DataFrame(table, copy=False), {}), len(table)
        names = names or default_names(source.width)
    guard, decimal = _Guard(), source.decimal
    separator = source.separator if source.separator in ",;" else ";" if decimal == "," else ","
    for name, values in extra.items():
        if np.shape(values) != (n_rows,):
            raise ValueError(
                f"{path}: expected {n_rows} values of {name!r}, got shape {np.shape(values)}. "
                "Give one value per row."
            )

    with atomic_write(path) as file:
        header = [_renamed_if_taken(name, names, extra) for name in names] + list(extra)
        file.write((separator.join(guard.protect(header, separator)) + "\n").encode())
        start = 0
        for lines in filter(None, (guard.join(chunk, separator) for chunk in source.chunks())):
            rows = slice(start, start := start + len(lines))
            added = [guard.protect(spell(v[rows], decimal), separator) for v in extra.values()]
            joined = map(separator.join, zip(lines, *added, strict=True))
            file.write(("\n".join(joined) + "\n").encode())
    return guard.n_disarmed


class _Guard:
    """Keeps cells text in a spreadsheet, and counts those that it had to change."""

    n_disarmed = 0

    def join(self, chunk: pd.DataFrame, separator: str) -> list[str]:
        columns = [self.protect(cells.tolist(), separator) for _, cells in chunk.items()]
        return list(map(separator.join, zip(*columns, strict=True)))

    def protect(self, cells: list[str], separator: str) -> list[str]:
        """Disarm formulas, and quote the cells that need it."""
        disarmed, n_found = _FORMULA_START.subn(self._escape, "\0".join(["", *cells, ""]))
        cells, marks = disarmed.split("\0")[1:-1] if n_found else cells, separator + '"\n\r'
        if not any(mark in disarmed for mark in marks):
            return cells
        needs_quotes = re.compile(f"[{marks}]").search
        return ['"' + c.replace('"', '""') + '"' if needs_quotes(c) else c for c in cells]

    def _escape(self, found: re.Match[str]) -> str:
        if is_number(found[1].strip()):
            return found[0]
        self.n_disarmed += 1
        return f"\0'{found[1]}"


def _renamed_if_taken(name: str, names: Sequence[str], extra: dict[str, np.ndarray]) -> str:
    renamed = name
    while renamed in extra or (renamed != name and renamed in names):
        renamed += "_input"
    return renamed
