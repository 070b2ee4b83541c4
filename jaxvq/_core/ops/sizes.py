"""How many rows to take at once: few enough for a CPU's caches, or enough to fill an accelerator.

Each is one of a few sizes, so that most other numbers of rows compile nothing.
"""

from .devices import device_memory, is_accelerator
from .tiles import tile_rows

CHUNK_ELEMENTS = 2**23
SMALLEST_CHUNK = 512


def chunk_rows(n_rows: int, n_features: int) -> int:
    """For one device's chunk, when XLA searches it."""
    if not is_accelerator():
        return table_rows(n_rows, n_features)
    most = max(SMALLEST_CHUNK, min(2**28, device_memory() // 64) // n_features)
    return _filling_rows(-(-n_rows // max(1, -(-n_rows // most))))


def table_rows(n_rows: int, width: int) -> int:
    """For work that builds a table this wide."""
    if is_accelerator():
        return min(_filling_rows(n_rows), max(SMALLEST_CHUNK, tile_rows(width)))
    rows, limit = SMALLEST_CHUNK, min(n_rows // 2, CHUNK_ELEMENTS // width)
    while rows * 8 <= limit:
        rows *= 8
    return rows


def block_rows(n_rows: int, n_features: int) -> int:
    """For a block that the host prepares, sends and waits for."""
    if n_rows <= 2048:
        return 8 if n_rows <= 8 else SMALLEST_CHUNK
    return table_rows(n_rows, n_features) if is_accelerator() else 2048


def rounded_up(count: int, per_doubling: int = 8, least: int = SMALLEST_CHUNK) -> int:
    """Up to one of so many sizes in each doubling, and to a multiple of `least`: powers of two."""
    unit = max(least, (1 << int(count).bit_length()) // (2 * per_doubling))
    return max(1, -(-count // unit)) * unit


def _filling_rows(rows: int) -> int:
    """Padding costs little until the rows fill the device, and then adds at most an eighth."""
    if rows > 2**15:
        return rounded_up(rows)
    return next(size for size in (SMALLEST_CHUNK, 2**12, 2**15) if size >= rows)
