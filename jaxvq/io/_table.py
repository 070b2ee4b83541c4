"""Reading a table into its features."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from ._binary_tables import EXCEL_SUFFIXES, PARQUET_SUFFIXES, open_excel, open_parquet
from ._columns import Column, default_names, distinct_names, match_names, reasons_to_leave_out
from ._delimited import DelimitedText, open_delimited
from ._esom import ESOM_SUFFIXES, open_esom
from ._numbers import parse_numbers
from ._som_pak import find_header, open_som_pak
from ._text import read_text

_SUMMARY_ROWS = 3  # totals may have a mean or a count below them
_LARGEST = 1e150  # Squares must fit in float64.


@dataclass(frozen=True, eq=False)
class Table:
    """A table as it was read.

    Attributes:
        names: Every column's name, distinct; x0, x1, ... if the file has no header.
        numbers: The feature columns, as float64, with NaN for each gap.
        left_out: Why each other column is no feature: "text", "constant", "row number",
            "empty", "label" or "asked".
        labels: The label column's cells, with NaN for each gap, if there is such a column.
        source: Where the cells come from, with its `separator` and `decimal` mark.
    """

    names: list[str]
    numbers: pd.DataFrame
    left_out: dict[str, str]
    labels: pd.Series | None
    source: DelimitedText

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Every data row and column as written. Built on first use, since strings are large."""
        return pd.concat(self.source.chunks(), ignore_index=True).set_axis(self.names, axis=1)

    @cached_property
    def gaps(self) -> dict[str, int]:
        """The number of missing values in each feature that has any."""
        return {str(name): int(n) for name, n in self.numbers.isna().sum().items() if n}

    def take(self, rows: np.ndarray) -> pd.DataFrame:
        """The cells of the given rows (from 0), in the file's order, without holding the rest."""
        wanted = np.zeros(len(self.numbers), dtype=bool)
        wanted[rows] = True
        pieces, start = [], 0
        for chunk in self.source.chunks():
            pieces.append(chunk.loc[wanted[start : start + len(chunk)]])
            start += len(chunk)
        return pd.concat(pieces).set_axis(np.flatnonzero(wanted)).set_axis(self.names, axis=1)

    def first_gap(self, names: Sequence[str]) -> str | None:
        """Where the first missing value of these features stands, in words."""
        gappy = [name for name in names if name in self.gaps]
        if not gappy:
            return None
        row, column = np.argwhere(self.numbers[gappy].isna().to_numpy())[0]
        return f"{self.source.place(int(row))[0]}, column {gappy[column]!r}"

    def numeric_labels(self) -> np.ndarray:
        """The labels as a target to predict, which needs a number in every row."""
        if self.labels is None:
            raise ValueError("there is no label column. Name one.")
        values = self.labels.to_numpy()
        if values.dtype == object:
            values, _, _ = parse_numbers(self.labels.fillna(""), self.source.decimal)
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            place, cells = self.source.place(int(bad[0]))
            cell = dict(zip(self.names, cells, strict=False)).get(str(self.labels.name), "")
            raise ValueError(
                f"{place}, column {self.labels.name!r}: {cell!r} is not a number to predict. "
                "Correct it or remove the row."
            )
        return values


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    label: str | None = None,
    ignore: Sequence[str] = (),
    columns: Sequence[str] | None = None,
) -> Table:
    """Read delimited text, Excel, Parquet, SOM_PAK or ESOM data.

    Whatever is left as None is worked out from the file.

    Args:
        path: The file.
        encoding: Any codec that Python knows.
        separator: One character, "tab" or "whitespace".
        decimal: "." or ",".
        header: Whether the first row below any title holds the column names.
        sheet: Which sheet of a workbook to read.
        label: A column to keep as `labels` instead of as a feature.
        ignore: Columns to leave out.
        columns: Take exactly these features, in this order and under these names.

    Raises:
        ValueError: If the file is ambiguous or malformed, or a feature holds something that is
            neither a finite number nor a gap.
    """
    with naming(path):
        source = _open(Path(path), encoding, separator, decimal, header, sheet)
        return take_features(source, label, ignore, columns)


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name in front of any complaint."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _open(
    path: Path,
    encoding: str | None,
    separator: str | None,
    decimal: str | None,
    header: bool | None,
    sheet: str | None,
) -> DelimitedText:
    suffix = path.suffix.lower()
    if suffix in EXCEL_SUFFIXES:
        return open_excel(path, sheet, decimal, header)
    if sheet is not None:
        raise ValueError("this is no workbook, so it has no sheets. Leave --sheet out.")
    if suffix in PARQUET_SUFFIXES:
        return open_parquet(path)
    text = read_text(path, encoding)
    if suffix in ESOM_SUFFIXES:
        return open_esom(text, suffix)
    if separator is None and (som_pak := find_header(text, suffix)):
        return open_som_pak(text, som_pak)
    return open_delimited(text, separator, decimal, header)


