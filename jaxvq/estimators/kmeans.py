"""k-means, with scikit-learn's parameters."""

import functools
import warnings
from typing import Any, Self, final

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from sklearn.base import ClusterMixin

from .. import hard
from .._core.data import Dataset, check_choice, check_count, check_non_negative
from .._core.fit import check_enough_rows
from .._core.ops import host_generator, to_host
from ..hard.lloyd import absolute_tol
from ..hard.pieces import Absorbed
from ..hard.rebalancing import rebalanced
from ..hard.relocation import improved_start
from .base import Progress, all_or_nothing, given_codes, warn_if_few_distinct
from .running import AbstractRunningQuantizer
from .seeds import generator_for_fit


@final
class KMeans(ClusterMixin, AbstractRunningQuantizer):
    """Lloyd's algorithm, with every row assigned exactly.

    Args:
        n_clusters: The number of centres.
        init: "k-means++", "random", an array of centres, or a function
            `init(X, n_clusters, random_state)` that gives them. Its X is a copy in floats, with
            any gaps filled by their columns' means, and for cosine at unit length.
        n_init: The number of starts; the lowest inertia is kept. "auto" makes ten from
            "random" or a function. From "k-means++" it makes one, which for all but small or
            very wide problems it improves by moving the centres that are least missed.
        max_iter: The most iterations from one start, those that try relocations included.
        tol: Stop when the centres' squared moves add up to this share of the features' mean
            variance.
        verbose: Print the inertia at each iteration, and why each run ended.
        copy_x, algorithm: Accepted as scikit-learn has them, and without effect. X is never
            modified, and one search serves for both "lloyd" and "elkan".
        allow_missing: Take NaN for a missing value, rather than refuse it.
        metric: "euclidean", or "cosine", which scales rows and codes to unit length.
        random_state: Seeds the starts.

    Attributes:
        cluster_centers_: The same array as `codebook_`.
    """

    _traceable_fit = "hard.kmeans"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        allow_missing: bool = False,
        metric: str = "euclidean",
        random_state: Any = None,
    ):
        self.n_clusters = n_clusters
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
        n_init, spent = self._count_starts(), 0  # `spent` counts the iterations of trials

        def report(done: int, energy: float) -> None:
            if progress is not None:
                progress(spent + done, max_iter, 2 * energy)
            if self.verbose:
                inertia = 2 * energy * len(dataset) * dataset.mean_weight
                print(f"Iteration {spent + done - 1}, inertia {inertia}.")

        def lloyd(start: np.ndarray) -> hard.KMeansResult:
            settings = {"max_iter": max_iter - spent, "tol": tol, "progress": report}
            if self.verbose:
                print("Initialization complete")
            fit = hard.kmeans(dataset, n_clusters, start=start, **settings)
            if self.verbose and fit.converged:
                reason = f"center shift was within tolerance {tol}" if tol else "strict convergence"
                print(f"Converged at iteration {spent + fit.n_iter - 1}: {reason}.")
            return fit

        def settle(rows: Dataset, iterations: int, codes: np.ndarray) -> np.ndarray:
            nonlocal spent
            settings = {"max_iter": iterations, "tol": absolute_tol(tol, dataset)}
            trial = hard.train_batch(hard.KMeansRule(), codes, rows, **settings, progress=report)
            spent += len(trial.energies)
            return np.asarray(trial.prototypes)

        if callable(self.init):
            rng = generator_for_fit(self)
            found = (
                self.init(_copy_of(dataset), n_clusters, random_state=rng) for _ in range(n_init)
            )
            starts = (given_codes(codes, n_clusters, dataset) for codes in found)
        elif not isinstance(self.init, str):
            starts = [given_codes(self.init, n_clusters, dataset)]
        elif n_init > 1:
            starts = (self._start(dataset, key) for key in jax.random.split(self._key(), n_init))
        else:
            key = self._key()
            start = functools.partial(self._start, key=key)
            if self.n_init == "auto":
                starts = [improved_start(dataset, n_clusters, start, settle, max_iter, key)]
            else:
                starts = [start(dataset)]
        best = min(map(lloyd, starts), key=lambda fit: fit.inertia)
        self._keep(dataset, best.codebook, spent + best.n_iter, (best.labels, best.inertia))
        if not self._count(dataset).counts_.all():
            warn_if_few_distinct(dataset, n_clusters)
        return self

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

    def _rebalanced(
        self, now: Absorbed, won: np.ndarray, piece: Dataset
    ) -> tuple[Absorbed, np.ndarray]:
        return rebalanced(now, won, piece, self.labels_)

    def _start(self, dataset: Dataset, key: PRNGKeyArray) -> Float[np.ndarray, "codes d"]:
        check_choice(self.init, "init", ("k-means++", "random"))
        if self.init == "k-means++":
            return np.asarray(hard.kmeans_plus_plus(dataset, self.n_clusters, key=key))
        chance = None if dataset.weight is None else dataset.weight / dataset.weight.sum()
        few = chance is not None and bool(np.count_nonzero(chance) < self.n_clusters)
        index = host_generator(key).choice(len(dataset), self.n_clusters, few, chance)
        return to_host(dataset.take(index))


def _copy_of(dataset: Dataset) -> Any:
    if dataset.is_sparse:
        return dataset.reader.rows.copy()
    return np.asarray(to_host(dataset.take(np.arange(len(dataset)))), dataset.dtype)
