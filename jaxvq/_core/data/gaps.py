"""What must be known of missing values before any work starts."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float


class Gaps(NamedTuple):
    """The rows that have no value at all, and each column's mean (NaN if it has no value)."""

    empty: Bool[np.ndarray, " rows"]
    means: Float[np.ndarray, " d"]

    @classmethod
    def of(cls, blocks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Self | None:
        """From blocks of rows and their weights. None if no value is missing."""
        empty, total, mass, found = [], 0.0, 0.0, False
        for rows, weight in blocks:
            missing = np.isnan(rows)
            empty.append(missing.all(axis=1))
            total += weight @ np.where(missing, 0, rows)
            mass += weight @ ~missing
            found |= missing.any()
        with np.errstate(invalid="ignore"):
            return cls(np.concatenate(empty), np.divide(total, mass)) if found else None
