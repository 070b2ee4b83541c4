"""Telling numbers from gaps and words, as people spell them."""

import re
from collections.abc import Set

import numpy as np
import pandas as pd

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing"}
MISSING |= {"?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "\\n", "n.a", "nil"}
_USUAL_GAPS = ["", "NA", "NaN", "nan", "?"]

_MINUS = "\N{MINUS SIGN}"
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_THOUSANDS = {".": "," + _SPACES, ",": "." + _SPACES}
NUMBER = {
    mark: re.compile(
        rf"[-+{_MINUS}]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?(?i:inf|infinity)"
    )
    for mark, thousands in _THOUSANDS.items()
}
# Wider than what is read, so that a column of prices is refused rather than taken for text.
NUMBER_LIKE = re.compile(rf"-?[$€£]?\s?(?:{NUMBER['.'].pattern}|{NUMBER[','].pattern})\s?[%$€£]?")


def is_number(cell: str) -> bool:
    return NUMBER_LIKE.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in MISSING


def parse_numbers(
    cells: pd.Series, decimal: str, gap_marks: Set[str] = MISSING
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the values (NaN where unread), which cells are gaps, and how many are words."""
    if cells.dtype != object:
        values = cells.to_numpy(np.float64, copy=True)
        return values, np.isnan(values), 0
    values, missing = np.full(len(cells), np.nan), cells.isin(_USUAL_GAPS).to_numpy()
    if (plain := _parse_plain(cells.to_numpy()[~missing], decimal)) is not None:
        values[~missing] = plain
        return values, missing, 0

    # Labels and gaps repeat, so each distinct spelling is examined once.
    index, distinct = pd.factorize(cells.to_numpy())
    spellings = np.array([cell.strip() for cell in distinct], dtype=object)
    missing = np.array([cell.lower() in gap_marks for cell in spellings], dtype=bool)
    values, words = np.full(len(spellings), np.nan), np.zeros(len(spellings), dtype=bool)
    present = spellings[~missing]
    if (plain := _parse_plain(present, decimal)) is not None:
        values[~missing] = plain
    else:
        readable = NUMBER[decimal].fullmatch
        to_python = str.maketrans(decimal + _MINUS, ".-", _THOUSANDS[decimal])
        values[~missing] = [
            float(c.translate(to_python)) if readable(c) else np.nan for c in present
        ]
        words[~missing] = [not is_number(cell) for cell in present]
    return values[index], missing[index], int(words[index].sum())


def _parse_plain(cells: np.ndarray, decimal: str) -> np.ndarray | None:
    """Convert a column of nothing but plain numbers at once, correctly rounded."""
    joined = "\0".join(cells.tolist()).encode()
    if not joined or joined.translate(None, b"\0 0123456789+-eE" + decimal.encode()):
        return None
    spelled = cells if decimal == "." else joined.replace(b",", b".").split(b"\0")
    try:
        return np.array(spelled, dtype=np.float64)
    except ValueError:
        return None
