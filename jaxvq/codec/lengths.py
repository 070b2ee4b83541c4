"""The lengths that are stored for "dot", where a long row beats every short one."""

import functools

import numpy as np
from jaxtyping import Float, Int

# By the bytes that hold a length: its levels in each doubling, and the least one's exponent.
_SCALES = {1: (12, -6), 2: (1024, -20)}


def length_bytes(metric: str, n_bytes: int, n_features: int) -> int:
    """Enough that a length is coded about as finely as a direction is."""
    if metric != "dot" or n_bytes == 1:
        return 0
    return 2 if n_bytes >= 32 or n_bytes >= max(4, n_features / 2) else 1


@functools.cache
def length_levels(n_bytes: int) -> Float[np.ndarray, " levels"]:
    """In working units. They are laid out as floats are, so every machine computes the same."""
    per_doubling, least = _SCALES[n_bytes]
    exponent, fraction = np.divmod(np.arange(256**n_bytes), per_doubling)
    return np.ldexp(1 + fraction / per_doubling, exponent + least)


def nearest_level(lengths: Float[np.ndarray, " rows"], n_bytes: int) -> Int[np.ndarray, " rows"]:
    levels = length_levels(n_bytes)
    above = np.searchsorted(levels, lengths).clip(1, len(levels) - 1)
    return above - (lengths - levels[above - 1] < levels[above] - lengths)


def split_lengths(
    x: Float[np.ndarray, "rows d"], n_bytes: int
) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, "rows d"]]:
    """Each row's level, and the row divided by it."""
    level = nearest_level(np.sqrt(np.vecdot(x, x)), n_bytes)
    return level, np.divide(x, length_levels(n_bytes)[level, None], dtype=x.dtype)
