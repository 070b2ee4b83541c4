"""k-means, with scikit-learn's parameters."""

import warnings
from collections.abc import Iterator
from typing import Any, Self, final

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from sklearn.base import ClusterMixin

from .. import hard
from .._core.data import Dataset, check_choice, check_count, check_non_negative
from .._core.fit import check_enough_rows
from .._core.ops import host_generator, to_host
from ..hard.piece_revival import revived
from ..hard.pieces import Absorbed
from ..recipes import Progress
from .base import all_or_nothing, given_codes, warn_if_few_distinct
from .running import AbstractRunningQuantizer
from .seeds import Seed, generator_for_fit, seed_for_fit


@final
class KMeans(ClusterMixin, AbstractRunningQuantizer):
    """k-means: a few passes in small batches, and then Lloyd's, with every row assigned exactly.

    Args:
        n_clusters: The number of centres.
        size_min, size_max: The fewest and the most rows in a cluster, whatever their weights.
            `labels_` keeps to them exactly, and `inertia_` goes by those labels. `predict` still
            gives the nearest centre, and `partial_fit` takes no bounds.
        init: "k-means++", "random", an array of centres, or a function
            `init(X, n_clusters, random_state)` that gives them. Its X is a copy in floats, with
            any gaps filled by their columns' means, and for cosine at unit length. "k-means++"
            is the start of `hard.kmeans`; the others go straight to Lloyd's passes.
        n_init: The number of starts; the lowest inertia is kept. "auto" makes ten from
            "random" or a function, and otherwise one.
        max_iter: The most passes from one start, those in small batches included.
        tol: Stop when the centres' squared moves add up to this share of the features' mean
            variance.
        verbose: Print the inertia at each iteration, and why each run ended.
        copy_x, algorithm: Accepted as scikit-learn has them, and without effect. X is never
            modified, and one search serves for both "lloyd" and "elkan".
        allow_missing: Take NaN for a missing value, rather than refuse it.
        metric: "euclidean", or "cosine", which scales rows and code vectors to unit length.
        random_state: Seeds the starts.

    Attributes:
        cluster_centers_: The same array as `codebook_`.
    """

    _traceable_fit = "hard.kmeans"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: int | None = None,
        size_max: int | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        allow_missing: bool = False,
        metric: str = "euclidean",
        random_state: Seed = None,
    ):
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.allow_missing = allow_missing
        self.metric = metric
        self.random_state = random_state

    @property
    def cluster_centers_(self) -> Float[np.ndarray, "codes d"]:
        return self.codebook_

    @cluster_centers_.setter
    def cluster_centers_(self, centres: ArrayLike) -> None:
        self.codebook_ = np.asarray(centres)

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Find the centres."""
        dataset = self._dataset_to_fit(X, sample_weight)
        n_clusters = check_count(self.n_clusters, "n_clusters")
        check_enough_rows(dataset, n_clusters)
        tol, max_iter = check_non_negative(self.tol, "tol"), check_count(self.max_iter, "max_iter")

        def report(done: int, energy: float) -> None:
            if progress is not None:
                progress(done, max_iter, 2 * energy)
            if self.verbose:
                inertia = 2 * energy * len(dataset) * dataset.mean_weight
                print(f"Iteration {done - 1}, inertia {inertia}.")

        def run(origin: dict[str, Any]) -> hard.KMeansResult:
            if self.verbose:
                print("Initialization complete")
            watch = report if progress or self.verbose else None
            settings = {"max_iter": max_iter, "tol": tol, "progress": watch}
            settings |= {"size_min": self.size_min, "size_max": self.size_max}
            fit = hard.kmeans(dataset, n_clusters, **origin, **settings)
            if self.verbose and fit.converged:
                reason = f"center shift was within tolerance {tol}" if tol else "strict convergence"
                print(f"Converged at iteration {fit.n_iter - 1}: {reason}.")
            return fit

        origins = self._origins(dataset, self._count_starts())
        best = min(map(run, origins), key=lambda fit: fit.inertia)
        self._keep(dataset, best.codebook, best.n_iter, (best.labels, best.inertia))
        if not self._count(dataset).counts_.all():
            warn_if_few_distinct(dataset, n_clusters)
        return self

    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Learn from one more piece of the data, so that each centre stays a mean over all pieces.

        The first piece is fitted in full. From the second on, the centres are kept in float64, and
        those that are little missed move to split busy clusters.
        """
        if self.size_min is not None or self.size_max is not None:
            raise ValueError(
                "partial_fit cannot keep to size_min or size_max, since earlier pieces are gone. "
                "Call fit on all the rows; a memory map will do."
            )
        return super().partial_fit(X, y, sample_weight)

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None, **options: Any
    ) -> np.ndarray:
        """Fit, and return each row's centre."""
        return self.fit(X, y, sample_weight, **options).labels_

    def fit_transform(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None, **options: Any
    ) -> Float[np.ndarray, "rows codes"]:
        """Fit, and return the distance from each row to every centre."""
        return self.fit(X, y, sample_weight, **options).transform(X)

    def _count_starts(self) -> int:
        check_choice(self.algorithm, "algorithm", ("lloyd", "elkan"))
        if self.algorithm == "elkan" and self.n_clusters == 1:
            warnings.warn(
                "algorithm='elkan' has nothing to prune with one cluster.",
                RuntimeWarning,
                stacklevel=4,
            )
        is_drawn = isinstance(self.init, str) or callable(self.init)
        if self.n_init == "auto":
            return 10 if is_drawn and self.init != "k-means++" else 1
        if (n_init := check_count(self.n_init, "n_init")) > 1 and not is_drawn:
            message = f"The centres are given, so there is one start, not n_init={n_init}."
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return n_init

    def _last_rule(self) -> hard.KMeansRule:
        return hard.KMeansRule()

    def _revived(
        self, now: Absorbed, won: np.ndarray, piece: Dataset
    ) -> tuple[Absorbed, np.ndarray]:
        return revived(now, won, self.codebook_, piece)

    def _origins(self, dataset: Dataset, n_init: int) -> Iterator[dict[str, Any]]:
        """For each run of `hard.kmeans`, its start or the key for one."""
        if callable(self.init):
            rng = generator_for_fit(self)
            for _ in range(n_init):
                codes = self.init(_copy_of(dataset), self.n_clusters, random_state=rng)
                yield {"start": given_codes(codes, self.n_clusters, dataset)}
        elif not isinstance(self.init, str):
            yield {"start": given_codes(self.init, self.n_clusters, dataset)}
        else:
            check_choice(self.init, "init", ("k-means++", "random"))
            if self.init == "k-means++" and n_init == 1:
                # A key's bare words, since making one takes JAX a fifth of a small fit's time.
                yield {"key": np.array([0, seed_for_fit(self)], np.uint32)}
                return
            for key in jax.random.split(self._key(), n_init) if n_init > 1 else [self._key()]:
                if self.init == "random":
                    yield {"start": _random_rows(dataset, self.n_clusters, key)}
                else:
                    yield {"key": key}


def _random_rows(dataset: Dataset, count: int, key: PRNGKeyArray) -> Float[np.ndarray, "codes d"]:
    chance = None if dataset.weight is None else dataset.weight / dataset.weight.sum()
    few = chance is not None and bool(np.count_nonzero(chance) < count)
    return to_host(dataset.take(host_generator(key).choice(len(dataset), count, few, chance)))


def _copy_of(dataset: Dataset) -> Any:
    if dataset.is_sparse:
        return dataset.reader.rows.copy()
    return np.asarray(to_host(dataset.take(np.arange(len(dataset)))), dataset.dtype)
