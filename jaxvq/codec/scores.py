"""How a search ranks coded vectors under each metric, without decoding them."""

import abc
from typing import ClassVar, final

import numpy as np
from jaxtyping import Float

from .cascade import check_near

Rows = Float[np.ndarray, "rows d"]
Origin = Float[np.ndarray, " d"]
Numbers = Float[np.ndarray, " rows"]
Candidates = Float[np.ndarray, "rows k d"]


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
    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        """In float64, as `jaxvq.nearest` defines them. It may overwrite `vectors`."""


@final
class _Euclidean(AbstractScore):
    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        return -2 * check_near((queries - origin) / scale), np.zeros(len(queries))

    def corrections(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return _squares(vectors - origin) / scale**2

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        return _squares(np.subtract(vectors, queries[:, None], out=vectors))


@final
class _Cosine(AbstractScore):
    multiplies: ClassVar[bool] = True

    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        return -scale * queries, -queries @ origin

    def corrections(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return _inverse_lengths(vectors)

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        cosines = _products(queries, vectors) * _inverse_lengths(vectors)
        return np.maximum(2 - 2 * cosines, 0)


@final
class _Dot(AbstractScore):
    def probes(self, queries: Rows, origin: Origin, scale: float) -> tuple[Rows, Numbers]:
        sizes = np.abs(queries).max(axis=1, keepdims=True)  # Scaling keeps the order.
        return -queries / np.where(sizes > 0, sizes, 1), np.zeros(len(queries))

    def corrections(self, vectors: Rows, origin: Origin, scale: float) -> Numbers:
        return np.zeros(len(vectors))

    def distances(self, queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
        return -_products(queries, vectors)


SCORES: dict[str, AbstractScore] = {"euclidean": _Euclidean(), "cosine": _Cosine(), "dot": _Dot()}


def _squares(x: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    return np.einsum("...j,...j->...", x, x)


def _products(queries: Rows, vectors: Candidates) -> Float[np.ndarray, "rows k"]:
    return np.einsum("ij,ikj->ik", queries, vectors)


def _inverse_lengths(x: Float[np.ndarray, "*batch d"]) -> Float[np.ndarray, "*batch"]:
    """A vector of zeros gets 0, and so is at right angles to every query."""
    lengths = np.sqrt(_squares(x))
    return np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0)
