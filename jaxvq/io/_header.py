"""Finding where a table starts, and whether its first row holds names."""

from itertools import pairwise, zip_longest

from ._numbers import is_number, is_word
from ._records import Record, usual_width


def split_header(rows: list[Record], header: bool | None) -> tuple[list[str] | None, list[Record]]:
    """Drop any title, and return the names (None without a header) and the data rows."""
    width = usual_width(rows)
    start = 0
    while start + 1 < len(rows) and _is_title(rows[start:], width):
        start += 1
    first, *rest = rows[start:]
    if header or (header is None and _is_header(first, rest)):
        # R writes no name above its row names.
        return [""] * _lacks_index_name(first, rest) + first.cells, rest
    if header is None and start and rows[start - 1].cells[0].startswith("#"):
        mark, *names = rows[start - 1].cells  # numpy.savetxt writes its header as a comment.
        names = [mark.lstrip("# "), *names] if mark != "#" else names
        if len(names) == width:
            return names, rows[start:]
    return None, rows[start:]


def _is_title(rows: list[Record], width: int) -> bool:
    row, following, *rest = rows
    if not any(map(is_word, row.cells)):
        return False
    numeric = _numeric_columns(rest[-20:])
    below = [cell for j, cell in enumerate(following.cells) if j in numeric]
    is_above_names = bool(below) and all(map(is_word, below))
    if row.filled == width:
        return row.cells[0].startswith("# ") or (is_above_names and following.line > row.line + 1)
    is_short = row.filled == 1 or 2 * row.filled < width
    return is_above_names or is_short or row.cells[0].startswith("#")


def _lacks_index_name(row: Record, body: list[Record]) -> bool:
    labels = [other.cells[0] for other in body]
    return (
        len(row.cells) > 1
        and len(set(labels)) == len(labels) > 1
        and all(other.filled == len(row.cells) + 1 for other in body)
        and (all(map(is_word, labels)) or labels == [str(i + 1) for i in range(len(labels))])
    )


def _numeric_columns(rows: list[Record]) -> dict[int, list[str]]:
    """The numbers in each column that holds no more words than numbers."""
    numeric = {}
    for j, cells in enumerate(zip_longest(*(row.cells for row in rows), fillvalue="")):
        numbers = list(filter(is_number, cells))
        if numbers and len(numbers) >= sum(map(is_word, cells)):
            numeric[j] = numbers
    return numeric


def _is_header(row: Record, body: list[Record]) -> bool:
    if not any(map(is_number, row.cells)):
        return any(map(is_word, row.cells))
    numeric = {j: cells for j, cells in _numeric_columns(body).items() if j < len(row.cells)}
    n_words = sum(is_word(row.cells[j]) for j in numeric)
    numbers = {j: row.cells[j] for j in numeric if is_number(row.cells[j])}
    integers = [int(cell) for cell in numbers.values() if cell.isdecimal()]
    rising = len(integers) == len(numbers) and all(a < b for a, b in pairwise(integers))

    if n_words:
        if rising:  # Such as id,2019,2020.
            return True
    elif not numbers or not rising:
        return False
    elif integers == list(range(len(integers))):  # As pandas names the columns of an array.
        has_fractions = any(not any(c.lstrip("-").isdecimal() for c in numeric[j]) for j in numbers)
        is_a_long_count = len(integers) > 3 and str(len(integers)) != body[0].cells[0]
        if has_fractions or is_a_long_count or not row.cells[0]:
            return True
        if len(integers) == 1:
            return False
    elif len(integers) < 2 or not all(1900 <= year <= 2100 for year in integers):
        return False
    raise ValueError(
        f"line {row.line} ({', '.join(row.cells[:6])}) may hold column names or data. "
        "Say which with --header or --no-header."
    )
