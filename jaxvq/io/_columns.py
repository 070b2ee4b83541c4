"""Naming a table's columns, and deciding which of them are features."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

_INDEX_NAME = re.compile(
    r"unnamed: \d+(\.\d+)?|index|idx|level_0|__index_level_\d+__|key|no\.?|nr\.?|#"
    r"|row[ _.]?(id|no|number|names?)?",
    re.IGNORECASE,
)
_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id)|.*[a-z](Id|ID)")
_COUNTER_NAME = re.compile(r"(.*[ _.-])?(number|num|no\.?|nr\.?|index|#)", re.IGNORECASE)
_LONG_COUNT = 20


@dataclass(frozen=True)
class Column:
    """A column's values (NaN where a cell is no number), its gaps, and its count of words."""

    values: np.ndarray
    missing: np.ndarray
    n_words: int


def default_names(width: int) -> list[str]:
    return [f"x{j}" for j in range(width)]


def distinct_names(header: Sequence[str]) -> list[str]:
    """Name blank and repeated columns as pandas does."""
    names: dict[str, None] = {}
    for j, written in enumerate(header):
        name = stem = written or f"Unnamed: {j}"
        repeat = 0
        while name in names or (repeat and name in header):
            repeat += 1
            name = f"{stem}.{repeat}"
        names[name] = None
    return list(names)


def match_names(wanted: Iterable[str], names: list[str]) -> list[str]:
    """Find each wanted column, forgiving letter case and spacing where only one fits."""
    wanted = list(wanted)
    found, absent = [], []
    for name in wanted:
        fits = [name] if name in names else [n for n in names if _loosely(n) == _loosely(name)]
        if len(fits) == 1 and (fits[0] == name or fits[0] not in wanted):
            found += fits
        else:
            absent.append(name)
    if absent:
        raise ValueError(
            f"found no column {listed(absent)}. The columns are {listed(names)}. "
            "Correct the names, or if the file was misread, use --separator or --header."
        )
    return found


def _loosely(name: str) -> list[str]:
    return name.casefold().replace("_", " ").split()


def listed(names: Sequence[str], limit: int = 20) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more


def reasons_to_leave_out(
    columns: dict[str, Column], settled: dict[str, str], has_header: bool
) -> dict[str, str]:
    """Why each column that is no feature is none. The user or the file has `settled` some."""
    reasons = {name: settled.get(name) or _flaw(column) for name, column in columns.items()}
    features = [name for name, reason in reasons.items() if not reason]
    indices = [n for n in features if has_header and _is_named_index(n, columns[n].values)]
    # With no name to go by, only a long, exact count in front of other features is convincing.
    first = next(iter(columns))
    if len(features) > 2 and features[0] == first and _is_count(columns[first].values):
        indices.append(first)
    if len(set(indices)) < len(features):
        reasons |= dict.fromkeys(indices, "row number")
    return {name: reason for name, reason in reasons.items() if reason}


def _flaw(column: Column) -> str | None:
    present = column.values[~column.missing]
    if len(present) == 0:
        return "empty"
    if 2 * column.n_words > len(present):
        return "text"
    if np.isfinite(present[0]) and (present == present[0]).all():
        return "constant"
    return None


def _is_named_index(name: str, values: np.ndarray) -> bool:
    present = values[~np.isnan(values)]
    if len(present) < 2 or not (present == np.round(present)).all():
        return False
    if _ID_NAME.fullmatch(name):
        return True
    if _INDEX_NAME.fullmatch(name) and len(np.unique(present)) == len(present):
        return True
    # A count may restart for each group, or skip, but "mass number" does not count at all.
    return bool(_COUNTER_NAME.fullmatch(name) and np.mean(np.diff(present) == 1) > 0.75)


def _is_count(values: np.ndarray) -> bool:
    return len(values) >= _LONG_COUNT and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
