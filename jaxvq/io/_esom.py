"""The files of somoclu and the Databionic ESOM tools: `%` header lines, then numbers."""

import io
import re

from ._delimited import DelimitedText
from ._records import WHITESPACE

ESOM_SUFFIXES = (".lrn", ".cls", ".bm", ".umx", ".wts")
_KEYED_COLUMNS = {".cls": ["key", "class"], ".bm": ["key", "row", "column"]}
_TYPES = {"9": "row number", "3": "label"}  # and 1 is a feature


def split_esom(text: bytes) -> tuple[list[str], int, bytes]:
    """The header's lines without their `%`, the body's first line number, and the body."""
    text = re.sub(rb"(?m)^#.*", b"", text) if b"#" in text else text
    header, lines = [], io.BytesIO(text)
    for number, line in enumerate(lines, 1):
        if line.startswith(b"%"):
            header.append(line[1:].decode().strip())
        elif line.strip():
            return header, number, text[lines.tell() - len(line) :]
    raise ValueError("there is no data. Add one row per vector below the header.")


def open_esom(text: bytes, suffix: str) -> DelimitedText:
    header, first_line, body = split_esom(text)
    width = len(io.BytesIO(body).readline().split())
    names, declared = _KEYED_COLUMNS.get(suffix), {}
    if suffix == ".lrn":
        names, declared = _describe_lrn(header, body)
    width = len(names) if names else width
    return DelimitedText(body, first_line, names, width, width, WHITESPACE, ".", declared=declared)


def _describe_lrn(header: list[str], body: bytes) -> tuple[list[str], dict[int, str]]:
    """The columns are counted by their types, since writers disagree on whether the key counts."""
    if len(header) != 4 or not header[0].isdecimal():
        raise ValueError(
            "a .lrn file starts with four % lines: the number of rows, the number of columns, "
            "their types and their names. Correct the header, or rename a plain table to .txt."
        )
    types, names = header[2].split(), header[3].split()
    if len(names) != len(types):
        names = [name.strip() for name in header[3].split("\t")]
    if len(names) != len(types):
        raise ValueError(f"the header has {len(types)} types but {len(names)} names. Correct it.")
    n_rows = sum(not line.isspace() for line in io.BytesIO(body))
    if n_rows != int(header[0]):
        raise ValueError(
            f"the header promises {header[0]} rows, but there are {n_rows}. "
            "Copy the file again, or correct the first % line."
        )
    reasons = {j: _TYPES.get(kind, "asked") for j, kind in enumerate(types) if kind != "1"}
    return names, reasons
