"""Loops on the host over blocks of rows, padded so that jitted code sees few shapes."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import ArrayLike


def map_blocks(
    function: Callable[[np.ndarray], ArrayLike], rows: np.ndarray, size: int | None = None
) -> np.ndarray:
    """A row-wise function of all the rows, in blocks of `size`, or else of one of three sizes.

    A `Source` would serve smaller chunks, in which the search cannot gain by grouping the codes.
    """
    size = size or (2048 if len(rows) > 2048 else 512 if len(rows) > 8 else 8)
    results = [np.asarray(function(padded(rows[where], size))) for where in blocks(len(rows), size)]
    return np.concatenate(results)[: len(rows)]


def padded(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows, ((0, size - len(rows)), (0, 0)), mode="edge")


def blocks(n_rows: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, n_rows, size))
