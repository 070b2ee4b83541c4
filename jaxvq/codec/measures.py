"""The codec's metrics. Each orders coded vectors by a product with the query and one number."""

import abc
from typing import ClassVar, final

import numpy as np
from jaxtyping import Float

from .._core.data import check_choice
from .._core.data.metric import AbstractMetric, Cosine, Euclidean

Rows = Float[np.ndarray, "rows d"]
Origin = Float[np.ndarray, " d"]
Numbers = Float[np.ndarray, " rows"]
Candidates = Float[np.ndarray, "rows k d"]

_FARTHEST = 1e15  # in working units; squares must fit in float32


class AbstractMeasure(abc.ABC):
    """A vector x = origin + scale t scores probe . t + base, plus or times a number of its own."""

    space: ClassVar[AbstractMetric] = Euclidean()  # how rows and queries enter
    multiplies: ClassVar[bool] = False

    @abc.abstractmethod
    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        """Each query's probe and base."""

    @abc.abstractmethod
    def own(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        """Each vector's own number."""

    @abc.abstractmethod
    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        """In float64, as `jaxvq.nearest` defines them. It may overwrite `vectors`."""


@final
class _Euclidean(AbstractMeasure):
    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        return -2 * check_near((queries - origin) / scale), np.zeros(len(queries))

    def own(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return _squares(vectors - origin) / scale**2

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        return _squares(np.subtract(vectors, queries[:, None], out=vectors))


@final
class _Cosine(AbstractMeasure):
    space: ClassVar[AbstractMetric] = Cosine()
    multiplies: ClassVar[bool] = True

    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        return -scale * queries, -queries @ origin

    def own(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return _inverse_lengths(vectors)

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        cosines = _products(queries, vectors) * _inverse_lengths(vectors)
        return np.maximum(2 - 2 * cosines, 0)


@final
class _Dot(AbstractMeasure):
    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        sizes = np.abs(queries).max(axis=1, keepdims=True)  # which do not change the order
        return -queries / np.where(sizes > 0, sizes, 1), np.zeros(len(queries))

    def own(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return np.zeros(len(vectors))

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        return -_products(queries, vectors)


_MEASURES = {"euclidean": _Euclidean(), "cosine": _Cosine(), "dot": _Dot()}


def measure_named(name: str) -> AbstractMeasure:
    check_choice(name, "metric", _MEASURES)
    return _MEASURES[name]


def check_near(entered: Rows) -> Rows:
    """Rows in working units, unless they lie too far out."""
    if (size := np.abs(entered).max()) > _FARTHEST:
        raise ValueError(
            f"A value lies {size:.3g} times the training rows' spread from their mean: "
            "too far to code or search for. Check its units."
        )
    return entered


def _squares(x: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    return np.einsum("...j,...j->...", x, x)


def _products(queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
    return np.einsum("ij,ikj->ik", queries, vectors)


def _inverse_lengths(x: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    """A vector of zeros gets 0, and so is at right angles to every query."""
    lengths = np.sqrt(_squares(x))
    return np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
