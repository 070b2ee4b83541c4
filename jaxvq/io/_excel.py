"""A workbook's sheet as a source of cells."""

import dataclasses
import os

import pandas as pd

from ._delimited import DelimitedText, open_delimited
from ._dialect import find_decimal
from ._extra import formats_extra
from ._numbers import is_number
from ._records import Record

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_excel(
    path: str | os.PathLike[str], sheet: str | None, decimal: str | None, header: bool | None
) -> DelimitedText:
    """The named sheet, or the only one that holds numbers."""
    with formats_extra():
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
