"""Writing the input's rows back, with results beside them."""

import io
import os
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ._delimited import CELLS_PER_CHUNK, DelimitedText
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
    if isinstance(source, DelimitedText) and source.is_one_row_per_line(n_rows, separator):
        chunks = _copied_lines(source, guard)
    else:
        chunks = (guard.join(chunk, separator) for chunk in source.chunks())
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
        for lines in filter(None, chunks):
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
        cells, marks = self.disarm(cells), separator + '"\n\r'
        if not any(map("".join(cells).__contains__, marks)):
            return cells
        needs_quotes = re.compile(f"[{marks}]").search
        return ['"' + c.replace('"', '""') + '"' if needs_quotes(c) else c for c in cells]

    def disarm(self, cells: list[str]) -> list[str]:
        disarmed, n_found = _FORMULA_START.subn(self._escape, "\0".join(["", *cells, ""]))
        return disarmed.split("\0")[1:-1] if n_found else cells

    def _escape(self, found: re.Match[str]) -> str:
        if is_number(found[1].strip()):
            return found[0]
        self.n_disarmed += 1
        return f"\0'{found[1]}"


def _copied_lines(source: DelimitedText, guard: _Guard) -> Iterator[list[str]]:
    """The file's own lines, which spares taking them apart and putting them together again."""
    body, separator = io.BytesIO(source.body), source.separator
    while text := b"".join(body.readlines(10 * CELLS_PER_CHUNK)).decode():
        lines = text.removesuffix("\n").split("\n")
        if _FORMULA_START.search(f"\0{text}\0".replace("\n", "\0").replace(separator, "\0")):
            lines = [separator.join(guard.disarm(line.split(separator))) for line in lines]
        yield lines


def _renamed_if_taken(name: str, names: Sequence[str], extra: dict[str, np.ndarray]) -> str:
    renamed = name
    while renamed in extra or (renamed != name and renamed in names):
        renamed += "_input"
    return renamed
