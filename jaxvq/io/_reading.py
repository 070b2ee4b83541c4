"""Reading a table into its features."""

import contextlib
import os
import shlex
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ._column_roles import earlier_results, reasons_to_leave_out
from ._delimited import DelimitedText, open_delimited
from ._esom import ESOM_SUFFIXES, open_esom
from ._learning_formats import is_arff, is_svmlight, open_arff, open_svmlight
from ._names import default_names, distinct_names, match_names
from ._numbers import UNITS, Column, Kind
from ._optional_formats import EXCEL_SUFFIXES, is_parquet, open_excel, open_parquet
from ._row_roles import rows_to_leave_out
from ._som_pak import find_header, open_som_pak
from ._table import Table
from ._text import read_text
from ._typed import TypedFrame

_LARGEST = 1e150  # Squares must fit in float64.

Source = DelimitedText | TypedFrame
Option = str | None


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
    keep_columns: Sequence[str] = (),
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
        ignore: Columns to leave out, even as the label.
        columns: Take exactly these features, in this order and under these names.
        skip_rows: Rows to leave out, counted from 1 below the header.
        keep_rows: Rows to use even if they look like totals or averages, counted alike.
        keep_columns: Columns to use as well, even if they look like codes or dates.

    Raises:
        ValueError: If the file is ambiguous or malformed, or a feature holds something that is
            neither a finite number nor a gap.
    """
    with errors_about(path):
        source = _open(Path(path), sheet, encoding, separator, decimal, header)
        names = distinct_names(source.header or default_names(source.width))
        asked = [label] if label else [], ignore, [*(columns or ()), *keep_columns]
        labelled, ignored, used = (_find(some, names, source) for some in asked)
        if label and label not in labelled:
            raise ValueError(f"{label!r} holds lists, but a label is one value. Name another.")
        cells = dict(zip(names, source.parse(set(map(names.index, used.values()))), strict=True))
        settled = _settle(cells, source, labelled.values(), ignored.values(), used.values())
        chosen = [name for name in settled if not settled[name]][: len(used)] if columns else []

        features, left_out = _choose(cells, settled, chosen, source)
        n_rows = len(cells[names[0]].values)
        skip, keep = _positions(skip_rows, n_rows), _positions(keep_rows, n_rows)
        skipped = rows_to_leave_out(cells, features, skip, keep, source)
        is_in = ~np.isin(np.arange(n_rows), list(skipped))
        if skipped:
            for name, (values, kinds, units) in cells.items():
                cells[name] = Column(np.where(is_in, values, np.nan), kinds * is_in, units * is_in)
            features, left_out = _choose(cells, settled, chosen, source)

        last = max(features, key=names.index)
        if isinstance(source, DelimitedText) and cells[last].missing.sum() > len(skipped):
            _check_short_rows(last, names.index(last), source, skipped)
        for name in features:
            _check_numbers(cells[name], name, names.index(name), source, can_ignore=not columns)
        numbers = np.array([cells[name].values for name in features]).T
        frame = pd.DataFrame(numbers, columns=pd.Index(used if columns else features), copy=False)

        label = next((name for name, reason in settled.items() if reason == "label"), None)
        labels = None if label is None else _labels(cells, label, features, source).where(is_in)
        units = (UNITS[cells[name].units.max(initial=0)] for name in features)
        written = {name: unit for name, unit in zip(frame, units, strict=True) if unit}
        return Table(names, frame, left_out, labels, source, skipped, written, source.blocks)


@contextlib.contextmanager
def errors_about(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name in front of the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    except ModuleNotFoundError as error:
        if error.name not in ("pyarrow", "python_calamine"):  # those of the `formats` extra
            raise
        raise ValueError(f"{path}: this needs a library. Run: pip install {error.name}") from error


def _open(
    path: Path, sheet: Option, encoding: Option, separator: Option, decimal: Option, header: Any
) -> Source:
    if (suffix := path.suffix.lower()) in EXCEL_SUFFIXES:
        _refuse("a workbook", encoding=encoding, separator=separator)
        return open_excel(path, sheet, decimal, header)
    _refuse("a file that is no workbook", sheet=sheet)
    layout = {"separator": separator, "decimal": decimal, "header": header}
    if is_parquet(path):
        _refuse("Parquet", encoding=encoding, **layout)
        return open_parquet(path)
    text = read_text(path, encoding)
    if is_arff(text, suffix):
        _refuse("ARFF", **layout)
        return open_arff(text)
    if suffix in ESOM_SUFFIXES:
        return open_esom(text, suffix)
    if separator is None and is_svmlight(text, suffix):
        return open_svmlight(text)
    if separator is None and (som_pak := find_header(text, suffix)):
        return open_som_pak(text, som_pak)
    return open_delimited(text, separator, decimal, header)


def _refuse(what: str, **options: Any) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"--{given[0]} does not apply to {what}. Leave it out.")


def _find(wanted: Sequence[str], names: list[str], source: Source) -> dict[str, str]:
    """The columns meant, by the names that they were asked for by. A list's name means them all."""
    found, known = {}, [*source.blocks, *names]
    for title, name in zip(wanted, match_names(wanted, known, source.layout_cure), strict=True):
        found |= {n: n for n in source.blocks[name]} if name in source.blocks else {title: name}
    return found


