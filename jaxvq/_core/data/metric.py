"""How nearness is measured. Learners see only squared distances, whatever the metric."""

import abc
import dataclasses
from typing import Any, ClassVar, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..ops import AnyArray, array_module, is_traced
from .validation import check_choice


@dataclasses.dataclass(frozen=True)
class AbstractMetric(abc.ABC):
    """How rows enter, and what keeps a code on the surface that they then lie on."""

    name: ClassVar[str]
    is_flat: ClassVar[bool]  # whether rows enter as they are, so that any mean lies on the surface

    @abc.abstractmethod
    def enter(self, x: Float[AnyArray, "*batch d"]) -> Float[AnyArray, "*batch d"]:
        """The rows as learners see them. One that has no place becomes NaN."""

    @abc.abstractmethod
    def enter_sparse(self, x: Any) -> Any:
        """The same for a CSR matrix of floats."""

    @abc.abstractmethod
    def check(self, is_zero: Any, name: str) -> None:
        """Refuse rows that have no place. `is_zero()` says which rows are all zeros."""

    @abc.abstractmethod
    def project(
        self, codes: Float[AnyArray, "codes d"], centre: Any = 0.0, radius: Any = 1.0
    ) -> Float[AnyArray, "codes d"]:
        """The nearest points of the surface, in units where 0 is `centre` and 1 is `radius`."""


@final
class Euclidean(AbstractMetric):
    name: ClassVar[str] = "euclidean"
    is_flat: ClassVar[bool] = True

    def enter(self, x: Float[AnyArray, "*batch d"]) -> Float[AnyArray, "*batch d"]:
        return x

    def enter_sparse(self, x: Any) -> Any:
        return x

    def check(self, is_zero: Any, name: str) -> None:
        return None

    def project(
        self, codes: Float[AnyArray, "codes d"], centre: Any = 0.0, radius: Any = 1.0
    ) -> Float[AnyArray, "codes d"]:
        return codes


@final
class Cosine(AbstractMetric):
    """Rows and codes have unit length, so that a squared distance is 2 - 2 cos."""

    name: ClassVar[str] = "cosine"
    is_flat: ClassVar[bool] = False

    def enter(self, x: Float[AnyArray, "*batch d"]) -> Float[AnyArray, "*batch d"]:
        x = x.astype(float)
        if is_traced(x):  # a row that is left out later must not spoil the others' gradient
            has_place = jnp.isfinite(x).all(axis=-1, keepdims=True) & x.any(axis=-1, keepdims=True)
            return jnp.where(has_place, _to_unit_length(jnp.where(has_place, x, 1)), np.nan)
        return _to_unit_length(x)

    def enter_sparse(self, x: Any) -> Any:
        def per_row(reduce: np.ufunc, values: np.ndarray) -> np.ndarray:
            return np.repeat(reduce.reduceat(values, x.indptr[:-1]), np.diff(x.indptr))

        values = x.data.astype(float) / per_row(np.maximum, np.abs(x.data))
        values /= np.sqrt(per_row(np.add, values**2))
        return type(x)((values.astype(x.dtype), x.indices, x.indptr), x.shape)

    def check(self, is_zero: Any, name: str) -> None:
        if (zeros := np.flatnonzero(is_zero())).size:
            raise ValueError(
                f"Row {zeros[0]} of {name} (counting from 0) is all zeros, so it has no direction "
                f'for metric="cosine". Leave out such rows; there are {len(zeros)}.'
            )

    def project(
        self, codes: Float[AnyArray, "codes d"], centre: Any = 0.0, radius: Any = 1.0
    ) -> Float[AnyArray, "codes d"]:
        xp, outward = array_module(codes, centre), codes - centre
        # The mean of opposite rows has no direction, and any will serve it equally.
        first_axis = np.arange(codes.shape[1]) == 0
        outward = xp.where(outward.any(axis=1, keepdims=True), outward, first_axis)
        return (centre + radius * self.enter(outward)).astype(codes.dtype)


def _to_unit_length(x: Float[AnyArray, "*batch d"]) -> Float[AnyArray, "*batch d"]:
    xp = array_module(x)
    with np.errstate(invalid="ignore"):
        x = x / xp.abs(x).max(axis=-1, keepdims=True)  # so that no square overflows
    return x / xp.sqrt(xp.sum(x * x, axis=-1, keepdims=True))


METRICS: dict[str, AbstractMetric] = {metric.name: metric for metric in (Euclidean(), Cosine())}


def metric_named(name: str) -> AbstractMetric:
    check_choice(name, "metric", METRICS)
    return METRICS[name]
