"""A computed number, and how far it can be trusted."""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float


class Estimate(NamedTuple):
    """A float64 number or array, with the standard error of each entry.

    An exact integral has an error of 0: it is good to rounding.
    """

    value: Any
    error: Any

    @classmethod
    def of(cls, replicates: Float[np.ndarray, "replicates ..."]) -> Self:
        """The mean of independent replicates. A lone one is taken to be exact."""
        count = len(replicates)
        return cls(replicates.mean(axis=0), replicates.std(axis=0) / np.sqrt(max(count - 1, 1)))

    def __float__(self) -> float:
        return float(self.value)
