"""Telling amounts from gaps and words, as people spell them."""

import enum
import re
from collections.abc import Set
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

MISSING = {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing"}
MISSING |= {"?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "\\n", "n.a", "nil"}
MISSING |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}  # as in a workbook
_ANSWERS = {"yes": 1.0, "y": 1.0, "true": 1.0, "no": 0.0, "n": 0.0, "false": 0.0}

_CURRENCIES = (
    "$ € £ ¥ ₹ ₩ ₽ ₺ ₪ US$ A$ C$ R$ kr zł Kč "
    "USD EUR GBP JPY CHF CAD AUD NZD CNY INR SEK NOK DKK PLN CZK HUF BRL MXN ZAR"
).split()
UNITS = ["", *_CURRENCIES, *"% mm cm m km in ft mg g kg lb ml l ms s min h °C °F".split()]

_MINUS = "\N{MINUS SIGN}\N{EN DASH}"
_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_THOUSANDS = {".": "," + _SPACES, ",": "." + _SPACES}
_TO_PYTHON = {mark: str.maketrans(mark, ".", thousands) for mark, thousands in _THOUSANDS.items()}
_BEFORE, _AFTER = ("|".join(map(re.escape, units)) for units in (_CURRENCIES, UNITS[1:]))
# Its groups: an accountant's bracket, a sign, a unit, a sign, the digits, a unit.
NUMBER = {
    mark: re.compile(
        rf"(\()?([-+{_MINUS}])?(?:({_BEFORE})\s?([-{_MINUS}])?)?"
        rf"((?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+)(?:[{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"
        rf"(?(3)|(?:\s?({_AFTER}))?)(?(1)\))"
    )
    for mark, thousands in _THOUSANDS.items()
}
_TOTAL = re.compile(r"(.*\W)?((sub)?totals?|sum|(zwischen|gesamt)?summe|gesamt)(\W.*)?")
_STATISTIC = re.compile(
    r"(.*\W)?(averages?|avg|mean|mittelwert|moyenne)(\W.*)?"
    r"|(median|min|minimum|max|maximum|sd|std|stdev|count)\W?"
)


class Kind(enum.IntEnum):
    """What a cell holds."""

    GAP = 0
    NA = 1  # A gap among numbers, but perhaps a class among words.
    NUMBER = 2
    MISSPELT = 3  # A number, but with the other decimal mark.
    ANSWER = 4  # Yes or no, which have the values 1 and 0.
    WORD = 5
    TOTAL = 6  # Words such as "Total" or "North subtotal".
    STATISTIC = 7  # Words such as "Average" or "Max".


class Column(NamedTuple):
    """Each cell's value (NaN if it has none), its `Kind`, and its place in `UNITS`."""

    values: Float[np.ndarray, " rows"]
    kinds: Int[np.ndarray, " rows"]
    units: Int[np.ndarray, " rows"]

    @classmethod
    def of(cls, values: Float[np.ndarray, " rows"], kind: Kind = Kind.NUMBER) -> "Column":
        return cls(values, ~np.isnan(values) * np.int8(kind), np.zeros(len(values), np.int8))

    @property
    def missing(self) -> Bool[np.ndarray, " rows"]:
        return self.kinds <= Kind.NA.value

    @property
    def words(self) -> Bool[np.ndarray, " rows"]:
        return self.kinds >= Kind.WORD.value


def is_number(cell: str) -> bool:
    return any(number.fullmatch(cell) for number in NUMBER.values())


def unit_of(cell: str) -> str:
    return UNITS[max(_parse_cell(cell, mark, MISSING)[2] for mark in NUMBER)]


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.lower() not in MISSING


def parse_numbers(cells: pd.Series, decimal: str = ".", gap_marks: Set[str] = MISSING) -> Column:
    if cells.dtype != object:
        return Column.of(cells.to_numpy(np.float64))
    kinds = np.full(len(cells), Kind.NUMBER, np.int8)
    kinds[cells.isin(["", "NaN", "nan", "?"]).to_numpy()] = Kind.GAP
    kinds[cells.isin(["NA"]).to_numpy()] = Kind.NA
    if (plain := _parse_plain(cells.to_numpy()[kinds == Kind.NUMBER], decimal)) is not None:
        values = np.full(len(cells), np.nan)
        values[kinds == Kind.NUMBER] = plain
        return Column(values, kinds, np.zeros_like(kinds))

    # Labels and gaps repeat, so each distinct spelling is examined once.
    index, spellings = pd.factorize(cells.to_numpy())
    parsed = [_parse_cell(cell.strip(), decimal, gap_marks) for cell in spellings]
    values, kinds, units = np.array(parsed).reshape(-1, 3).T
    return Column(values[index], kinds.astype(np.int8)[index], units.astype(np.int8)[index])


def _parse_cell(cell: str, decimal: str, gap_marks: Set[str]) -> tuple[float, int, int]:
    if found := NUMBER[decimal].fullmatch(cell):
        bracket, sign, before, inner_sign, digits, after = found.groups()
        value = float(digits.translate(_TO_PYTHON[decimal]))
        is_negative = bracket or inner_sign or sign not in (None, "+")
        return -value if is_negative else value, Kind.NUMBER, UNITS.index(before or after or "")
    word = cell.lower()
    if word in gap_marks:
        return np.nan, Kind.NA if cell == "NA" else Kind.GAP, 0
    if word in _ANSWERS:
        return _ANSWERS[word], Kind.ANSWER, 0
    if NUMBER["," if decimal == "." else "."].fullmatch(cell):
        return np.nan, Kind.MISSPELT, 0
    if _TOTAL.fullmatch(word):
        return np.nan, Kind.TOTAL, 0
    return np.nan, Kind.STATISTIC if _STATISTIC.fullmatch(word) else Kind.WORD, 0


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
