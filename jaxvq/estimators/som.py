"""Kohonen's self-organising map."""

import math
from collections.abc import Sequence
from typing import Any, Self, final

import numpy as np
from jaxtyping import ArrayLike, Float
from sklearn.utils.validation import check_is_fitted

from .. import graphs, hard, metrics
from .._core.data import Dataset, check_choice, checksums, choose_rows
from .._core.ops import Draws, to_host
from ..hard.pieces import Absorbed
from ..hard.tiny_maps import unmerged
from ..recipes import Progress
from ..recipes.annealing import anneal, count_epochs, ends
from .base import all_or_nothing, given_codes, warn_if_few_distinct
from .running import AbstractRunningQuantizer
from .seeds import Seed

_LATTICES = {"hex": graphs.hexagonal, "rect": graphs.rectangular}
_LAST_RADIUS = {"gaussian": 0.93, "exponential": 0.5, "bubble": 1.0}
_NARROWING = 1.17  # the most that the default radius shrinks by in an epoch
_SHORT_SIDE = 6  # a map with no side this long is tiny
_FEW_UNITS = 25  # with no more, a map has no unit to spare for a group that it missed
_BATCH_EPOCHS = 30
_LARGEST_DEFAULT = 1600
_LARGEST = 2**16  # smoothing an epoch costs the square of this


