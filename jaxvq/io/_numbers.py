"""Telling numbers from gaps and words, as people spell them."""

import re

import numpy as np
import pandas as pd

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing"}
MISSING |= {"?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}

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


def parse_numbers(cells: pd.Series, decimal: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the values (NaN where unread), which cells are gaps, and how many are words."""
    plain = _parse_plain(cells, decimal)
    if plain is not None:
        return plain, np.zeros(len(cells), dtype=bool), 0

    # Labels repeat, so each distinct spelling is examined once.
    index, distinct = pd.factorize(cells)
    spellings = pd.Series(distinct, dtype=object).str.strip()
    missing = spellings.str.lower().isin(MISSING).to_numpy()
    words = ~missing & ~spellings.str.fullmatch(NUMBER_LIKE).to_numpy(dtype=bool)
    readable = spellings.str.fullmatch(NUMBER[decimal]).to_numpy(dtype=bool)
    to_python = str.maketrans(decimal + _MINUS, ".-", _THOUSANDS[decimal])
    values = np.full(len(spellings), np.nan)
    values[readable] = spellings.loc[readable].str.translate(to_python).to_numpy(dtype=np.float64)
    return values[index], missing[index], int(words[index].sum())


def _parse_plain(cells: pd.Series, decimal: str) -> np.ndarray | None:
    """Convert a column of nothing but plain numbers at once, correctly rounded."""
    joined = "\0".join(cells.tolist()).encode()
    if joined.translate(None, b"\0 0123456789+-eE" + decimal.encode()):
        return None
    spelled = cells.to_numpy() if decimal == "." else joined.replace(b",", b".").split(b"\0")
    try:
        return np.array(spelled, dtype=np.float64)
    except ValueError:
        return None