def _settle(columns: dict[str, Column], source: Source, *asked: Iterable[str]) -> dict[str, str]:
    """Why the user, or failing that the file, rules a column out, and with "" those to use."""
    # In our own output, the user's `distance` has become `distance_input`.
    moved = {n: f"{n}_input" for n in earlier_results(columns) if f"{n}_input" in columns}
    label, ignored, used = ([moved.get(name, name) for name in some] for some in asked)
    if both := set(used) & {*label, *ignored}:
        raise ValueError(f"column {min(both)!r} is both used and left out. Name it only once.")
    settled = dict.fromkeys(label, "label") | dict.fromkeys(ignored, "asked")
    settled |= dict.fromkeys(used, "")
    stated = {name: source.declared[j] for j, name in enumerate(columns) if j in source.declared}
    return settled | {name: why for name, why in stated.items() if name not in settled}


def _choose(
    columns: dict[str, Column], settled: dict[str, str], chosen: list[str], source: Source
) -> tuple[list[str], dict[str, str]]:
    """The features, and the reason why each other column is left out."""
    left_out = reasons_to_leave_out(columns, settled, source)
    features = chosen or [name for name in columns if name not in left_out]
    if not features:
        reasons = ", ".join(f"{name!r}: {why}" for name, why in list(left_out.items())[:20])
        raise ValueError(
            f"found no numeric column that varies ({reasons}). "
            f"Use one with --keep-column.{source.layout_cure}"
        )
    used = set(features)
    return features, {name: left_out.get(name, "asked") for name in columns if name not in used}


def _positions(rows: Sequence[int], n_rows: int) -> set[int]:
    if absent := [row for row in rows if not 1 <= row <= n_rows]:
        raise ValueError(f"there is no row {absent[0]}. Rows count from 1 to {n_rows}.")
    return {row - 1 for row in rows}


def _labels(columns: dict[str, Column], name: str, used: list[str], source: Source) -> pd.Series:
    """Numbers if every label is one, so that they sort as numbers."""
    column = columns[name]
    is_number = (column.kinds == Kind.NUMBER) & np.isfinite(column.values)
    if (is_number | column.missing).all() and len(np.unique(column.units[is_number])) <= 1:
        return pd.Series(column.values, name=name, copy=True)
    cells = source.take(np.arange(len(column.values)), [list(columns).index(name)]).iloc[:, 0]
    cells = pd.Series(list(map(str.strip, cells.tolist())), name=name, dtype=object)
    if isinstance(source, TypedFrame):
        return cells.mask(cells == "")
    # Among words, "None" and "-" may well be classes, and "NA" may be North America.
    gaps = cells.str.upper().isin(["", "N/A", "#N/A", "NAN", "NULL"])
    has_na_gaps = any(Kind.NA in columns[feature].kinds for feature in used)
    are_initials = all(c.isupper() and 2 <= len(c) <= 5 for c in set(cells[~gaps]))
    return cells.mask(gaps | ((cells == "NA") & has_na_gaps & (not are_initials)))


def _check_short_rows(name: str, j: int, source: DelimitedText, skipped: Container[int]) -> None:
    if (row := next((r for r in source.short_rows(j + 1) if r not in skipped), -1)) >= 0:
        place, cells = source.place(row)
        raise ValueError(
            f"{place} has {len(cells)} of the table's {source.width} cells, so it is unclear "
            f"whether column {name!r} or another is missing. Complete the line, leave it out with "
            f"--skip-row {row + 1}, or name the right separator with --separator."
        )


def _check_numbers(column: Column, name: str, index: int, source: Source, can_ignore: bool) -> None:
    other_cure = f", or leave the column out with --ignore {shlex.quote(name)}" * can_ignore
    if name in source.uneven:
        raise ValueError(f"column {name!r}: {source.uneven[name]}. Correct it{other_cure}.")
    is_bad = ~(abs(column.values) <= _LARGEST) & ~column.missing
    is_answer = column.kinds == Kind.ANSWER.value
    if not (is_bad.any() or is_answer.any() or column.units.any()):
        return
    if not np.isin(column.values[column.kinds == Kind.NUMBER], [0, 1]).all():
        is_bad |= is_answer
    has_unit = (column.kinds == Kind.NUMBER) & ((column.values != 0) | (column.units > 0))
    unit = np.bincount(column.units[has_unit], minlength=1).argmax()
    bad_rows = np.flatnonzero(is_bad | (has_unit & (column.units != unit)))
    if len(bad_rows) == 0:
        return
    row = int(bad_rows[0])
    place, cells = source.place(row)
    cell = cells[index]
    if not is_bad[row]:
        usual = f"are in {UNITS[unit]}" if unit else "have no unit"
        problem = f"{cell!r} is unlike the other cells, which {usual}. Give all the same unit"
    elif abs(column.values[row]) > _LARGEST:
        problem = f"{cell!r} is infinite, or too large to use. Correct it or empty the cell"
    elif column.kinds[row] == Kind.MISSPELT:
        problem = f"{cell!r} is not a number. Correct it or set the decimal mark with --decimal"
    else:
        problem = f"{cell!r} is not a number. Correct it or empty the cell"
    count = f" The column has {len(bad_rows)} unusable cells." if len(bad_rows) > 1 else ""
    raise ValueError(f"{place}, column {name!r}: {problem}{other_cure}.{count}")
