"""How a search ranks coded vectors under each metric, without decoding them."""

import abc
from typing import ClassVar, final

import numpy as np
from jaxtyping import Float, Int

from .._core.nearest import nearest
from .cascade import check_near

Rows = Float[np.ndarray, "rows d"]
Origin = Float[np.ndarray, " d"]
Numbers = Float[np.ndarray, " rows"]
Candidates = Float[np.ndarray, "rows k d"]

_ROUNDING = 2.0**-40  # more than float64 loses in a distance


class AbstractScore(abc.ABC):
    """The score of a coded vector x = origin + scale t, which is lowest for the nearest.

    It is probe . t + base, where the query gives the probe and the base. A correction that is
    stored with x is then added to it, or `multiplies` it.
    """

    multiplies: ClassVar[bool] = False

    @abc.abstractmethod
    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        """Each query's probe and base."""

    @abc.abstractmethod
    def corrections(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        """The number to store with each vector."""

    @abc.abstractmethod
    def scores(self, queries: Rows, distances: Numbers, origin: Origin, scale: float) -> Numbers:
        """The score of a vector at this distance from each query."""

    @abc.abstractmethod
    def nearest(self, queries: Rows, vectors: Rows, k: int) -> Int[np.ndarray, "rows k"]:
        """By a search of all these vectors."""

    @abc.abstractmethod
    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        """In float64, as `jaxvq.nearest` defines them. It may overwrite `vectors`."""


@final
class _Euclidean(AbstractScore):
    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        return -2 * check_near((queries - origin) / scale), np.zeros(len(queries))

    def corrections(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return _squares((vectors - origin) / scale)

    def scores(self, queries: Rows, distances: Numbers, origin: Origin, scale: float) -> Numbers:
        return (distances * (1 + _ROUNDING) - _squares(queries - origin)) / scale**2

    def nearest(self, queries: Rows, vectors: Rows, k: int) -> Int[np.ndarray, "rows k"]:
        return _nearest(queries, vectors, k, "euclidean")

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        return _squares(np.subtract(vectors, queries[:, None], out=vectors))


@final
class _Cosine(AbstractScore):
    multiplies: ClassVar[bool] = True

    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        return -scale * queries, -queries @ origin

    def corrections(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return _inverse_lengths(vectors)

    def scores(self, queries: Rows, distances: Numbers, origin: Origin, scale: float) -> Numbers:
        return distances / 2 - 1 + _ROUNDING

    def nearest(self, queries: Rows, vectors: Rows, k: int) -> Int[np.ndarray, "rows k"]:
        return _nearest(queries, vectors * _inverse_lengths(vectors)[:, None], k, "dot")

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        cosines = _products(queries, vectors) * _inverse_lengths(vectors)
        return np.maximum(2 - 2 * cosines, 0)


@final
class _Dot(AbstractScore):
    """A query is scaled to a largest entry of 1, which keeps the order."""

    multiplies: ClassVar[bool] = True

    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        return -queries / _largest(queries)[:, None], np.zeros(len(queries))

    def corrections(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return np.ones(len(vectors))

    def scores(self, queries: Rows, distances: Numbers, origin: Origin, scale: float) -> Numbers:
        return (distances + queries @ origin) / _largest(queries) / scale

    def nearest(self, queries: Rows, vectors: Rows, k: int) -> Int[np.ndarray, "rows k"]:
        return _nearest(queries, vectors, k, "dot")

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        return -_products(queries, vectors)


SCORES: dict[str, AbstractScore] = {"euclidean": _Euclidean(), "cosine": _Cosine(), "dot": _Dot()}


def _nearest(queries: Rows, vectors: Rows, k: int, metric: str) -> Int[np.ndarray, "rows k"]:
    return np.reshape(nearest(queries, vectors, k, metric=metric)[0], (-1, k))


def _largest(queries: Rows) -> Numbers:
    sizes = np.abs(queries).max(axis=-1)
    return np.where(sizes > 0, sizes, 1)


def _squares(x: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    return np.vecdot(x, x)


def _products(queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
    return np.vecdot(queries[:, None], vectors)


def _inverse_lengths(x: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    """A vector of zeros gets 0, and so is at right angles to every query."""
    lengths = np.sqrt(_squares(x))
    return np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