def take_features(
    source: DelimitedText,
    label: str | None = None,
    ignore: Sequence[str] = (),
    wanted: Sequence[str] | None = None,
) -> Table:
    names = distinct_names(source.header or default_names(source.width))
    settled = _settle(names, source.declared, label, ignore)
    features = match_names(wanted or (), names)
    if both := set(features) & set(match_names([*ignore, *filter(None, [label])], names)):
        raise ValueError(f"column {min(both)!r} is both used and left out. Name it only once.")
    label = next((name for name, reason in settled.items() if reason == "label"), None)
    columns, labels = _parse_columns(source, names, label)

    left_out = reasons_to_leave_out(columns, settled, source.header is not None)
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

    last = max(features, key=names.index)
    if columns[last].missing.any():
        _check_rows_reach(last, names.index(last), source)
    numbers = np.empty((len(columns[last].values), len(features)))
    for values, name in zip(numbers.T, features, strict=True):
        _check_numbers(columns[name], name, names.index(name), source, can_ignore=wanted is None)
        values[:] = columns[name].values
    for end in range(max(len(numbers) - _SUMMARY_ROWS, 0), len(numbers)):
        _check_no_totals(numbers[: end + 1], source)
    frame = pd.DataFrame(numbers, columns=pd.Index(wanted or features), copy=False)
    return Table(names, frame, left_out, labels, source)


def _settle(
    names: list[str], declared: dict[int, str], label: str | None, ignore: Sequence[str]
) -> dict[str, str]:
    """The columns that the user or the file rules out. The user's label comes first."""
    settled = dict.fromkeys(match_names([] if label is None else [label], names), "label")
    for name in match_names(ignore, names):
        if settled.setdefault(name, "asked") == "label":
            raise ValueError(
                f"{name!r} is both the label, which is shown, and ignored. Choose one."
            )
    for position, reason in declared.items():
        settled.setdefault(names[position], reason)
    return settled


def _parse_columns(
    source: DelimitedText, names: list[str], label: str | None
) -> tuple[dict[str, Column], pd.Series | None]:
    pieces: dict[str, list] = {name: [] for name in names}
    label_cells: list[str] = []
    for chunk in source.chunks(as_written=[] if label is None else [names.index(label)]):
        for name, (_, cells) in zip(names, chunk.items(), strict=True):
            pieces[name].append(parse_numbers(cells, source.decimal, source.gap_marks))
            if name == label:
                label_cells += map(str.strip, cells.tolist())
    columns = {}
    for name in names:
        values, missing, n_words = zip(*pieces.pop(name), strict=True)
        columns[name] = Column(np.concatenate(values), np.concatenate(missing), sum(n_words))
    if label is None:
        return columns, None
    return columns, _as_labels(pd.Series(label_cells, name=label, dtype=object), columns[label])


def _as_labels(cells: pd.Series, column: Column) -> pd.Series:
    """Numbers if every label is one, so that they sort as numbers."""
    if np.isfinite(column.values[~column.missing]).all():
        return pd.Series(column.values, name=cells.name)
    # Among words, "None" and "-" may well be classes.
    return cells.mask(cells.str.upper().isin(["", "NA", "N/A", "#N/A", "NAN", "NULL"]))


def _check_rows_reach(name: str, position: int, source: DelimitedText) -> None:
    if (row := source.first_short_row(position + 1)) is not None:
        place, cells = source.place(row)
        raise ValueError(
            f"{place} has {len(cells)} of the table's {source.width} cells, so it is unclear "
            f"whether column {name!r} or another is missing. Complete or remove the line, or name "
            "the right separator with --separator."
        )


def _check_no_totals(numbers: np.ndarray, source: DelimitedText) -> None:
    """Refuse a last row that holds the columns' sums, and would pass for one huge outlier."""
    above, last = numbers[:-1], numbers[-1]
    sums = np.array([np.nansum(column) for column in above.T])
    # In sparse or signed data a value can equal the sum by chance, but is then no outlier.
    is_total = np.isclose(last, sums, rtol=1e-4, atol=0)
    is_total[is_total] = abs(last[is_total]) > 2 * np.fmax.reduce(
        abs(above[:, is_total]), initial=0
    )
    if len(above) > 2 and 2 * is_total.sum() >= max(np.isfinite(last).sum(), 1):
        place, _ = source.place(len(above))
        raise ValueError(f"{place} holds the totals of the rows above it. Remove that row.")


def _check_numbers(
    column: Column, name: str, position: int, source: DelimitedText, can_ignore: bool
) -> None:
    bad_rows = np.flatnonzero(~(abs(column.values) <= _LARGEST) & ~column.missing)
    if len(bad_rows) == 0:
        return
    row = int(bad_rows[0])
    place, cells = source.place(row)
    cell = cells[position]
    if abs(column.values[row]) > _LARGEST:
        problem = f"{cell!r} is infinite, or too large to use. Correct it or empty the cell"
    elif ("," if source.decimal == "." else ".") in cell:
        problem = f"{cell!r} is not a number. Correct it or set the decimal mark with --decimal"
    else:
        problem = f"{cell!r} is not a number. Correct it or empty the cell"
    other_cure = f", or leave the column out with --ignore {shlex.quote(name)}" * can_ignore
    count = f" The column has {len(bad_rows)} unusable cells." if len(bad_rows) > 1 else ""
    raise ValueError(f"{place}, column {name!r}: {problem}{other_cure}.{count}")
