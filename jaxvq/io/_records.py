"""Splitting text into rows that know their line, for sniffing and for placing errors."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

WHITESPACE = "whitespace"


class Record(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells up to the last one that holds something."""
        return max((i for i, cell in enumerate(self.cells, 1) if cell), default=0)


def records(text: bytes, separator: str, keep_empty: bool = False) -> Iterator[Record]:
    """Yield the rows of UTF-8 `text`, with their cells stripped."""
    lines = io.TextIOWrapper(io.BytesIO(text), encoding="utf-8")
    if separator == WHITESPACE:
        lines, separator = (line.replace("\t", " ").strip() + "\n" for line in lines), " "
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if keep_empty or any(cells):
                yield Record(line, cells)
            line = reader.line_num + 1
    except csv.Error:  # One endless cell: this is not the separator, or a quote is left open.
        return


def usual_width(rows: list[Record]) -> int:
    """The commonest number of filled cells; among equals, the one met last."""
    return Counter(row.filled for row in reversed(rows)).most_common(1)[0][0] if rows else 0
