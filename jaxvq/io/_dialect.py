"""Finding a table's separator and decimal mark from its first rows."""

import re
from itertools import islice

from ._numbers import NUMBER, is_number, is_word
from ._records import WHITESPACE, Record, records, usual_width

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": WHITESPACE, " ": WHITESPACE}
_SEPARATOR_NAMES |= {"comma": ",", "semicolon": ";", "pipe": "|"}
_SAMPLE_ROWS = 200


def sample(text: bytes, separator: str) -> list[Record]:
    return list(islice(records(text, separator), _SAMPLE_ROWS))


def named_separator(name: str) -> str:
    separator = _SEPARATOR_NAMES.get(name, name)
    if separator != WHITESPACE and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(f"--separator takes one character, tab or whitespace, not {name!r}.")
    return separator


def find_separator(text: bytes, decimal: str | None) -> str:
    """Choose the separator that gives the most cells that are numbers."""
    splits = {mark: sample(text, mark) for mark in ("\t", ";", "|", WHITESPACE, ",")}
    by_comma, by_space = splits[","], splits[WHITESPACE]
    numbers = {
        mark: sum(is_number(cell) for row in rows for cell in row.cells)
        for mark, rows in splits.items()
        if usual_width(rows) > 1
    }
    if _is_one_column_with_decimal_commas(splits[";"], decimal):
        return ";"
    if numbers.get(",") and _commas_separate(by_comma):
        numbers.pop(WHITESPACE, None)  # The spaces lie inside cells.
    elif decimal == ",":
        numbers.pop(",", None)
    last = [rows[-1].cells if rows else [] for rows in (splits["\t"], by_space)]
    mixes_tabs_and_spaces = any(map(is_word, last[0])) and all(map(is_number, last[1]))
    if any(numbers.get(mark) for mark in "\t;|") and not mixes_tabs_and_spaces:
        numbers.pop(WHITESPACE, None)

    best = max(numbers, key=numbers.__getitem__, default=",")
    if best == "\t" and _tabs_only_align(splits["\t"], by_space):
        return WHITESPACE
    return best


def _is_one_column_with_decimal_commas(rows: list[Record], decimal: str | None) -> bool:
    lines = [";".join(row.cells) for row in rows]
    if len(lines) < 2 or not all(NUMBER[","].fullmatch(line) for line in lines[1:]):
        return False
    if decimal == "." or not any("," in line for line in lines[1:]):
        return False
    # As two columns of integers, it would have a name too few, or leading zeros.
    has_one_name = is_word(lines[0]) and "," not in lines[0]
    has_zeros = is_number(lines[0]) and any(re.search(r",0\d", line) for line in lines)
    return decimal == "," or has_one_name or has_zeros


def _commas_separate(rows: list[Record]) -> bool:
    """Whether a full row has a comma that is not between digits, and so is no decimal mark."""
    width = usual_width(rows)
    lines = (",".join(row.cells) for row in rows if row.filled == width)
    return any(re.search(r"\D,|,\D", line) for line in lines)


def _tabs_only_align(by_tab: list[Record], by_space: list[Record]) -> bool:
    """Whether some tabs are doubled, and the rows are even once the empty cells are gone."""
    width = usual_width(by_space)
    pairs = [(a, b) for a, b in zip(by_tab, by_space, strict=False) if a.filled > 1]
    is_even = all(len(b.cells) == width == sum(map(bool, a.cells)) for a, b in pairs)
    return is_even and any(a.filled > width for a, _ in pairs)


def find_decimal(rows: list[Record], separator: str) -> str:
    """Choose the mark that most numbers demand: 1,5 demands a comma, 1,500 demands neither."""
    votes = {".": 0, ",": 0}
    doubtful = None
    for row in rows:
        for cell in row.cells:
            marks = [mark for mark in votes if NUMBER[mark].fullmatch(cell)]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and ("," in cell or ("." in cell and separator == ";")):
                doubtful = doubtful or f"line {row.line}: {cell!r}"
    if doubtful and not any(votes.values()):
        raise ValueError(
            f"{doubtful} may have a decimal mark or a thousands mark. "
            "Say which is the decimal mark with --decimal . or --decimal ,"
        )
    return max(votes, key=votes.__getitem__)
