"""Delimited text as a source of cells."""

import io
import re
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice
from statistics import median_high
from typing import Any

import numpy as np
import pandas as pd

from ._dialect import find_decimal, find_separator, named_separator, sample
from ._header import split_header
from ._numbers import MISSING, Column, parse_numbers
from ._records import WHITESPACE, Record, records

CELLS_PER_CHUNK = 500_000
# From 3.1 pandas rounds correctly unasked, and deprecates the option.
_IS_OLD_PANDAS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_CORRECT_ROUNDING: dict[str, Any] = {"float_precision": "round_trip"} if _IS_OLD_PANDAS else {}


@dataclass(frozen=True)
class DelimitedText:
    """A table kept as UTF-8 text, which is several times smaller than its cells as strings."""

    body: bytes = field(repr=False)
    first_line: int
    header: list[str] | None
    width: int
    padded_width: int  # With the empty cells that spreadsheets leave on the right.
    separator: str
    decimal: str
    keeps_empty_rows: bool = False
    gap_marks: Set[str] = frozenset(MISSING)
    declared: dict[int, str] = field(default_factory=dict)  # Columns that the file rules out.
    sheet: str | None = None
    blocks, uneven = {}, {}  # Text holds no lists.
    layout_cure = " If the file was misread, use --separator, --header or --decimal."

    def parse(self, asked: Collection[int] = ()) -> Iterator[Column]:
        """Every column, `asked` for or not, since text states no types."""
        pieces = [
            [parse_numbers(cells, self.decimal, self.gap_marks) for _, cells in chunk.items()]
            for chunk in self.chunks(as_written=[])
        ]
        for _ in range(self.width):  # Each column's pieces are let go as soon as they are joined.
            parts = [piece.pop(0) for piece in pieces]
            yield Column(*map(np.concatenate, zip(*parts, strict=True)))

    def chunks(self, as_written: Collection[int] | None = None) -> Iterator[pd.DataFrame]:
        """Yield the data rows, in columns numbered from 0.

        The columns `as_written`, by default all, hold strings. So do the others, except where
        pandas can read all of a chunk's cells as numbers, which is ten times faster; there NaN
        stands for an empty cell.
        """
        as_written = range(self.width) if as_written is None else as_written
        has_spaced_quotes = f'{self.separator} "'.encode() in self.body[:100_000]
        try:
            for chunk in pd.read_csv(
                io.BytesIO(self.body),
                sep=r"\s+" if self.separator == WHITESPACE else self.separator,
                decimal=self.decimal,
                # A spare column catches the long rows that pandas would cut short unasked.
                names=range(self.padded_width + 1),
                dtype=dict.fromkeys(as_written, object),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=not self.keeps_empty_rows,
                skipinitialspace=has_spaced_quotes,
                low_memory=False,
                chunksize=max(1000, CELLS_PER_CHUNK // self.width),
                **_CORRECT_ROUNDING,
            ):
                for j, cells in chunk.items():
                    if cells.dtype.kind not in "iuf":
                        text = cells.to_numpy(dtype=object, na_value="")
                        # pandas may have made booleans, or integers too long for NumPy.
                        text = text if j in as_written else list(map(str, text))
                        chunk[j] = pd.Series(text, cells.index, object)
                if not _are_blank(chunk.iloc[:, self.width :]).all():
                    raise ValueError(self._describe_broken_row())
                if not self.keeps_empty_rows and (blank := _are_blank(chunk)).any():
                    chunk = chunk.loc[~blank]
                yield chunk.iloc[:, : self.width]
        except pd.errors.ParserError as error:
            raise ValueError(self._describe_broken_row()) from error

    def take(self, rows: np.ndarray, columns: Sequence[int] | None = None) -> pd.DataFrame:
        """The cells of the given rows (from 0), in the file's order, without holding the rest."""
        rows, pieces, start = np.unique(rows), [], 0
        for chunk in self.chunks(as_written=columns):
            low, high = np.searchsorted(rows, [start, start + len(chunk)])
            pieces.append(chunk.iloc[rows[low:high] - start, list(columns or range(self.width))])
            start += len(chunk)
            if high == len(rows):
                break
        return pd.concat(pieces).set_axis(rows)

    def zero_padded(self, columns: list[int]) -> set[int]:
        """Those of the columns that hold a number spelled as a code: 02134, or +442079460000."""
        found: set[int] = set()
        before = b'\n\t "' + self.separator.encode()
        # One quick search spares most tables a second reading.
        starts = (match.start() for match in re.finditer(rb"[0+](?<![\d.e].)\d", self.body))
        if columns and any(start == 0 or self.body[start - 1] in before for start in starts):
            for chunk in self.chunks(as_written=columns):
                for j in set(columns) - found:
                    if re.search(r"\0\s*(0|\+\d{8})\d+\s*\0", "\0".join(["", *chunk[j], ""])):
                        found.add(j)
        return found

    def place(self, row: int) -> tuple[str, list[str]]:
        """Say where data row `row` (from 0) stands, and give its cells."""
        record = next(islice(self._records(), row, None))
        return f"row {row + 1} (line {record.line})", record.cells

    def short_rows(self, width: int) -> Iterator[int]:
        """The data rows with fewer cells, which pandas pads as if they ended in gaps."""
        return (row for row, record in enumerate(self._records()) if 0 < len(record.cells) < width)

    def _records(self) -> Iterator[Record]:
        for line, cells in records(self.body, self.separator, self.keeps_empty_rows):
            yield Record(line + self.first_line - 1, cells)

    def _describe_broken_row(self) -> str:
        line = self.first_line
        for record in self._records():
            line = record.line
            if record.filled > self.width or len(record.cells) > self.padded_width + 1:
                return (
                    f"line {line} has {len(record.cells)} cells, but the table has {self.width} "
                    "columns. Correct the line, or name the right separator with --separator."
                )
        return f"a quotation mark on or just after line {line} is never closed. Close or remove it."


def open_delimited(
    text: bytes, separator: str | None, decimal: str | None, header: bool | None
) -> DelimitedText:
    """Work out whatever is not given about UTF-8 `text` from its first rows."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal takes a point or a comma, not {decimal!r}.")
    separator = named_separator(separator) if separator else find_separator(text, decimal)
    rows = sample(text, separator)
    if not rows:
        raise ValueError("the file is empty. Give a table with one row per vector.")
    names, rows = split_header(rows, header)
    if not rows:
        raise ValueError("there is a header but no data. Add one row per vector below it.")

    width = _count_columns(names, rows)
    lines = re.finditer(rb"^", text, re.MULTILINE)
    return DelimitedText(
        body=text[next(islice(lines, rows[0].line - 1, None)).start() :],
        first_line=rows[0].line,
        header=names and names[:width],
        width=width,
        padded_width=max(width, *(len(row.cells) for row in rows)),
        separator=separator,
        decimal=decimal or find_decimal(rows, separator),
        keeps_empty_rows=width == 1 and b'\n""\n' in text,  # How pandas writes a lone gap.
    )


def _count_columns(names: list[str] | None, rows: list[Record]) -> int:
    filled = max(row.filled for row in rows)
    if names is None:
        return min(filled, median_high(len(row.cells) for row in rows))
    n_names = Record(0, names).filled
    if all(len(row.cells) < n_names for row in rows):
        raise ValueError(
            f"the header has {n_names} names, but line {rows[0].line} has {len(rows[0].cells)} "
            "cells. Correct the header, quote names that hold the separator, or use --separator."
        )
    return min(len(names), max(n_names, filled))


def _are_blank(cells: pd.DataFrame) -> np.ndarray:
    blank = np.ones(len(cells), dtype=bool)
    for _, column in cells.items():
        doubtful = column.to_numpy()[blank]
        blank[blank] = (
            [not c.strip() for c in doubtful] if column.dtype == object else pd.isna(doubtful)
        )
    return blank
