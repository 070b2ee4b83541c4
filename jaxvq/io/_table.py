"""Reading a table into its features."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ._columns import (
    Column,
    default_names,
    distinct_names,
    match_names,
    reasons_to_leave_out,
)
from ._delimited import DelimitedText, decode, open_delimited
from ._numbers import parse_numbers


@dataclass(frozen=True, eq=False)
class Table:
    """A table as it was read.

    Attributes:
        names: Every column's name, distinct; x0, x1, ... if the file has no header.
        numbers: The feature columns, as finite float64.
        left_out: Why each other column is no feature: "text", "constant", "row number",
            "empty" or "asked".
        source: Where the cells come from, with its `separator` and `decimal` mark.
    """

    names: list[str]
    numbers: pd.DataFrame
    left_out: dict[str, str]
    source: DelimitedText

    @property
    def has_header(self) -> bool:
        return self.source.header is not None

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Every data row and column as written. Built on first use, since strings are large."""
        return pd.concat(self.source.chunks(), ignore_index=True).set_axis(self.names, axis=1)


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    ignore: Sequence[str] = (),
    columns: Sequence[str] | None = None,
) -> Table:
    """Read delimited text, working out from the file whatever is left as None.

    Args:
        path: The file.
        encoding: Any codec that Python knows.
        separator: One character, "tab" or "whitespace".
        decimal: "." or ",".
        header: Whether the first row below any title holds the column names.
        ignore: Columns to leave out.
        columns: Take exactly these features, in this order and under these names.

    Raises:
        ValueError: If the file is ambiguous or malformed, or a feature is not a finite number.
    """
    try:
        source = open_delimited(
            decode(Path(path).read_bytes(), encoding), separator, decimal, header
        )
        return _take_features(source, ignore, columns)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _take_features(
    source: DelimitedText, ignore: Sequence[str], wanted: Sequence[str] | None
) -> Table:
    names = distinct_names(source.header or default_names(source.width))
    asked = match_names(ignore, names)
    features = match_names(wanted or (), names)
    columns = dict(zip(names, _parse_columns(source), strict=True))
    left_out = reasons_to_leave_out(columns, asked, source.header is not None)
    if wanted is None:
        features = [name for name in names if name not in left_out]
    else:
        left_out = {name: left_out.get(name, "asked") for name in names if name not in features}
    if not features:
        reasons = ", ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:20])
        raise ValueError(
            f"found no numeric column that varies ({reasons}). "
            "If the file was misread, use --separator or --decimal."
        )

    numbers = np.empty((len(features), len(columns[features[0]].values)))
    for values, name in zip(numbers, features, strict=True):
        _check_finite(columns[name], name, names.index(name), source, can_ignore=wanted is None)
        values[:] = columns[name].values
    frame = pd.DataFrame(numbers.T, columns=pd.Index(wanted or features), copy=False)
    return Table(names, frame, left_out, source)


def _parse_columns(source: DelimitedText) -> list[Column]:
    chunks = [
        [parse_numbers(cells, source.decimal) for _, cells in chunk.items()]
        for chunk in source.chunks()
    ]
    columns = []
    for pieces in zip(*chunks, strict=True):
        values, missing, n_words = zip(*pieces, strict=True)
        columns.append(Column(np.concatenate(values), np.concatenate(missing), sum(n_words)))
    return columns


def _check_finite(
    column: Column, name: str, position: int, source: DelimitedText, can_ignore: bool
) -> None:
    bad_rows = np.flatnonzero(~np.isfinite(column.values))
    if len(bad_rows) == 0:
        return
    row = int(bad_rows[0])
    place, cells = source.place(row)
    if position >= len(cells):
        raise ValueError(
            f"{place} has {len(cells)} of the table's {source.width} cells, so column {name!r} is "
            "missing. Complete or remove the line, or name the right separator with --separator."
        )
    cell = cells[position]
    if column.missing[row]:
        problem = f"the value is missing ({cell!r}). Fill it in or remove the row"
    elif np.isinf(column.values[row]):
        problem = f"{cell!r} is infinite. Correct it or remove the row"
    elif ("," if source.decimal == "." else ".") in cell:
        problem = f"{cell!r} is not a number. Correct it or set the decimal mark with --decimal"
    else:
        problem = f"{cell!r} is not a number. Correct it or remove the row"
    flag = f"--ignore {name}" if name.isidentifier() else f'--ignore "{name}"'
    other_cure = f", or leave the column out with {flag}" if can_ignore else ""
    count = f" The column has {len(bad_rows)} unusable cells." if len(bad_rows) > 1 else ""
    raise ValueError(f"{place}, column {name!r}: {problem}{other_cure}.{count}")
