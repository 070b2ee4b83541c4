"""Turning a file's bytes into UTF-8, unless they are of a format that is not read."""

import io
import math
import os
import re
import shlex
import shutil
from pathlib import Path

import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_PARQUET, _CSV = ".to_parquet('table.parquet')", ".add_prefix('x').to_csv('table.csv', index=False)"
_WORDS = "pandas.read_csv({}, sep=' ', quoting=3, header=None, na_filter=False, skiprows=%d)" + _CSV
_MATRIX = "numpy.save('vectors.npy', scipy.sparse.coo_array(scipy.io.mmread({})).toarray())"
_JSON = "pandas.read_json({}, dtype=False, precise_float=True, lines=%s)" + _PARQUET
_VECTOR = rb"( -?\d+\.[-\deE]+){3,} ?\r?\n"
# How each format that is not read starts, its name, and the line that converts it.
_UNREAD = [
    (rb"\x1f\x8b", "compressed by gzip", "gunzip -k {}"),
    (rb"BZh\d1AY", "compressed by bzip2", "bunzip2 -k {}"),
    (rb"\xfd7zXZ", "compressed by xz", "unxz -k {}"),
    (rb"PK\x03\x04", "a zip or .npz archive, or a workbook without its suffix", "unzip {}"),
    (rb"ARROW1", "Arrow (Feather)", "pandas.read_feather({})" + _PARQUET),
    (rb"%%MatrixMarket", "Matrix Market", _MATRIX),
    (rb'(\xef\xbb\xbf)?(\{ ?".*\}|\[[-\d].*\])\s*\n[{[]', "JSON lines", _JSON % True),
    (rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[{[])', "JSON", _JSON % False),
    (rb"\d+ \d+\r?\n(.*\n){,9}\S*[^\s\d]( [-\d]\S*){3,}\s", "word2vec's text", _WORDS % 1),
    (rb'(\S+%b(?s:.*?))??(?m:^)"[^\s"]*%b' % (_VECTOR, _VECTOR), "GloVe's text", _WORDS % 0),
]


def refuse_unread(path: str | os.PathLike[str], data: bytes) -> None:
    for start, name, line in _UNREAD:
        if re.match(start, data):
            how, quote = ("in Python", repr) if "(" in line else ("with", shlex.quote)
            raise ValueError(f"this is {name}. Convert it {how}: {line.format(quote(str(path)))}")


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> bytes:
    """The file as UTF-8, with plain line ends and no byte order mark."""
    refuse_unread(path, data := Path(path).read_bytes())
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
