"""What a source of rows must be able to do."""

import abc
import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from ..ops import AnyArray
from .placement import AbstractPlacement
from .site import Site


@dataclasses.dataclass(frozen=True, eq=False)
class AbstractReader(abc.ABC):
    """Rows in a container of some kind, read as the metric has them enter.

    Weights are None if equal, and otherwise average 1.

    Attributes:
        rows: The container.
        dtype: The precision in which the rows are searched.
    """

    rows: Any
    dtype: np.dtype

    @abc.abstractmethod
    def take(self, index: Int[AnyArray, "*batch"]) -> Float[AnyArray, "*batch d"]:
        """These rows as a dense array, with the column's mean in any gap."""

    @abc.abstractmethod
    def select(self, index: Int[AnyArray, " some"]) -> Self:
        """A reader of only these rows."""

    @abc.abstractmethod
    def mean(self, weight: Float[AnyArray, " rows"] | None) -> Float[AnyArray, " d"]:
        """In the widest float."""

    @abc.abstractmethod
    def scatter(self, centre: Float[AnyArray, " d"]) -> Float[AnyArray, " rows"]:
        """Each row's squared distance from `centre`, in the widest float."""

    @abc.abstractmethod
    def digest(self) -> Any:
        """A few values that change if any row does."""

    @abc.abstractmethod
    def place(self, weight: Float[AnyArray, " rows"] | None, site: Site) -> AbstractPlacement:
        """How the rows reach the devices."""

    @abc.abstractmethod
    def with_zero_column(self) -> Self:
        """The same rows with one more feature, which is 0."""

    def as_float64(self) -> "AbstractReader":
        """The same rows, searched in float64."""
        return dataclasses.replace(self, dtype=np.dtype(np.float64))
