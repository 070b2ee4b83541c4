"""Reading a table into its features."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ._column_roles import earlier_results, reasons_to_leave_out
from ._delimited import DelimitedText, open_delimited
from ._esom import ESOM_SUFFIXES, open_esom
from ._learning_formats import is_arff, is_svmlight, open_arff, open_svmlight
from ._names import default_names, distinct_names, match_names
from ._numbers import UNITS, Column, Kind, parse_numbers
from ._optional_formats import EXCEL_SUFFIXES, is_parquet, open_excel, open_parquet
from ._row_roles import rows_to_leave_out
from ._som_pak import find_header, open_som_pak
from ._table import Table
from ._text import read_text

_LARGEST = 1e150  # Squares must fit in float64.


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
    skip_rows: Sequence[int] = (),
    keep_rows: Sequence[int] = (),
) -> Table:
    """Read delimited text, Excel, Parquet, ARFF, svmlight, SOM_PAK or ESOM data.

    Whatever is left as None is worked out from the file.

    Args:
        path: The file, or a folder of Parquet files.
        encoding: Any codec that Python knows.
        separator: One character, "tab" or "whitespace".
        decimal: "." or ",".
        header: Whether the first row below any title holds the column names.
        sheet: Which sheet of a workbook to read.
        label: A column to keep as `labels` instead of as a feature.
        ignore: Columns to leave out.
        columns: Take exactly these features, in this order and under these names.
        skip_rows: Rows to leave out, counted from 1 below the header.
        keep_rows: Rows to use even if they look like totals or averages, counted alike.

    Raises:
        ValueError: If the file is ambiguous or malformed, or a feature holds something that is
            neither a finite number nor a gap.
    """
    with errors_about(path):
        source = _open(Path(path), encoding, separator, decimal, header, sheet)
        return take_features(source, label, ignore, columns, skip_rows, keep_rows)


@contextlib.contextmanager
def errors_about(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name in front of the message of any ValueError."""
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
    if is_parquet(path):
        return open_parquet(path)
    text = read_text(path, encoding)
    if suffix in ESOM_SUFFIXES:
        return open_esom(text, suffix)
    if is_arff(text, suffix):
        return open_arff(text)
    if separator is None and is_svmlight(text, suffix):
        return open_svmlight(text)
    if separator is None and (som_pak := find_header(text, suffix)):
        return open_som_pak(text, som_pak)
    return open_delimited(text, separator, decimal, header)


def take_features(
    source: DelimitedText,
    label: str | None = None,
    ignore: Sequence[str] = (),
    wanted: Sequence[str] | None = None,
    skip_rows: Sequence[int] = (),
    keep_rows: Sequence[int] = (),
    judge_rows: bool = True,
) -> Table:
    names = distinct_names(source.header or default_names(source.width))
    # A wrong name is refused before the slow parsing.
    match_names([*filter(None, [label]), *ignore, *(wanted or ())], names)
    columns = _parse_columns(source, names)
    n_rows, results = len(columns[names[0]].values), earlier_results(columns)

    def find(asked: Sequence[str]) -> list[str]:
        """In our own output, the user's `distance` has become `distance_input`."""
        moved = {name: f"{name}_input" for name in results if f"{name}_input" in names}
        return [moved.get(name, name) for name in match_names(asked, names)]

    chosen = None if wanted is None else find(wanted)
    labelled = find([] if label is None else [label])
    settled = _settle(labelled, find(ignore), chosen or [])
    for position, reason in source.declared.items():
        settled.setdefault(names[position], reason)

    features, left_out = _choose(columns, settled, chosen, source)
    skip, keep = _positions(skip_rows, n_rows), _positions(keep_rows, n_rows)
    skipped = rows_to_leave_out(columns, features, skip, keep, source) if judge_rows else {}
    if skipped:
        for column in columns.values():
            rows = list(skipped)
            column.values[rows], column.kinds[rows], column.units[rows] = np.nan, Kind.GAP, 0
        features, left_out = _choose(columns, settled, chosen, source)

    last = max(features, key=names.index)
    if columns[last].missing.sum() > len(skipped):
        _check_no_short_rows(last, names.index(last), source, skipped)
    numbers = np.empty((n_rows, len(features)))
    for values, name in zip(numbers.T, features, strict=True):
        _check_numbers(columns[name], name, names.index(name), source, can_ignore=wanted is None)
        values[:] = columns[name].values
    frame = pd.DataFrame(numbers, columns=pd.Index(wanted or features), copy=False)

    label = next((name for name, reason in settled.items() if reason == "label"), None)
    has_na_gaps = any((columns[name].kinds == Kind.NA).any() for name in features)
    labels = None if label is None else _labels(columns[label], label, names, source, has_na_gaps)
    if labels is not None:
        labels.iloc[list(skipped)] = np.nan
    units = (UNITS[columns[name].units.max(initial=0)] for name in features)
    written = {name: unit for name, unit in zip(wanted or features, units, strict=True) if unit}
    return Table(names, frame, left_out, labels, source, skipped, written)


