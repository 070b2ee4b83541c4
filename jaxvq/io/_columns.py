"""Naming a table's columns, and deciding which of them are features."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

_INDEX_NAME = re.compile(
    r"unnamed: \d+(\.\d+)?|index|idx|level_0|id|key|no\.?|nr\.?|#|row[ _.]?(id|no|number|names?)?",
    re.IGNORECASE,
)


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
    """Find each wanted column, forgiving letter case and outer spaces where only one fits."""
    wanted = list(wanted)
    found, absent = [], []
    for name in wanted:
        key = name.strip().casefold()
        fits = [name] if name in names else [n for n in names if n.casefold() == key]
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


def listed(names: Sequence[str], limit: int = 20) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more


def reasons_to_leave_out(
    columns: dict[str, Column], asked: Sequence[str], has_header: bool
) -> dict[str, str]:
    reasons = {name: "asked" if name in asked else _flaw(c) for name, c in columns.items()}
    features = [name for name, reason in reasons.items() if not reason]
    if has_header:
        indices = [n for n in features if _INDEX_NAME.fullmatch(n) and _is_key(columns[n].values)]
    else:
        # With no name to go by, only a long, exact count beside other features is convincing.
        is_index = len(features) > 2 and features[0] == "x0" and _is_count(columns["x0"].values)
        indices = ["x0"] if is_index else []
    if len(indices) < len(features):
        reasons |= dict.fromkeys(indices, "row number")
    return {name: reason for name, reason in reasons.items() if reason}


def _flaw(column: Column) -> str | None:
    present = column.values[~column.missing]
    if len(present) == 0:
        return "empty"
    if 2 * column.n_words > len(present):
        return "text"
    if np.isfinite(present[0]) and (column.values == present[0]).all():
        return "constant"
    return None


def _is_key(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all()) and len(np.unique(values)) == len(values)


def _is_count(values: np.ndarray) -> bool:
    return len(values) >= 20 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())