@final
class SOM(AbstractRunningQuantizer):
    """A lattice of code vectors, trained so that neighbours on it are neighbours in the data.

    Args:
        shape: (rows, columns). By default about 5 sqrt(N) units for N rows, at most 1,600, in the
            proportions of the two leading principal axes. There may be more units than rows.
        lattice: "hex", with odd rows shifted right, or "rect".
        toroidal: Join opposite borders.
        n_epochs: Passes over the data: by default 30 in batch, and online 500 steps per unit.
        method: "batch" or "online".
        radius: The neighbourhood's (first, last) width, in lattice steps. By default it falls
            from a quarter of the longer side (less with few epochs) to about 1.
        neighbourhood: "gaussian", "exponential" or "bubble".
        learning_rate: The online method's (first, last) rate.
        init: "pca", "random" (rows of the data), or a codebook to start from.
        allow_missing: Take NaN for a missing value, rather than refuse it.
        metric: "euclidean", or "cosine", which scales rows and code vectors to unit length.
        random_state: Seeds the online order and the random start.

    Attributes:
        shape_: (rows, columns). Unit (r, c) is code r * columns + c.
        graph_: The lattice.
        positions_: Each unit's (x, y) on the lattice, with neighbours 1 apart.
        clusters_: Each unit's cluster, in a map from `jaxvq map`. A new fit removes it.
    """

    clusters_: np.ndarray

    _traceable_fit = "hard.train_batch or hard.train_online, with a hard.KohonenRule"

    def __init__(
        self,
        shape: Sequence[int] | None = None,
        *,
        lattice: str = "hex",
        toroidal: bool = False,
        n_epochs: int | None = None,
        method: str = "batch",
        radius: float | tuple[float, float] | None = None,
        neighbourhood: str = "gaussian",
        learning_rate: float | tuple[float, float] = (0.5, 0.01),
        init: Any = "pca",
        allow_missing: bool = False,
        metric: str = "euclidean",
        random_state: Seed = None,
    ):
        self.shape = shape
        self.lattice = lattice
        self.toroidal = toroidal
        self.n_epochs = n_epochs
        self.method = method
        self.radius = radius
        self.neighbourhood = neighbourhood
        self.learning_rate = learning_rate
        self.init = init
        self.allow_missing = allow_missing
        self.metric = metric
        self.random_state = random_state

    @classmethod
    def from_codebook(
        cls,
        codebook: Float[ArrayLike, "codes d"],
        shape: Sequence[int],
        lattice: str = "hex",
        toroidal: bool = False,
        feature_names: Sequence[str] | None = None,
    ) -> Self:
        """A fitted map of these vectors, in row-major order. Each counts as having won one row."""
        som = cls(shape, lattice=lattice, toroidal=toroidal)
        dataset = som._dataset_to_fit(codebook, None)
        del som.metric_  # the codes came with none, so any may be set
        som.shape_, som.graph_ = som._lay_out(dataset)
        som.codebook_ = given_codes(codebook, len(som.graph_), dataset).astype(dataset.dtype)
        som.labels_, som.inertia_, som.n_iter_ = np.empty(0, np.int32), 0.0, 0
        som.counts_ = np.ones(len(som.graph_))
        som.feature_counts_, som.code_checksums_ = som.counts_[:, None], checksums(som.codebook_)
        if feature_names is not None:
            som.feature_names_in_ = np.array(feature_names, object)
        return som

    @property
    def positions_(self) -> Float[np.ndarray, "codes 2"]:
        assert self.graph_.positions is not None
        return self.graph_.positions

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Train the map from its start."""
        dataset = self._dataset_to_fit(X, sample_weight)
        shape, graph = self._lay_out(dataset)
        n_epochs = count_epochs(self.n_epochs, self.method, len(graph), len(dataset), _BATCH_EPOCHS)
        radii = self._radii(shape, n_epochs)
        rule = hard.KohonenRule(graph, radii[1], self.neighbourhood, "geometry")
        rates, start = ends(self.learning_rate, "learning_rate"), self._start(dataset, graph)
        warn_if_few_distinct(dataset, len(graph), expected=min(len(graph), len(dataset) // 2))
        codes = anneal(
            rule, start, dataset, self.method, n_epochs, radii, rates, self._key(), progress
        )
        is_default = self.method == "batch" and self.radius is None and self._starts_in_order
        if is_default and len(graph) <= min(_FEW_UNITS, len(dataset)):
            codes = unmerged(rule, codes, start, dataset)
        self.shape_, self.graph_ = shape, graph
        return self._keep(dataset, codes, n_epochs)._count(dataset)

    def umatrix(self) -> Float[np.ndarray, "rows columns"]:
        """Each unit's mean distance to its neighbours: high along the borders between clusters."""
        check_is_fitted(self, "codebook_")
        return metrics.umatrix(self.codebook_, self.graph_).reshape(self.shape_)

    def hits(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """The number of rows that each unit wins, in the map's shape."""
        return metrics.hits(self._dataset(X, sample_weight), self.codebook_).reshape(self.shape_)

    def topographic_error(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows whose two nearest units are not neighbours, 1 apart."""
        return metrics.topographic_error(
            self._dataset(X, sample_weight), self.codebook_, self.graph_
        )

    @property
    def _starts_in_order(self) -> bool:
        return isinstance(self.init, str) and self.init == "pca"

    def _lay_out(self, dataset: Dataset) -> tuple[tuple[int, ...], graphs.Graph]:
        check_choice(self.lattice, "lattice", _LATTICES)
        shape = _default_shape(dataset, self.toroidal) if self.shape is None else self.shape
        if len(shape := graphs.check_shape(shape)) != 2 or math.prod(shape) > _LARGEST:
            raise ValueError(
                f"shape must be (rows, columns), with at most {_LARGEST:,} units; got {shape}."
            )
        return shape, _LATTICES[self.lattice](*shape, toroidal=self.toroidal)

    def _radii(self, shape: Sequence[int], n_epochs: int) -> tuple[float, float]:
        check_choice(self.neighbourhood, "neighbourhood", _LAST_RADIUS)
        if self.radius is not None:
            return ends(self.radius, "radius")
        is_ordered = self._starts_in_order
        first, last = max(shape) / (4 if is_ordered else 2), _LAST_RADIUS[self.neighbourhood]
        if self.neighbourhood != "bubble":
            last *= min(1, max(shape) / _SHORT_SIDE)  # a tiny map would collapse
        if is_ordered and not self.toroidal and self.method == "batch":
            # A map that starts in order needs no wide radius, and narrowing it fast leaves folds.
            first = min(first, last * _NARROWING ** min(n_epochs - 1, 100))
        return max(first, last), last

    def _last_rule(self) -> hard.KohonenRule:
        last = self._radii(self.shape_, 1)[1]
        return hard.KohonenRule(self.graph_, last, self.neighbourhood, "geometry")

    def _revived(
        self, now: Absorbed, won: np.ndarray, piece: Dataset
    ) -> tuple[Absorbed, np.ndarray]:
        return now, won  # a unit's place on the lattice decides where it may go

    def _start(self, dataset: Dataset, graph: graphs.Graph) -> Float[np.ndarray, "codes d"]:
        if not isinstance(self.init, str):
            return given_codes(self.init, len(graph), dataset)
        check_choice(self.init, "init", ("pca", "random"))
        if self.init == "pca":
            return np.asarray(dataset.metric.project(hard.principal_plane(dataset, graph)))
        return to_host(dataset.take(choose_rows(dataset, Draws.of(self._key()), len(graph))))


def _default_shape(dataset: Dataset, toroidal: bool) -> tuple[int, int]:
    units = min(5 * math.sqrt(len(dataset)), _LARGEST_DEFAULT)
    first, second = np.linalg.norm(hard.principal_axes(dataset, 2)[1], axis=1)
    aspect = first / second if first < 2 * second else 2
    rows = max(2, round(math.sqrt(units / aspect)))
    rows += rows % 2 if toroidal else 0
    return rows, max(2, int(units / rows))
