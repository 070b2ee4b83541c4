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
# How each format that is not read is known, its name, and the line that converts it.
_UNREAD = [
    (rb"\A\x1f\x8b", "compressed by gzip", "gunzip -k {}"),
    (rb"\ABZh\d1AY", "compressed by bzip2", "bunzip2 -k {}"),
    (rb"\A\xfd7zXZ", "compressed by xz", "unxz -k {}"),
    (rb"\APK\x03\x04", "a zip or .npz archive, or a workbook without its suffix", "unzip {}"),
    (rb"\AARROW1", "Arrow (Feather)", "pandas.read_feather({})" + _PARQUET),
    (rb"\A%%MatrixMarket", "Matrix Market", _MATRIX),
    (rb'\A(\xef\xbb\xbf)?(\{ ?".*\}|\[[-\d].*\])\s*\n[{[]', "JSON lines", _JSON % True),
    (rb'\A(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[{[])', "JSON", _JSON % False),
    (
        rb"\A\d+ \d+\r?\n(.*\n){,9}\S*[^\s\d]( [-\d]\S*){3,}\s",
        "word vectors (word2vec)",
        _WORDS % 1,
    ),
    (rb'"(?<![^\n]")[^\s"]*( -?\d+\.[-\deE]+){3,} ?\r?\n', "word vectors (GloVe)", _WORDS % 0),
]


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> bytes:
    """The file as UTF-8, with plain line ends and no byte order mark."""
    data = Path(path).read_bytes()
    for _, name, line in (entry for entry in _UNREAD if re.search(entry[0], data)):
        how, quote = ("in Python", repr) if "(" in line else ("with", shlex.quote)
        raise ValueError(f"this is {name}. Convert it {how}: {line.format(quote(str(path)))}")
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
