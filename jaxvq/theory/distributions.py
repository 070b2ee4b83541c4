"""Distributions of data, each with its own way to take an average, and the error of an average."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self, final

import numpy as np
import scipy
from jaxtyping import ArrayLike, Float

from .._core.data import check_count
from .pieces import Table, resolve
from .tabulation import as_points

Numbers = Float[ArrayLike, " _"] | Sequence[float]

_REPLICATES = 16
_QUANTILES = 2**14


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


class Nodes(NamedTuple):
    """Points, weights that sum to 1, and psi at the points."""

    v: Float[np.ndarray, "rows d"]
    weight: Float[np.ndarray, " rows"]
    psi: Float[np.ndarray, "rows codes"]


class AbstractDistribution(abc.ABC):
    n_features: int

    @abc.abstractmethod
    def replicates(self, psi: Table, cuts: Float[np.ndarray, " cuts"]) -> Iterator[Nodes]:
        """Independent quadratures, the same on every call; just one if it is exact.

        In one dimension, `cuts` lists the places where the integrand is expected to jump.
        """

    def points(self) -> tuple[Float[np.ndarray, "rows d"], Float[np.ndarray, " rows"]]:
        """One quadrature that serves for all prototypes: its points, and weights that sum to 1."""
        parts = list(self.replicates(lambda v: v, np.empty(0)))
        v, weight = (np.concatenate([part[field] for part in parts]) for field in (0, 1))
        return v[weight > 0], weight[weight > 0] / len(parts)


Distribution = AbstractDistribution | Float[ArrayLike, "rows d"]


@final
class PiecewiseConstant(AbstractDistribution):
    """A density in one dimension, integrated exactly. The default is uniform on [0, 1].

    Args:
        edges: The ends of the pieces, rising.
        values: The height on each piece, equal by default. They are scaled to integrate to 1.
    """

    n_features = 1

    def __init__(self, edges: Numbers = (0.0, 1.0), values: Numbers | None = None):
        self.edges = np.asarray(edges, np.float64)
        if self.edges.ndim != 1 or len(self.edges) < 2 or not _rise(self.edges):
            raise ValueError(f"edges must list two or more finite, rising numbers; got {edges}.")
        widths = np.diff(self.edges)
        heights = _heights(np.ones_like(widths) if values is None else values, len(widths), "piece")
        self.values = heights / (heights @ widths)

    def replicates(self, psi: Table, cuts: Float[np.ndarray, " cuts"]) -> Iterator[Nodes]:
        v, length, table = resolve(psi, np.union1d(self.edges, cuts.clip(*self.edges[[0, -1]])))
        yield Nodes(v[:, None], length * self.values[np.digitize(v, self.edges[1:-1])], table)

    def points(self) -> tuple[Float[np.ndarray, "rows 1"], Float[np.ndarray, " rows"]]:
        below = np.append(0, np.cumsum(self.values * np.diff(self.edges)))
        v = np.interp((np.arange(_QUANTILES) + 0.5) / _QUANTILES, below, self.edges)
        return v[:, None], np.full(_QUANTILES, 1 / _QUANTILES)


@final
class Box(AbstractDistribution):
    """A density on a box in any dimension, integrated on independently scrambled Sobol points.

    Args:
        low, high: Opposite corners.
        density: From points (rows, d) to heights (rows,), at any scale. Uniform if not given.
        n_points: The least number of points. More make the errors smaller.
        seed: Seeds the scrambling.
    """

    def __init__(
        self,
        low: Numbers,
        high: Numbers,
        density: Callable[[np.ndarray], ArrayLike] | None = None,
        *,
        n_points: int = 2**17,
        seed: int = 0,
    ):
        if np.ndim(low) != 1 or np.shape(low) != np.shape(high) or not _rise(np.array([low, high])):
            raise ValueError(
                f"Expected two finite corners of shape (d,) with low < high, got {low} and {high}."
            )
        low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
        self.n_features = len(low)
        power = ((check_count(n_points, "n_points") - 1) // _REPLICATES).bit_length()
        self._quadratures = []
        for rng in np.random.default_rng(seed).spawn(_REPLICATES):
            sobol = scipy.stats.qmc.Sobol(len(low), seed=rng)  # pyright: ignore[reportCallIssue]
            v = low + (high - low) * sobol.random_base2(power)
            heights = _heights(np.ones(len(v)) if density is None else density(v), len(v), "point")
            self._quadratures.append((v, heights / heights.sum()))

    def replicates(self, psi: Table, cuts: Float[np.ndarray, " cuts"]) -> Iterator[Nodes]:
        return (Nodes(v, weight, psi(v)) for v, weight in self._quadratures)


@final
class Sample(AbstractDistribution):
    """Rows of equal weight. Values are their exact means; errors treat them as a random sample."""

    def __init__(self, x: Float[ArrayLike, "rows d"]):
        self._rows = np.random.default_rng(0).permutation(as_points(x, "x"))
        self.n_features = self._rows.shape[1]

    def replicates(self, psi: Table, cuts: Float[np.ndarray, " cuts"]) -> Iterator[Nodes]:
        count = min(_REPLICATES, len(self._rows))
        # Rows that do not divide evenly are shared by all the groups, so that every group's
        # weights sum to 1.
        shared, rest = np.split(self._rows, [len(self._rows) % count])
        for group in np.split(rest, count):
            v = np.vstack([shared, group])
            weight = np.repeat([1, count], [len(shared), len(group)]) / len(self._rows)
            yield Nodes(v, weight, psi(v))


def checked_inputs(
    prototypes: Float[ArrayLike, "codes d"], distribution: Distribution
) -> tuple[Float[np.ndarray, "codes d"], AbstractDistribution]:
    """The prototypes and the distribution, checked. An array of rows becomes a `Sample`."""
    prototypes = as_points(prototypes, "prototypes")
    if not isinstance(distribution, AbstractDistribution):
        distribution = Sample(distribution)
    if distribution.n_features != prototypes.shape[1]:
        raise ValueError(
            f"The distribution has {distribution.n_features} features, but the prototypes have "
            f"{prototypes.shape[1]}."
        )
    return prototypes, distribution


def _rise(values: np.ndarray) -> bool:
    return bool(values.size and np.isfinite(values).all() and (np.diff(values, axis=0) > 0).all())


def _heights(values: Numbers, count: int, place: str) -> Float[np.ndarray, " count"]:
    heights = np.asarray(values, np.float64)
    if heights.shape != (count,):
        raise ValueError(f"Expected {count} heights, one per {place}; got shape {heights.shape}.")
    if not (np.isfinite(heights).all() and heights.min() >= 0 and heights.any()):
        raise ValueError("A density must be finite, never negative, and somewhere positive.")
    return heights
