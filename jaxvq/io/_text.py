"""Turning a file's bytes into UTF-8."""

import io
import math
import os
import shutil
from pathlib import Path

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> bytes:
    """The file as UTF-8, with plain line ends and no byte order mark."""
    data = Path(path).read_bytes()
    cure = "Save it as CSV, or name its encoding with --encoding."
    if encoding is None:
        # The first that fits, since a table of digits gives too little prose to rank them by.
        fits = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf)
        encoding = min((fit.encoding for fit in fits), key=_ENCODINGS.index, default=None)
    if encoding is not None:
        try:
            text = _recode(data, encoding)
        except (LookupError, UnicodeError) as error:
            raise ValueError(f"cannot be read as {encoding} ({error}). {cure}") from error
        if b"\0" not in text:
            return text
    raise ValueError(f"this is not a text table in a known encoding. {cure}")


def _recode(data: bytes, encoding: str) -> bytes:
    """In pieces, since one string of a large table takes up to four times its size."""
    source, target = io.TextIOWrapper(io.BytesIO(data), encoding), io.BytesIO()
    writer = io.TextIOWrapper(target, "utf-8", newline="\n", write_through=True)
    writer.write(source.read(2).lstrip("\ufeff"))
    shutil.copyfileobj(source, writer)
    return target.getvalue()
