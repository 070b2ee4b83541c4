"""Naming a table's columns, and finding the ones that a user names."""

from collections.abc import Iterable, Sequence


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


def match_names(wanted: Iterable[str], names: list[str], cure: str = "") -> list[str]:
    """Find each wanted column, forgiving letter case and spacing where only one fits."""
    wanted, found, absent = list(wanted), [], []
    for name in wanted:
        fits = [name] if name in names else [n for n in names if _loosely(n) == _loosely(name)]
        if len(fits) == 1 and (fits[0] == name or fits[0] not in wanted):
            found += fits
        else:
            absent.append(name)
    if absent:
        raise ValueError(
            f"found no column {listed(absent)}. The columns are {listed(names)}. "
            f"Correct the names.{cure}"
        )
    return found


def _loosely(name: str) -> list[str]:
    return name.casefold().replace("_", " ").split()


def listed(names: Sequence[str], limit: int = 20) -> str:
    names = sorted(names, key=lambda name: name.endswith("]"))  # A list's many entries go last.
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + more