def _settle(label: list[str], ignored: list[str], used: list[str]) -> dict[str, str]:
    """The columns that the user rules out, the label first."""
    if both := set(label) & set(ignored):
        raise ValueError(
            f"{min(both)!r} is both the label, which is shown, and ignored. Choose one."
        )
    if both := set(used) & {*label, *ignored}:
        raise ValueError(f"column {min(both)!r} is both used and left out. Name it only once.")
    return dict.fromkeys(label, "label") | dict.fromkeys(ignored, "asked")


def _choose(
    columns: dict[str, Column],
    settled: dict[str, str],
    chosen: list[str] | None,
    source: DelimitedText,
) -> tuple[list[str], dict[str, str]]:
    """The features, and the reason why each other column is left out."""
    left_out = reasons_to_leave_out(columns, settled, source)
    features = [name for name in columns if name not in left_out] if chosen is None else chosen
    if not features:
        reasons = ", ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:20])
        raise ValueError(
            f"found no numeric column that varies ({reasons}). "
            "If the file was misread, use --separator or --decimal."
        )
    used = set(features)
    return features, {name: left_out.get(name, "asked") for name in columns if name not in used}


def _positions(rows: Sequence[int], n_rows: int) -> set[int]:
    if absent := [row for row in rows if not 1 <= row <= n_rows]:
        raise ValueError(f"there is no row {absent[0]}. Rows count from 1 to {n_rows}.")
    return {row - 1 for row in rows}


def _parse_columns(source: DelimitedText, names: list[str]) -> dict[str, Column]:
    pieces: dict[str, list[Column]] = {name: [] for name in names}
    for chunk in source.chunks(as_written=[]):
        for name, (_, cells) in zip(names, chunk.items(), strict=True):
            pieces[name].append(parse_numbers(cells, source.decimal, source.gap_marks))
    return {
        name: Column(*map(np.concatenate, zip(*pieces.pop(name), strict=True))) for name in names
    }


def _labels(
    column: Column, name: str, names: list[str], source: DelimitedText, has_na_gaps: bool
) -> pd.Series:
    """Numbers if every label is one, so that they sort as numbers."""
    is_number = (column.kinds == Kind.NUMBER) & np.isfinite(column.values)
    if (is_number | column.missing).all() and len(np.unique(column.units[is_number])) <= 1:
        return pd.Series(column.values, name=name)
    cells = source.take(np.arange(len(column.values)), [names.index(name)]).iloc[:, 0]
    cells = pd.Series(list(map(str.strip, cells.tolist())), name=name, dtype=object)
    # Among words, "None" and "-" may well be classes, and "NA" may be North America.
    gaps = cells.str.upper().isin(["", "N/A", "#N/A", "NAN", "NULL"])
    are_initials = all(c.isupper() and 2 <= len(c) <= 5 for c in set(cells[~gaps]))
    return cells.mask(gaps | ((cells == "NA") & has_na_gaps & (not are_initials)))


def _check_no_short_rows(
    name: str, position: int, source: DelimitedText, skipped: dict[int, str]
) -> None:
    if (row := next((r for r in source.short_rows(position + 1) if r not in skipped), -1)) >= 0:
        place, cells = source.place(row)
        raise ValueError(
            f"{place} has {len(cells)} of the table's {source.width} cells, so it is unclear "
            f"whether column {name!r} or another is missing. Complete the line, leave it out with "
            f"--skip-row {row + 1}, or name the right separator with --separator."
        )


def _check_numbers(
    column: Column, name: str, position: int, source: DelimitedText, can_ignore: bool
) -> None:
    is_bad = ~(abs(column.values) <= _LARGEST) & ~column.missing
    is_answer = column.kinds == Kind.ANSWER
    if is_answer.any() and not np.isin(column.values[column.kinds == Kind.NUMBER], [0, 1]).all():
        is_bad |= is_answer
    has_unit = (column.kinds == Kind.NUMBER) & ((column.values != 0) | (column.units > 0))
    unit = np.bincount(column.units[has_unit], minlength=1).argmax()
    bad_rows = np.flatnonzero(is_bad | (has_unit & (column.units != unit)))
    if len(bad_rows) == 0:
        return
    row = int(bad_rows[0])
    place, cells = source.place(row)
    cell = cells[position]
    if not is_bad[row]:
        usual = f"are in {UNITS[unit]}" if unit else "have no unit"
        problem = f"{cell!r} is unlike the other cells, which {usual}. Give all the same unit"
    elif abs(column.values[row]) > _LARGEST:
        problem = f"{cell!r} is infinite, or too large to use. Correct it or empty the cell"
    elif column.kinds[row] == Kind.MISSPELT:
        problem = f"{cell!r} is not a number. Correct it or set the decimal mark with --decimal"
    else:
        problem = f"{cell!r} is not a number. Correct it or empty the cell"
    other_cure = f", or leave the column out with --ignore {shlex.quote(name)}" * can_ignore
    count = f" The column has {len(bad_rows)} unusable cells." if len(bad_rows) > 1 else ""
    raise ValueError(f"{place}, column {name!r}: {problem}{other_cure}.{count}")
