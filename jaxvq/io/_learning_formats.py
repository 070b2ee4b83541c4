"""Weka's ARFF and svmlight's sparse text as sources of cells."""

import io
import re

import numpy as np
import pandas as pd

from ._delimited import DelimitedText, open_records

_SVMLIGHT_SUFFIXES = (".svm", ".svmlight", ".libsvm")
_SVMLIGHT_LINE = re.compile(rb"[-+\d.,]+(\s+qid:\d+)?(\s+(0|[1-9]\d*):(?!0\d)[-+\d.eE]+)*\s*")
_MOST_CELLS = 10**8


def is_arff(text: bytes, suffix: str) -> bool:
    return suffix == ".arff" or bool(re.match(rb"(?i)(\s*%.*\n)*+\s*@relation\s", text))


def open_arff(text: bytes) -> DelimitedText:
    """Nominal attributes are text even if they are digits, and one named `class` is the label."""
    from scipy.io import arff

    if re.search(rb"^\s*\{", text, re.MULTILINE):
        raise ValueError("sparse ARFF cannot be read. Save it as dense ARFF, or as svmlight.")
    # SciPy keeps nominal values as ASCII, so other letters pass through it as escapes.
    escaped = text.decode().encode("ascii", "backslashreplace").decode()
    try:
        records, meta = arff.loadarff(io.StringIO(escaped))
    except (arff.ArffError, ValueError, NotImplementedError, IndexError, StopIteration) as error:
        cause = "a row is short" if isinstance(error, IndexError) else error
        raise ValueError(f"cannot be read as ARFF ({cause}). Save it as CSV.") from error
    frame, declared = pd.DataFrame(records), {}
    for position, (name, kind) in enumerate(zip(meta.names(), meta.types(), strict=True)):
        if kind == "nominal":
            frame[name] = [_unescaped(c.decode()) if c != b"?" else "" for c in records[name]]
            declared[position] = "label" if name.lower() == "class" else "text"
        elif kind == "date":
            declared[position] = "date"
    return _opened(frame, list(map(_unescaped, meta.names())), declared)


def is_svmlight(text: bytes, suffix: str) -> bool:
    lines = [line.partition(b"#")[0].strip() for line in io.BytesIO(text).readlines(2**16)]
    is_so = all(_SVMLIGHT_LINE.fullmatch(line) for line in lines if line)
    return suffix in _SVMLIGHT_SUFFIXES or (is_so and any(b":" in line for line in lines))


def open_svmlight(text: bytes) -> DelimitedText:
    """The target is the label, and feature j is the column `xj`."""
    from sklearn.datasets import load_svmlight_file

    try:
        x, y = load_svmlight_file(io.BytesIO(text), zero_based=True)[:2]  # pyright: ignore
    except ValueError as error:
        raise ValueError(f"cannot be read as svmlight ({error}). Correct the file.") from error
    n_rows, width = np.shape(x)
    if n_rows * width > _MOST_CELLS:
        raise ValueError(
            f"{n_rows:,} rows of {width:,} features are too many for a table, which holds every "
            "zero. Load them in Python with sklearn.datasets.load_svmlight_file."
        )
    first = 0 if 0 in x.indices else 1  # pyright: ignore
    frame = pd.DataFrame(np.column_stack([y, x[:, first:].toarray()]))  # pyright: ignore
    return _opened(frame, ["label", *(f"x{j}" for j in range(first, width))], {0: "label"})


def _opened(frame: pd.DataFrame, names: list[str], declared: dict[int, str]) -> DelimitedText:
    text = frame.to_csv(index=False, header=False, lineterminator="\n")
    return open_records(text.encode(), names, declared)


def _unescaped(text: str) -> str:
    escapes = r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})"
    return re.sub(escapes, lambda found: chr(int(found[1][1:], 16)), text)
