"""The host's one loop over blocks of rows."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import ArrayLike

from ..ops import block_rows

_CACHED_ELEMENTS = 2**16


def blocks(n_rows: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def small_blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Blocks of a matrix that stay in the cache while NumPy works on them."""
    return blocks(shape[0], max(16, _CACHED_ELEMENTS // shape[1]))


def map_blocks(
    function: Callable[[np.ndarray], ArrayLike], rows: np.ndarray, size: int | None = None
) -> np.ndarray:
    """A row-wise function of all the rows, in blocks padded to `size`, or to one of a few sizes."""
    size = size or block_rows(*rows.shape)
    results = [np.asarray(function(padded(rows[where], size))) for where in blocks(len(rows), size)]
    return np.concatenate(results)[: len(rows)]


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows, ((0, size - len(rows)), (0, 0)), mode="edge")
