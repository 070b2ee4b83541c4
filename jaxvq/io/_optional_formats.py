"""Excel and Parquet as sources of cells. Their libraries come with the `formats` extra."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd

from ._delimited import DelimitedText, open_delimited
from ._dialect import find_decimal
from ._numbers import is_number
from ._records import Record
from ._typed import TypedFrame

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def open_excel(
    path: Path, sheet: str | None, decimal: str | None, header: bool | None
) -> DelimitedText:
    """The named sheet, or the only one that holds numbers."""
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


def is_parquet(path: Path, whole: bool = True) -> bool:
    """Whether it is a folder, or has Parquet's suffix, or its mark: at both ends if `whole`."""
    content = np.memmap(path, mode="r") if path.is_file() and path.stat().st_size else b""
    has_marks = bytes(content[:4]) == b"PAR1" and (bytes(content[-4:]) == b"PAR1" or not whole)
    return has_marks or path.is_dir() or path.suffix.lower() in (".parquet", ".pq")


def open_parquet(path: Path) -> TypedFrame:
    """A file, or a folder's parts in the order of their numbers, with the columns of them all."""
    import pyarrow as pa
    from pyarrow import dataset

    path.stat()  # Arrow's own error for a missing file does not say what is wrong.
    parts, options = [str(folder := path.absolute())], {}
    if path.is_dir():  # Writers keep their own notes under names that start with . or _.
        files = {f"/{file.relative_to(folder).as_posix()}": file for file in folder.rglob("*")}
        shown = (file for name, file in files.items() if not re.search("/[._]", name))
        parts = [str(file) for file in shown if file.is_file() and is_parquet(file, whole=False)]
        parts.sort(key=lambda part: re.sub(r"\d+", lambda number: number[0].zfill(20), part))
        hive = dataset.HivePartitioning.discover(infer_dictionary=True)
        options = {"partitioning": hive, "partition_base_dir": str(folder)}
    if not parts:
        raise ValueError("this is a folder without Parquet files. Name a table in it.")
    try:
        found = dataset.dataset(parts, **options)
        schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        frame = found.replace_schema(schema).to_table().to_pandas(integer_object_nulls=True)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot be read as Parquet ({error}). Write it again.") from error
    # Categories that are numbers come back as plain numbers.
    stored = (schema.pandas_metadata or {}).get("columns", [])
    declared = {c["name"]: "text" for c in stored if c["pandas_type"] == "categorical"}
    if not isinstance(index := frame.index, pd.RangeIndex) or index.name is not None:
        frame = frame.reset_index(allow_duplicates=True)
        declared |= dict.fromkeys(map(str, frame.columns[: index.nlevels]), "index")
    for name in frame.select_dtypes("timedelta"):
        frame[name] = frame[name].dt.total_seconds()
    return TypedFrame(frame, declared)
