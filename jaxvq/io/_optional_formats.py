"""Excel and Parquet as sources of cells. Their libraries come with the `formats` extra."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from pandas.api import types

from ._delimited import DelimitedText, open_delimited, open_records
from ._dialect import find_decimal
from ._numbers import is_number
from ._records import Record

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET_SUFFIXES = (".parquet", ".pq")


def open_excel(
    path: str | os.PathLike[str], sheet: str | None, decimal: str | None, header: bool | None
) -> DelimitedText:
    """The named sheet, or the only one that holds numbers."""
    with _saying_how_to_install():
        from python_calamine import CalamineError

    try:
        with open(path, "rb") as file, pd.ExcelFile(file, engine="calamine") as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise ValueError(f"there is no sheet {sheet!r}. Choose from {book.sheet_names}.")
            sheets = {
                str(name): pd.read_excel(book, name, header=None, dtype=object, na_filter=False)
                for name in (book.sheet_names if sheet is None else [sheet])
            }
    except CalamineError as error:
        raise ValueError(f"damaged, or not a workbook ({error}). Save it again.") from error
    tables = [name for name, cells in sheets.items() if _holds_numbers(cells)]
    if len(tables) > 1:
        raise ValueError(f"the sheets {tables} all hold numbers. Choose one with --sheet.")
    cells = sheets[name := next(iter(tables or sheets))]

    # Only numbers typed as text have a decimal mark. The true ones are spelled to match.
    rows = enumerate(cells.to_numpy().tolist(), 1)
    typed = [Record(line, [c.strip() for c in row if isinstance(c, str)]) for line, row in rows]
    if (decimal := decimal or find_decimal(typed, ",")) == ",":
        cells = cells.map(lambda c: repr(c).replace(".", ",") if isinstance(c, float) else c)
    text = cells.to_csv(index=False, header=False, lineterminator="\n").encode()
    return dataclasses.replace(open_delimited(text, ",", decimal, header), sheet=name)


def _holds_numbers(cells: pd.DataFrame) -> bool:
    """More than the one date or version that a sheet of notes may have."""
    return sum(is_number(str(cell)) for cell in cells.head(200).to_numpy().flat) > 2


def is_parquet(path: Path) -> bool:
    if path.is_dir():
        if not any(file.suffix.lower() in _PARQUET_SUFFIXES for file in path.rglob("*")):
            raise ValueError("this is a folder without Parquet files. Name a table in it.")
        return True
    return path.suffix.lower() in _PARQUET_SUFFIXES


def open_parquet(path: Path) -> DelimitedText:
    """A file or a folder. Its own types say which columns are amounts."""
    with _saying_how_to_install():
        import pyarrow as pa
        from pyarrow import csv, parquet

    path.stat()  # Arrow's own error for a missing file does not say what is wrong.
    try:
        frame = pd.read_parquet(path.absolute(), engine="pyarrow", dtype_backend="numpy_nullable")
        stored = parquet.ParquetDataset(path.absolute()).schema.pandas_metadata or {"columns": []}
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot be read as Parquet ({error}). Write it again.") from error
    declared = {}
    if not isinstance(frame.index, pd.RangeIndex) or frame.index.name is not None:
        declared = dict.fromkeys(range(frame.index.nlevels), "row number")
        frame = frame.reset_index(allow_duplicates=True)

    # Categories that are numbers come back as plain numbers.
    categories = {c["name"] for c in stored["columns"] if c["pandas_type"] == "categorical"}
    arrays = []
    for position, (name, column) in enumerate(frame.items()):
        if name in categories or isinstance(column.dtype, pd.CategoricalDtype):
            declared.setdefault(position, "text")
        elif isinstance(column.dtype, pd.PeriodDtype) or column.dtype.kind == "M":
            declared.setdefault(position, "date")
        if types.is_timedelta64_dtype(column):
            column = column.dt.total_seconds()
        elif not types.is_numeric_dtype(column):
            column = column.astype(object).map(str, na_action="ignore").astype("string")
        arrays.append(pa.array(column))
    names, text = list(map(str, frame.columns)), io.BytesIO()
    csv.write_csv(pa.table(arrays, names), text, csv.WriteOptions(include_header=False))
    return open_records(text.getvalue(), names, declared)


@contextlib.contextmanager
def _saying_how_to_install() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(
            f"reading this format needs {error.name}. Run: pip install pyarrow python-calamine"
        ) from error
