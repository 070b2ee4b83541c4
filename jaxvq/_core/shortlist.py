"""The few codes that a few rows could want, from one pass over a large codebook.

A search first prepares every code, which for a few rows would take most of its time.
"""

import numpy as np
from jaxtyping import Float, Int

from . import ops

_LEAST_CODES, _MOST_ROWS, _MOST_ELEMENTS = 1024, 256, 2**25


def shortlist(
    x: Float[np.ndarray, "rows d"], codebook: Float[np.ndarray, "codes d"], k: int, metric: str
) -> Int[np.ndarray, " some"] | None:
    """Codes, in order, that include each row's best `k`; or None if all should be searched."""
    n_rows, n_codes, kinds = len(x), len(codebook), (np.float32, np.float64)
    pays = n_codes >= max(_LEAST_CODES, 8 * n_rows * k) and n_rows <= _MOST_ROWS
    serves = x.dtype in kinds and codebook.dtype in kinds and x.shape[1] == codebook.shape[1]
    if not (pays and serves and n_rows * n_codes <= _MOST_ELEMENTS):
        return None
    with ops.on_host(False, ops.platform_of(ops.local_devices()[0])):
        if not ops.runs_directly():
            return None
    kind = np.finfo(np.result_type(x, codebook))
    rounding, underflow = (x.shape[1] + 16) * kind.eps, kind.tiny * 2**24
    with np.errstate(all="ignore"):
        if metric == "euclidean":
            most = ops.distance_table(codebook, x, by_point=True)
            doubt, stretch = underflow, 1 + 2 * rounding
        else:
            most, doubt = _products(x, codebook, metric == "cosine", rounding, underflow)
            stretch = 1
        if not np.isfinite(
            most.max()
        ):  # the search will name a bad value, or cope with a large one
            return None
        # Different sets have different best codes, which are far quicker to find than the best k.
        sets = min(n_codes, max(32 * k, 256))
        bests = most[:, : n_codes // sets * sets].reshape(n_rows, -1, sets).min(axis=1)
        most -= stretch * np.partition(bests, k - 1, axis=1)[:, k - 1 : k]
        return np.flatnonzero(most.min(axis=0) <= doubt)


def _products(
    x: np.ndarray, codebook: np.ndarray, is_cosine: bool, rounding: float, underflow: float
) -> tuple[Float[np.ndarray, "rows codes"], Float[np.ndarray, " codes"]]:
    """The most that -2 x.c can be, and how much less it can be, from the law of cosines."""
    # A row's length changes no winner. That of a typical code loses the fewest digits.
    length = np.median(np.linalg.norm(codebook[:: len(codebook) // 32].astype(float), axis=1))
    rows = x / np.abs(x).max(axis=1, keepdims=True).astype(float)
    rows *= length / np.linalg.norm(rows, axis=1, keepdims=True)
    points = np.vstack([0 * rows[0], rows]).astype(np.result_type(x, codebook))
    table = ops.distance_table(codebook, points, by_point=True)
    norms, most = table[0], table[1:]
    lengths = norms + table.dtype.type(length**2)
    error = 4 * rounding * lengths + underflow
    most += error - lengths
    if not is_cosine:
        return most, 2 * error
    most /= np.sqrt(norms)
    return most, 2 * error / np.sqrt(norms)
