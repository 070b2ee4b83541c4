"""A table as it was read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ._delimited import DelimitedText
from ._numbers import parse_numbers
from ._typed import TypedFrame


@dataclass(frozen=True, eq=False)
class Table:
    """A table as it was read.

    Attributes:
        names: Every column's name, distinct; x0, x1, ... if the file has no header.
        numbers: The feature columns, as float64, with NaN for each gap.
        left_out: Why each other column is no feature: "text", "constant", "empty", "row number",
            "index", "code", "date", "two values", "result", "label" or "asked".
        labels: The label column's cells, with NaN for each gap, if there is such a column.
        source: Where the cells come from, with its `separator` and `decimal` mark.
        skipped: Why each row (from 0) that is not data is none: "total", "average", "statistic",
            "words" or "asked". Such a row keeps its place, and all of its `numbers` are NaN.
        units: The unit or currency that a feature's cells are written with, if they have one.
        blocks: For each column of lists, the `names` that it was spread over: e[0], e[1], ...
    """

    names: list[str]
    numbers: pd.DataFrame
    left_out: dict[str, str]
    labels: pd.Series | None
    source: DelimitedText | TypedFrame
    skipped: dict[int, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    blocks: dict[str, list[str]] = field(default_factory=dict)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Every data row and column as written. Built on first use, since strings are large."""
        return pd.concat(self.source.chunks(), ignore_index=True).set_axis(self.names, axis=1)

    @cached_property
    def gaps(self) -> dict[str, int]:
        """The number of missing values in each feature that has any."""
        counts = self.numbers.isna().sum() - len(self.skipped)
        return {str(name): int(n) for name, n in counts.items() if n}

    @property
    def is_data(self) -> np.ndarray:
        """For each row, whether it is not among the `skipped`."""
        return ~np.isin(np.arange(len(self.numbers)), list(self.skipped))

    def take(self, rows: np.ndarray, names: Sequence[str] | None = None) -> pd.DataFrame:
        """The cells of the given rows (from 0), in the file's order, in some columns or in all."""
        names = list(names or self.names)
        return self.source.take(rows, [self.names.index(n) for n in names]).set_axis(names, axis=1)

    def first_gap(self, names: Sequence[str], empty_rows: bool = True) -> str | None:
        """Where these features first lack a value, in words; or lack only some, without
        `empty_rows`."""
        is_gap = self.numbers[list(names)].isna().to_numpy()
        counts = self.is_data & is_gap.any(axis=1) & (empty_rows | ~is_gap.all(axis=1))
        if not counts[row := int(counts.argmax())]:
            return None
        return f"{self.source.place(row)[0]}, column {names[is_gap[row].argmax()]!r}"

    def numeric_labels(self) -> np.ndarray:
        """The labels as a target to predict, which needs a number in every row that has values."""
        if self.labels is None:
            raise ValueError("there is no label column. Name one.")
        if (values := self.labels.to_numpy()).dtype == object:
            values = parse_numbers(self.labels.fillna(""), self.source.decimal).values
        if (bad := np.flatnonzero(~np.isfinite(values) & self.numbers.notna().any(axis=1))).size:
            cell = self.take(bad[:1], [name := str(self.labels.name)]).iat[0, 0]
            raise ValueError(
                f"{self.source.place(int(bad[0]))[0]}, column {name!r}: {cell!r} is not a number "
                "to predict. Correct it or remove the row."
            )
        return values
