"""Deciding what each column is. docs/files.md states the same rules as a table."""

import re

import numpy as np
import pandas as pd

from ._delimited import DelimitedText
from ._numbers import Column, Kind

_INDEX_NAME = re.compile(
    r"unnamed( \d+)+|index|idx|(index )?level \d+|key|no|nr|#|row ?(id|no|number|names?)?"
    r"|(patient|customer|member|subject|participant|user|student|employee)( number| num)?"
)
_CODE_NAME = re.compile(
    r"(.* )?(code|zip|zipcode|postcode|postal|plz|phone|telephone|tel|fax|ssn|iban|isbn|ean|sku"
    r"|account)( number| num| \d)?|.* (no|nr|#)"
    r"|(.* )?(customer|member|order|invoice|card|serial|mobile|reference) (number|num)"
)
_DATE_NAME = re.compile(r"(.* )?((?<!to )date|datetime|timestamp|dob)|date .*|(created|updated) at")
_COUNTER_NAME = re.compile(r"(.* )?(number|num|index)")
_DATE_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 14: "%Y%m%d%H%M%S"}
# What `map`, `apply` and `export` add to a table, one name a line.
_RESULTS = re.compile(
    r"^code\n(?:row\ncolumn\n(?:cluster\n)?"
    r"|(?P<cluster>cluster\n)?distance\n(?:prediction\n)?(?:.*_filled\n)*"
    r"(?:unusual\n|(?(cluster)|(?=code\n|\Z))))",
    re.MULTILINE,
)
_MANY_ROWS = 20


def reasons_to_leave_out(
    columns: dict[str, Column], settled: dict[str, str], source: DelimitedText
) -> dict[str, str]:
    """The reason for each column that is left out. The user or the file has `settled` some."""
    names, results = list(columns), earlier_results(columns)
    reasons = {
        name: settled.get(name) or ("result" if name in results else _reason_from_cells(column))
        for name, column in columns.items()
    }
    numeric = {name: columns[name] for name, reason in reasons.items() if not reason}
    whole = {name for name, column in numeric.items() if _is_whole(column)}
    padded = source.zero_padded([names.index(name) for name in whole])
    others = {
        name: _reason_from_meaning(_words(name), column, name in whole, names.index(name) in padded)
        for name, column in numeric.items()
    }
    # With no name to go by, only a long, exact count in front of other features is convincing.
    if len(numeric) > 2 and names[0] in numeric and _is_count(columns[names[0]].values):
        others[names[0]] = "row number"
    if not all(others.values()):
        reasons |= others

    # Once scaled, a two-valued column splits the rows more sharply than any measurement does,
    # so it alone would decide the clusters.
    features = [name for name, reason in reasons.items() if not reason]
    two_valued = [name for name in features if _is_two_valued(columns[name])]
    if 2 * len(two_valued) <= len(features):
        reasons |= dict.fromkeys(two_valued, "two values")
    return {name: reason for name, reason in reasons.items() if reason}


def earlier_results(columns: dict[str, Column]) -> set[str]:
    """The columns that jaxvq itself added, if the table is its own output."""
    names = list(columns)
    lines = "".join(re.sub(r"(_input)+$", "", name).replace("\n", " ") + "\n" for name in names)
    found: set[str] = set()
    for run in _RESULTS.finditer(lines):
        start = lines.count("\n", 0, run.start())
        # A table may have a code and a distance of its own, but hardly one with so many digits.
        second = columns[names[start + 1]].values
        is_ours = run[0] != "code\ndistance\n" or (abs(second - second.round(6)) > 0).any()
        if is_ours and _is_whole(columns[names[start]]):
            found.update(names[start : start + run[0].count("\n")])
    return found


def _reason_from_cells(column: Column) -> str | None:
    present = column.values[~column.missing]
    if len(present) == 0:
        return "empty"
    n_words, n_answers = column.words.sum(), np.count_nonzero(column.kinds == Kind.ANSWER)
    if n_words and 2 * (n_words + n_answers) > len(present):
        return "text"
    if np.isfinite(present[0]) and (present == present[0]).all():
        return "constant"
    return None


def _words(name: str) -> str:
    """`customerID`, `Customer_Id` and `customer id` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d#])", " ", re.sub(r"(_input)+$", "", name))
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def _reason_from_meaning(name: str, column: Column, is_whole: bool, is_padded: bool) -> str | None:
    """What the numbers stand for, if they are not amounts."""
    values = column.values[~np.isnan(column.values)]
    if _DATE_NAME.fullmatch(name) and not column.units.any():
        return "date"
    if not is_whole or len(values) < 2:
        return None
    if name.split()[-1:] == ["id"]:
        return "row number"
    if _INDEX_NAME.fullmatch(name) and len(np.unique(values)) == len(values):
        return "row number"
    # A count may restart for each group, or skip, but "mass number" does not count at all.
    if _COUNTER_NAME.fullmatch(name) and np.mean(np.diff(values) == 1) > 0.75:
        return "row number"
    if _CODE_NAME.fullmatch(name) or is_padded:
        return "code"
    are_years = "year" in name.split() and 1800 <= values.min() and values.max() <= 2200
    if are_years or _are_dates(values):
        return "date"
    return "code" if _are_long_codes(values) else None


def _are_long_codes(values: np.ndarray) -> bool:
    """Whether they look like phone numbers: long, of one length, and with no round endings."""
    if len(values) < _MANY_ROWS or values.min() < 10**8:
        return False
    is_one_length = np.ptp(np.floor(np.log10(values))) == 0
    return bool(is_one_length and np.mean(values % 100 == 0) < 0.5)


def _are_dates(values: np.ndarray) -> bool:
    """Whether all read as 202601, as 20260105 or as 20260105093000."""
    for digits, layout in _DATE_FORMATS.items():
        if 1900 <= values.min() / 10 ** (digits - 4) and values.max() / 10 ** (digits - 4) < 2100:
            spelled = np.unique(values).astype(np.int64).astype(str)
            is_valid = pd.to_datetime(spelled, format=layout, errors="coerce").notna()
            return bool(is_valid.all())
    return False


def _is_whole(column: Column) -> bool:
    values = column.values[column.kinds == Kind.NUMBER]
    return len(values) > 0 and not column.units.any() and bool((values == values.round()).all())


def _is_count(values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    return len(values) >= _MANY_ROWS and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _is_two_valued(column: Column) -> bool:
    values = column.values[~np.isnan(column.values)]
    if len(values) == 0:
        return False
    ends = values.min(), values.max()
    is_pair = bool(((values == ends[0]) | (values == ends[1])).all())
    return is_pair and (ends == (0, 1) or len(values) >= _MANY_ROWS)
