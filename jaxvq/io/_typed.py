"""A frame whose file states its types, as a source of cells."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from ._delimited import CELLS_PER_CHUNK
from ._numbers import Column, Kind, parse_numbers

_AMOUNTS = ("floating", "integer", "decimal", "boolean", "empty")
_REASONS = dict.fromkeys(["date", "datetime", "datetime64", "period"], "date")


class TypedFrame:
    """`declared` says why the file rules a column out, or with "" that it is a feature."""

    separator, decimal, sheet, first_line, layout_cure = ",", ".", None, None, ""

    def __init__(self, frame: pd.DataFrame, declared: dict[str, str]) -> None:
        if frame.empty:
            raise ValueError("the file has no rows. Give a table with one row per vector.")
        self.frame, self.blocks, self.uneven = spread_lists(frame)
        self.header, self.width = list(map(str, self.frame.columns)), self.frame.shape[1]
        self._types = [infer_dtype(column) for _, column in self.frame.items()]
        types = zip(self.header, self._types, strict=True)
        reasons = {name: _REASONS.get(kind, "text") for name, kind in types if kind not in _AMOUNTS}
        reasons |= dict.fromkeys(chain(self.uneven, *self.blocks.values()), "") | declared
        self.declared = {j: reasons[name] for j, name in enumerate(self.header) if name in reasons}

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


def spread_lists(frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]], dict[str, str]]:
    """Spread each column `e` of lists of numbers over `e[0]`, `e[1]` and so on.

    A missing or empty list gives NaN. Returns the frame, each such column's new names, and for
    each column that stays as it is because its lists are uneven, which row is to blame.
    """
    pieces, blocks, uneven = [], {}, {}
    for name, column in frame.reset_index(drop=True).items():
        lengths, numbers = _flattened(column)
        if lengths.nunique() > 1:
            row = lengths.ne(usual := lengths.mode().max()).idxmax()
            uneven[str(name)] = f"row {row + 1} has a list of {lengths[row]}, not {usual}, numbers"
        elif len(lengths):
            blocks[str(name)] = names = [f"{name}[{j}]" for j in range(lengths.iloc[0])]
            vectors = pd.DataFrame(numbers.reshape(-1, len(names)), lengths.index, pd.Index(names))
            column = vectors.reindex(column.index)
        pieces.append(column)
    return pd.concat(pieces, axis=1).rename(columns=str) if blocks else frame, blocks, uneven


def _flattened(column: pd.Series) -> tuple[Any, np.ndarray]:
    """The length of each list that is not empty, and all entries; none unless they are numbers."""
    if infer_dtype(column) in ("mixed", "unknown-array"):
        with contextlib.suppress(TypeError, ValueError):  # Some cell is no flat list.
            lengths = column.dropna().map(len).loc[lambda lengths: lengths > 0]
            entries = np.concatenate(column.loc[lengths.index].tolist())
            if entries.ndim == 1 and infer_dtype(entries) in (*_AMOUNTS, "mixed-integer-float"):
                return lengths, entries if entries.dtype.kind in "iuf" else entries.astype(float)
    return pd.Series(), np.empty(0)


def spell(values: Any, decimal: str = ".") -> list[str]:
    """Each value as text, in full. NaN, null and what is masked become empty."""
    is_plain = values.dtype.kind in ("fiubOUT" if isinstance(values.dtype, np.dtype) else "f")
    cells = plain = np.asarray(values if is_plain else values.astype(object))
    if plain.dtype == object:  # NumPy would shorten a long list, and NUL parts the cells written.
        cells = [str(c.tolist() if type(c) is np.ndarray else c).replace("\0", " ") for c in plain]
    cells = np.array(cells, np.dtypes.StringDType())
    cells[np.asarray(np.ma.getmask(values)) | pd.isna(plain)] = ""
    return (np.strings.replace(cells, ".", decimal) if plain.dtype.kind == "f" else cells).tolist()
