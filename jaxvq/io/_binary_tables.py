"""Excel and Parquet as sources of cells. Their libraries come with the `formats` extra."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Iterator

import pandas as pd

from ._delimited import DelimitedText, open_delimited
from ._numbers import is_number

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")


def open_excel(
    path: str | os.PathLike[str], sheet: str | None, decimal: str | None, header: bool | None
) -> DelimitedText:
    """The named sheet, or the only one that holds numbers."""
    with _formats_extra():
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
    text = cells.to_csv(index=False, header=False, lineterminator="\n").encode()
    return dataclasses.replace(open_delimited(text, ",", decimal, header), sheet=name)


def open_parquet(path: str | os.PathLike[str]) -> DelimitedText:
    """Every record is a row, even one whose values are all null."""
    with _formats_extra():
        import pyarrow as pa
        from pyarrow import csv, parquet

    text, options = io.BytesIO(), csv.WriteOptions(include_header=False)

    def printable(column: pa.Array) -> pa.Array:
        if pa.types.is_nested(column.type) or "binary" in str(column.type):
            return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()])
        return column

    try:
        with open(path, "rb") as file:
            reader = parquet.ParquetFile(file)
            names = reader.schema_arrow.names
            for batch in reader.iter_batches():
                csv.write_csv(pa.table(list(map(printable, batch.columns)), names), text, options)
    except pa.ArrowException as error:
        raise ValueError(f"damaged, or not a Parquet file ({error}). Write it again.") from error
    if not text.tell():
        raise ValueError("the file has no rows. Give a table with one row per vector.")
    width = len(names)
    return DelimitedText(text.getvalue(), None, names, width, width, ",", ".", True)


def _holds_numbers(cells: pd.DataFrame) -> bool:
    """More than the one date or version that a sheet of notes may have."""
    return sum(is_number(str(cell)) for cell in cells.head(200).to_numpy().flat) > 2


@contextlib.contextmanager
def _formats_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(
            f"reading this format needs {error.name}. Run: pip install 'jaxvq[formats]'"
        ) from error
