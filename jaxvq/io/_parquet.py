"""A Parquet file or folder as a source of cells. Its own types say what is an amount."""

import io
from pathlib import Path

import pandas as pd
from pandas.api import types

from ._delimited import DelimitedText, open_records
from ._extra import formats_extra

_SUFFIXES = (".parquet", ".pq")


def is_parquet(path: Path) -> bool:
    if path.is_dir():
        if not any(file.suffix.lower() in _SUFFIXES for file in path.rglob("*")):
            raise ValueError("this is a folder without Parquet files. Name a table in it.")
        return True
    return path.suffix.lower() in _SUFFIXES


def open_parquet(path: Path) -> DelimitedText:
    with formats_extra():
        import pyarrow as pa
        from pyarrow import csv, parquet

    path.stat()  # Arrow's word for a missing file does not say that it is missing.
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
