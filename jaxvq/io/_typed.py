"""A frame whose file states its types, as a source of cells."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ._delimited import CELLS_PER_CHUNK
from ._numbers import Column, Kind, parse_numbers

_AMOUNTS = ("floating", "integer", "decimal", "boolean", "empty")
_REASONS = dict.fromkeys(["date", "datetime", "datetime64", "period"], "date")
_REASONS["list"] = "uneven lists"


class TypedFrame:
    """`declared` has the columns that the file rules out, and `blocks` those that were lists."""

    separator, decimal, sheet, first_line = ",", ".", None, None

    def __init__(self, frame: pd.DataFrame, declared: dict[str, str]) -> None:
        if frame.empty:
            raise ValueError("the file has no rows. Give a table with one row per vector.")
        self.frame, self.blocks = spread_lists(frame)
        self.header, self.width = list(map(str, self.frame.columns)), self.frame.shape[1]
        self._types = [_type_of(column) for _, column in self.frame.items()]
        reasons = ("" if kind in _AMOUNTS else _REASONS.get(kind, "text") for kind in self._types)
        self.declared = {j: r for j, r in enumerate(map(declared.get, self.header, reasons)) if r}

    def parse(self, asked: Collection[int]) -> Iterator[Column]:
        """Every column. What the file calls no amount is read as one only if it is `asked` for."""
        zeros = np.zeros(len(self.frame), np.int8)
        unread = Column(zeros + np.nan, zeros + np.int8(Kind.WORD), zeros)
        for j, (kind, (_, cells)) in enumerate(zip(self._types, self.frame.items(), strict=True)):
            if kind in _AMOUNTS:
                marked = Kind.ANSWER if kind == "boolean" else Kind.NUMBER
                yield Column.of(cells.to_numpy(np.float64, na_value=np.nan), marked)
            else:
                yield parse_numbers(pd.Series(spell(cells), dtype="O")) if j in asked else unread

    def chunks(self) -> Iterator[pd.DataFrame]:
        rows, step = np.arange(len(self.frame)), max(1000, CELLS_PER_CHUNK // self.width)
        return map(self.take, np.split(rows, rows[step::step]))

    def take(self, rows: np.ndarray, columns: Sequence[int] | None = None) -> pd.DataFrame:
        """The cells of the given rows (from 0) as text, in the file's order."""
        rows, some = np.unique(rows), self.frame.iloc[:, list(columns)] if columns else self.frame
        cells = [spell(column) for _, column in some.iloc[rows].items()]
        return pd.DataFrame(np.array(cells, object).T, rows, dtype=object)

    def place(self, row: int) -> tuple[str, list[str]]:
        return f"row {row + 1}", self.take(np.array([row])).iloc[0].tolist()


def spread_lists(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Spread each column `e` of equally long lists of numbers over `e[0]`, `e[1]` and so on.

    A missing list gives NaN. Returns the frame, and the new names of each such column.
    """
    pieces, blocks = [], {}
    for name, column in frame.reset_index(drop=True).items():
        lists = column.dropna() if _type_of(column) == "list" else pd.Series()
        vectors = np.array(lists.tolist() if len(set(map(np.shape, lists))) == 1 else [])
        if vectors.ndim == 2 and vectors.size and vectors.dtype.kind in "iuf":
            blocks[str(name)] = names = [f"{name}[{j}]" for j in range(vectors.shape[1])]
            column = pd.DataFrame(vectors, lists.index, pd.Index(names)).reindex(column.index)
        pieces.append(column)
    return pd.concat(pieces, axis=1).rename(columns=str) if blocks else frame, blocks


def _type_of(column: pd.Series) -> str:
    kind = pd.api.types.infer_dtype(column)
    return "list" if kind in ("mixed", "unknown-array") and any(map(np.ndim, column)) else kind


def spell(values: Any, decimal: str = ".") -> list[str]:
    """Each value as text, in full. NaN, null and what is masked become empty."""
    is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind != "M"
    cells = plain = np.asarray(values if is_plain else values.astype(object))
    if plain.dtype == object:  # NumPy would shorten a long list, and NUL parts the cells written.
        cells = [str(c.tolist() if type(c) is np.ndarray else c).replace("\0", " ") for c in plain]
    cells = np.array(cells, np.dtypes.StringDType())
    cells[np.asarray(np.ma.getmask(values)) | pd.isna(plain)] = ""
    return (np.strings.replace(cells, ".", decimal) if plain.dtype.kind == "f" else cells).tolist()
