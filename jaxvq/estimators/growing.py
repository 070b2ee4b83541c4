"""Networks that grow to a size, and find their own graph or shape on the way."""

import abc
from typing import Any, Self, final

import numpy as np
from jaxtyping import ArrayLike, Float

from .. import hard, metrics
from .._core import Source, check_count
from ..hard.growing import check_capacity
from .annealing import count_epochs
from .base import AbstractHardQuantizer, Progress, warn_if_few_distinct

_GROWING_SHARE = 0.6  # of the steps; in the others the rates fall
_LAST_COOLING = 0.05
_SETTLING_PASSES = 20
_SETTLING_WIDTHS = 1.5, 0.7


class AbstractGrowingQuantizer(AbstractHardQuantizer):
    """Grows online, then settles the codes in batch.

    Attributes:
        graph_: The graph over the codes.
        edges_: Its edges, an (E, 2) array.
    """

    max_codes: int
    n_epochs: int | None

    @abc.abstractmethod
    def _growth(self) -> hard.AbstractGrowth:
        """The algorithm."""

    @abc.abstractmethod
    def _settle(self, network: hard.Network, source: Source) -> Float[np.ndarray, "codes d"]:
        """The codes without the noise of single steps."""

    @property
    def edges_(self) -> np.ndarray:
        return self.graph_.edges

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Grow the network, at a pace that fills it within `n_epochs`."""
        growth = self._growth()
        max_codes = check_capacity(growth, self.max_codes)
        source = self._fit_source(X, sample_weight)
        n_epochs = count_epochs(self.n_epochs, "online", max_codes, len(source), 0)
        steps = n_epochs * len(source)
        growing = int(_GROWING_SHARE * steps)
        falling = hard.decay(1, _LAST_COOLING, steps - growing)
        network = hard.grow(
            growth,
            source,
            max_codes,
            steps=steps,
            key=self._key(),
            cooling=lambda step: falling(np.maximum(step - growing, 0)),
            steps_per_code=max(1, growing // max_codes),
            progress=progress and (lambda done: progress(done, steps, np.nan)),
        )
        warn_if_few_distinct(source, min(max_codes, len(source)))
        self._keep(source, self._settle(network, source), n_epochs)
        self.graph_ = network.graph
        return self


class AbstractGrowingGraph(AbstractGrowingQuantizer):
    """Ends with each code at the mean of its rows."""

    def _settle(self, network: hard.Network, source: Source) -> Float[np.ndarray, "codes d"]:
        # This is k-means, except that an unused code stays where its edges are.
        rule = hard.KohonenRule(network.graph, width=0)
        return hard.train_batch(rule, network.prototypes, source, max_iter=_SETTLING_PASSES)[0]


class AbstractGrowingMap(AbstractGrowingQuantizer):
    """Ends as a batch SOM, which evens out the slices that came last.

    Attributes:
        shape_: The sides of the map. Its units are numbered in row-major order.
    """

    def topographic_error(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows whose two nearest units are not joined by an edge."""
        source = self._source(X, sample_weight)
        return metrics.topographic_error(source, self.codebook_, self.graph_)

    def _settle(self, network: hard.Network, source: Source) -> Float[np.ndarray, "codes d"]:
        assert network.shape is not None
        self.shape_ = network.shape
        narrowing = min(1, (max(network.shape) - 1) / 5)  # short sides would collapse
        first, last = (narrowing * width for width in _SETTLING_WIDTHS)
        return hard.train_batch(
            hard.KohonenRule(network.graph, last, "gaussian", "geometry"),
            network.prototypes,
            source,
            max_iter=_SETTLING_PASSES,
            schedules={"width": hard.decay(first, last, _SETTLING_PASSES // 2)},
        ).prototypes


@final
class GrowingNeuralGas(AbstractGrowingGraph):
    """Codes and edges that follow the data's topology: separate groups end up unconnected.

    Args:
        max_codes: The most codes, from 2 to 4,096.
        n_epochs: Passes over the data: by default enough for 500 steps per code.
        max_age: An edge goes once its ends have won more often than this since a row last lay
            between them. Lower values leave fewer edges.
        random_state: Seeds the start and the order of the rows.
    """

    def __init__(
        self,
        max_codes: int = 100,
        *,
        n_epochs: int | None = None,
        max_age: int = 50,
        random_state: Any = None,
    ):
        self.max_codes = max_codes
        self.n_epochs = n_epochs
        self.max_age = max_age
        self.random_state = random_state

    def _growth(self) -> hard.GasGrowth:
        # Errors must be remembered until every code has won a few times.
        memory = 20 * check_count(self.max_codes, "max_codes", 2)
        return hard.GasGrowth(max_age=self.max_age, error_decay=1 - 1 / max(memory, 200))


@final
class GrowingCellStructures(AbstractGrowingGraph):
    """One connected mesh of triangles, or of other simplices, refined where the error is largest.

    Args:
        max_codes: The number of codes to grow to, from `dimension` + 1 to 4,096.
        dimension: That of the simplices: 1 for a chain, 2 for triangles, 3 for tetrahedra.
        n_epochs: Passes over the data: by default enough for 500 steps per code.
        random_state: Seeds the start and the order of the rows.
    """

    def __init__(
        self,
        max_codes: int = 100,
        *,
        dimension: int = 2,
        n_epochs: int | None = None,
        random_state: Any = None,
    ):
        self.max_codes = max_codes
        self.dimension = dimension
        self.n_epochs = n_epochs
        self.random_state = random_state

    def _growth(self) -> hard.CellGrowth:
        return hard.CellGrowth(self.dimension)


@final
class GrowingGrid(AbstractGrowingMap):
    """A rectangular map that finds its own numbers of rows and columns.

    Args:
        max_codes: The most units, from 4 to 4,096. Growth ends when no row or column fits.
        n_epochs: Passes over the data: by default enough for 500 steps per unit.
        random_state: Seeds the order of the rows.
    """

    def __init__(
        self, max_codes: int = 100, *, n_epochs: int | None = None, random_state: Any = None
    ):
        self.max_codes = max_codes
        self.n_epochs = n_epochs
        self.random_state = random_state

    def _growth(self) -> hard.GridGrowth:
        return hard.GridGrowth(learning_rate=0.05)


@final
class GrowingSOM(AbstractGrowingMap):
    """A hypercubic map that finds its own number of dimensions, and the length of each.

    Args:
        max_codes: The most units, from 2 to 4,096. Growth ends when no slice fits.
        max_axes: The most dimensions.
        n_epochs: Passes over the data: by default enough for 500 steps per unit.
        random_state: Seeds the order of the rows.
    """

    def __init__(
        self,
        max_codes: int = 100,
        *,
        max_axes: int = 4,
        n_epochs: int | None = None,
        random_state: Any = None,
    ):
        self.max_codes = max_codes
        self.max_axes = max_axes
        self.n_epochs = n_epochs
        self.random_state = random_state

    def _growth(self) -> hard.HypercubeGrowth:
        return hard.HypercubeGrowth(self.max_axes)
