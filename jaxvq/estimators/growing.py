"""Networks that grow to a size, and find their own graph or shape on the way."""

import abc
from typing import Self, final

import numpy as np
from jaxtyping import ArrayLike, Int

from .. import graphs, hard, metrics
from .._core.data import Dataset, check_count
from ..hard.growing import check_capacity
from ..hard.schedules import Schedule
from ..recipes import Progress
from ..recipes.annealing import count_epochs
from .base import AbstractHardQuantizer, all_or_nothing, warn_if_few_distinct
from .seeds import Seed

_GROWING_SHARE = 0.6  # of the steps; in the others the rates fall
_LAST_COOLING = 0.05
_SETTLING_PASSES = 20
_SETTLING_WIDTHS = 1.5, 0.7


class AbstractGrowingQuantizer(AbstractHardQuantizer):
    """Grows online, then settles the code vectors in batch.

    Attributes:
        graph_: The graph over the codes.
        edges_: Its edges, an (E, 2) array.
    """

    max_codes: int
    n_epochs: int | None
    _traceable_fit = "hard.grow"

    @abc.abstractmethod
    def _growth(self) -> hard.AbstractGrowth:
        """The algorithm."""

    @abc.abstractmethod
    def _settle(self, network: hard.Network, dataset: Dataset) -> hard.Network:
        """The network without the noise of single steps."""

    @property
    def edges_(self) -> Int[np.ndarray, "edges 2"]:
        return self.graph_.edges

    @all_or_nothing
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
        dataset = self._dataset_to_fit(X, sample_weight)
        n_epochs = count_epochs(self.n_epochs, "online", max_codes, len(dataset), 0)
        steps = n_epochs * len(dataset)
        growing = int(_GROWING_SHARE * steps)
        falling = hard.decay(1, _LAST_COOLING, steps - growing)
        network = hard.grow(
            growth,
            dataset,
            max_codes,
            steps=steps,
            key=self._key(),
            cooling=lambda step: falling(np.maximum(step - growing, 0)),
            steps_per_code=max(1, growing // max_codes),
            progress=progress and (lambda done: progress(done, steps, np.nan)),
        )
        assert isinstance(network, hard.Network)
        warn_if_few_distinct(dataset, min(max_codes, len(dataset)))
        codes, self.graph_, _ = self._settle(network, dataset)
        return self._keep(dataset, codes, n_epochs)


class AbstractGrowingMap(AbstractGrowingQuantizer):
    """Ends as a batch SOM, which evens out the slices that came last.

    Attributes:
        shape_: The sides of the map. Its units are numbered in row-major order.
    """

    def topographic_error(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows whose two nearest units are not joined by an edge."""
        dataset = self._dataset(X, sample_weight)
        return metrics.topographic_error(dataset, self.codebook_, self.graph_)

    def _settle(self, network: hard.Network, dataset: Dataset) -> hard.Network:
        assert network.shape is not None
        self.shape_ = network.shape
        narrowing = min(1, (max(network.shape) - 1) / 5)  # short sides would collapse
        first, last = (narrowing * width for width in _SETTLING_WIDTHS)
        rule = hard.KohonenRule(network.graph, last, "gaussian", "geometry")
        width = hard.decay(first, last, _SETTLING_PASSES // 2)
        return _after_passes(rule, network, dataset, width=width)


@final
class GrowingNeuralGas(AbstractGrowingQuantizer):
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
        random_state: Seed = None,
    ):
        self.max_codes = max_codes
        self.n_epochs = n_epochs
        self.max_age = max_age
        self.random_state = random_state

    def _growth(self) -> hard.GasGrowth:
        # Errors must be remembered until every code has won a few times.
        memory = 20 * check_count(self.max_codes, "max_codes", 2)
        return hard.GasGrowth(max_age=self.max_age, error_decay=1 - 1 / max(memory, 200))

    def _settle(self, network: hard.Network, dataset: Dataset) -> hard.Network:
        network = _at_means(network, dataset)
        if metrics.hits(dataset, network.prototypes).all():
            return network
        # Codes can be stranded between distant groups. k-means moves them, which voids their edges.
        codes = _after_passes(hard.KMeansRule(), network, dataset).prototypes
        return hard.Network(codes, graphs.induced_delaunay(codes, dataset))


@final
class GrowingCellStructures(AbstractGrowingQuantizer):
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
        random_state: Seed = None,
    ):
        self.max_codes = max_codes
        self.dimension = dimension
        self.n_epochs = n_epochs
        self.random_state = random_state

    def _growth(self) -> hard.CellGrowth:
        return hard.CellGrowth(self.dimension)

    def _settle(self, network: hard.Network, dataset: Dataset) -> hard.Network:
        return _at_means(network, dataset)


@final
class GrowingGrid(AbstractGrowingMap):
    """A rectangular map that finds its own numbers of rows and columns.

    Args:
        max_codes: The most units, from 4 to 4,096. Growth ends when no row or column fits.
        n_epochs: Passes over the data: by default enough for 500 steps per unit.
        random_state: Seeds the order of the rows.
    """

    def __init__(
        self, max_codes: int = 100, *, n_epochs: int | None = None, random_state: Seed = None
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
        random_state: Seed = None,
    ):
        self.max_codes = max_codes
        self.max_axes = max_axes
        self.n_epochs = n_epochs
        self.random_state = random_state

    def _growth(self) -> hard.HypercubeGrowth:
        return hard.HypercubeGrowth(self.max_axes)


def _at_means(network: hard.Network, dataset: Dataset) -> hard.Network:
    """After k-means passes in which an unused code stays where its edges are."""
    return _after_passes(hard.KohonenRule(network.graph, width=0), network, dataset)


def _after_passes(
    rule: hard.Rule, network: hard.Network, dataset: Dataset, **schedules: Schedule
) -> hard.Network:
    result = hard.train_batch(
        rule, network.prototypes, dataset, max_iter=_SETTLING_PASSES, schedules=schedules
    )
    return network._replace(prototypes=np.asarray(result.prototypes))
