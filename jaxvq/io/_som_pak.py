"""SOM_PAK's data (.dat) and codebook (.cod) files, which share one layout."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ._delimited import DelimitedText
from ._names import default_names
from ._numbers import MISSING, is_number
from ._records import Record

_HEADER = re.compile(r"([1-9]\d*)(?: (hexa|rect)(?: (\d+) (\d+)(?: (\w+))?)?)?", re.IGNORECASE)
_QUALIFIERS = ("weight=", "fixed=")


class Header(NamedTuple):
    line: int
    dim: int
    topology: str | None
    shape: tuple[int, int] | None  # (rows, columns), though the file has the columns first
    neighbourhood: str | None


def find_header(text: bytes, suffix: str) -> Header | None:
    """The header, if this is a SOM_PAK file. Many a .dat is just a table."""
    first, *rows = list(islice(_lines(text), 20)) or [Record(0, [])]
    if not (fields := _HEADER.fullmatch(" ".join(first.cells).lower())):
        return None
    dim, topology, columns, n_rows, neighbourhood = fields.groups()
    is_labelled_or_wide = any(len(row.cells) >= max(int(dim), 2) for row in rows)
    fills_every_row = int(dim) > 1 and all(
        len(row.cells) >= int(dim) and all(c == "x" or is_number(c) for c in row.cells[: int(dim)])
        for row in rows
    )
    is_likely = is_labelled_or_wide and (suffix in (".dat", ".cod") or fills_every_row)
    if topology is None and not is_likely:
        return None
    shape = (int(n_rows), int(columns)) if columns else None
    return Header(first.line, int(dim), topology, shape, neighbourhood)


def open_som_pak(text: bytes, header: Header) -> DelimitedText:
    """The components, then a column of labels and one of qualifiers where the file has any."""
    dim, body, line = header.dim, io.StringIO(), header.line
    writer = csv.writer(body, lineterminator="\n")
    has_labels = has_qualifiers = False
    for row in islice(_lines(text), 1, None):
        if len(row.cells) < dim:
            raise ValueError(
                f"line {row.line} has {len(row.cells)} values, but the header promises {dim}. "
                "Complete the line, with x for a missing value."
            )
        labels = [word for word in row.cells[dim:] if not word.startswith(_QUALIFIERS)]
        qualifiers = [word for word in row.cells[dim:] if word.startswith(_QUALIFIERS)]
        has_labels, has_qualifiers = has_labels or bool(labels), has_qualifiers or bool(qualifiers)
        body.write("\n" * (row.line - line - 1))  # Comments keep their lines, for the messages.
        writer.writerow([*row.cells[:dim], " ".join(labels), " ".join(qualifiers)])
        line = row.line
    if not body.tell():
        raise ValueError("there is a header but no data. Add one row per vector below it.")

    extras = ["label", "qualifiers"][: 2 if has_qualifiers else has_labels]
    reasons = {dim: "label" if has_labels else "empty", dim + 1: "text"}
    comment = re.search(rb"^#n[ \t](.*)", text, re.MULTILINE)  # where SOM Toolbox keeps names
    names = words if comment and len(words := comment[1].decode().split()) == dim else None
    return DelimitedText(
        body=body.getvalue().encode(),
        first_line=header.line + 1,
        header=(names or default_names(dim)) + extras if names or extras else None,
        width=dim + len(extras),
        padded_width=dim + 2,
        separator=",",
        decimal=".",
        gap_marks=MISSING | {"x"},
        declared={j: reason for j, reason in reasons.items() if j < dim + len(extras)},
    )


def _lines(text: bytes) -> Iterator[Record]:
    for number, line in enumerate(io.BytesIO(text), 1):
        if (words := line.decode().split()) and not words[0].startswith("#"):
            yield Record(number, words)
