"""Deciding what each column is. docs/files.md states the same rules as a table."""

import re

import numpy as np
import pandas as pd

from ._delimited import DelimitedText
from ._numbers import Column, Kind
from ._typed import TypedFrame

_INDEX_NAME = re.compile(
    r"unnamed( \d+)+|index|idx|(index )?level \d+|key|no|nr|#|row ?(id|no|number|names?)?"
    r"|(patient|customer|member|subject|participant|user|student|employee)( number| num)?"
)
_CODE_NAME = re.compile(
    r"(.* )?(?<!\bof )(?<!\bper )(code|zip|zipcode|postcode|postal|plz|phone|telephone|tel|fax|ssn"
    r"|iban|isbn|ean|sku|account)( number| num| \d)?|.* (no|nr|#)"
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
    columns: dict[str, Column], settled: dict[str, str], source: DelimitedText | TypedFrame
) -> dict[str, str]:
    """Why each column is left out. The user or the file has `settled` some: "" keeps one."""
    names, results = list(columns), earlier_results(columns)
    known = dict.fromkeys(results, "result") | settled
    reasons = {n: known[n] if n in known else _reason_from_cells(c) for n, c in columns.items()}
    numeric = {name: columns[name] for name in names if not reasons[name] and name not in known}
    n_features = sum(not reason for reason in reasons.values())
    whole = [j for j, name in enumerate(names) if name in numeric and _is_whole(numeric[name])]
    padded = () if isinstance(source, TypedFrame) else {names[j] for j in source.zero_padded(whole)}
    others = {n: _reason_from_meaning(_words(n), c, n in padded) for n, c in numeric.items()}
    # With no name to go by, only a long count in front of other features is convincing.
    if n_features > 2 and names[0] in numeric and _is_count(columns[names[0]].values):
        others[names[0]] = "row number"
    if n_features > sum(map(bool, others.values())):
        reasons |= others

    # Once scaled, a two-valued column splits the rows more sharply than any measurement does,
    # so it alone would decide the clusters.
    features = [name for name, reason in reasons.items() if not reason]
    two_valued = [name for name in features if name in numeric and _is_two_valued(columns[name])]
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
    n_present, n_words = np.count_nonzero(~column.missing), np.count_nonzero(column.words)
    if n_words and 2 * (n_words + np.count_nonzero(column.kinds == Kind.ANSWER)) > n_present:
        return "text"
    first = column.values[column.missing.argmin()]
    is_constant = np.isfinite(first) and np.count_nonzero(column.values == first) == n_present
    return "empty" if not n_present else "constant" if is_constant else None


def _words(name: str) -> str:
    """`customerID`, `Customer_Id` and `customer id` alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d#])", " ", re.sub(r"(_input)+$", "", name))
    return " ".join(re.findall(r"[^\W_]+|#", spaced.lower()))


def _reason_from_meaning(name: str, column: Column, is_padded: bool) -> str | None:
    """What the numbers stand for, if they are not amounts."""
    if _DATE_NAME.fullmatch(name) and not column.units.any():
        return "date"
    if not _is_whole(column) or len(values := column.values[~np.isnan(column.values)]) < 2:
        return None
    is_index, is_counter = _INDEX_NAME.fullmatch(name), _COUNTER_NAME.fullmatch(name)
    # A count may restart for each group, or skip, but "mass number" does not count at all.
    counts = is_counter and (_is_count(values) or np.mean(np.diff(values) == 1) > 0.75)
    indexes = is_index and (_is_count(values) or pd.Index(values).is_unique)
    if counts or indexes or name.split()[-1:] == ["id"]:
        return "row number"
    if _CODE_NAME.fullmatch(name) or is_padded:
        return "code"
    are_years = "year" in name.split() and 1800 <= values.min() and values.max() <= 2200
    return "date" if are_years or _are_dates(values) else None


def _are_dates(values: np.ndarray) -> bool:
    """Whether all read as 202601, as 20260105 or as 20260105093000."""
    for digits, layout in _DATE_FORMATS.items():
        if 1900 <= values.min() / 10 ** (digits - 4) and values.max() / 10 ** (digits - 4) < 2100:
            spelled = np.unique(values).astype(np.int64).astype(str)
            is_valid = pd.to_datetime(spelled, format=layout, errors="coerce").notna()
            return bool(is_valid.all())
    return False


def _is_whole(column: Column) -> bool:
    parts = column.values[:100], column.values  # The first rows mostly spare a pass over the rest.
    has_fractions = any((np.floor(part) < part).any() for part in parts)
    return not has_fractions and not column.units.any() and Kind.NUMBER in column.kinds


def _is_count(values: np.ndarray) -> bool:
    """Whether they count from 0 or 1, though large ones may be rounded, as 1.625e+05 is."""
    values = values[~np.isnan(values)]
    starts = len(values) >= _MANY_ROWS and values[0] in (0, 1)
    return starts and np.allclose(values, values[0] + np.arange(len(values)), rtol=5e-3)


def _is_two_valued(column: Column) -> bool:
    is_varied = pd.Series(column.values[:100]).nunique() > 2
    levels = pd.Series([] if is_varied else column.values).value_counts()
    return len(levels) == 2 and (set(levels.index) == {0, 1} or levels.sum() >= _MANY_ROWS)
