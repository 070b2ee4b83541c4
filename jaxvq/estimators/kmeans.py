"""k-means, with scikit-learn's parameters."""

from typing import Any, Self, final

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from sklearn.base import ClusterMixin

from .. import hard
from .._core.data import Dataset, check_choice, check_count, check_non_negative
from .._core.fit import check_enough_rows, sketch
from .._core.ops import Draws, host_generator, to_host
from ..hard.lloyd import absolute_tol
from ..hard.pieces import Absorbed
from ..hard.rebalancing import rebalanced
from ..hard.relocation import relocate
from .base import Progress, all_or_nothing, given_codes, warn_if_few_distinct
from .running import AbstractRunningQuantizer

_TRIAL_ITERATIONS = 20


@final
class KMeans(ClusterMixin, AbstractRunningQuantizer):
    """Lloyd's algorithm, with every row assigned exactly.

    Args:
        n_clusters: The number of centres.
        init: "k-means++", "random", or an array of centres.
        n_init: The number of starts; the lowest inertia is kept. "auto" makes one, and
            improves it by moving the centres that are least missed, which gains more in less time.
        max_iter: The most iterations from one start, those that try relocations included.
        tol: Stop when the centres' squared moves add up to this share of the features' mean
            variance.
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
        allow_missing: bool = False,
        metric: str = "euclidean",
        random_state: Any = None,
    ):
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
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
        spent = 0  # on trials

        def report(done: int, energy: float) -> None:
            if progress is not None:
                progress(spent + done, max_iter, 2 * energy)

        def lloyd(start: np.ndarray) -> hard.KMeansResult:
            settings = {"max_iter": max_iter - spent, "tol": tol, "progress": report}
            return hard.kmeans(dataset, n_clusters, start=start, **settings)

        trials = 2 * max_iter // 3 // _TRIAL_ITERATIONS
        key, rows = self._key() if isinstance(self.init, str) else None, None
        if key is not None and self.n_init == "auto" and trials > 1:
            rows = sketch(dataset, n_clusters, Draws.of(key).fork(-1))
        if key is None:
            best = lloyd(given_codes(self.init, n_clusters, dataset))
        elif rows is not None:
            settings = {"max_iter": _TRIAL_ITERATIONS, "tol": absolute_tol(tol, dataset)}

            def settle(codes: np.ndarray) -> np.ndarray:
                nonlocal spent
                trial = hard.train_batch(
                    hard.KMeansRule(), codes, rows, **settings, progress=report
                )
                spent += len(trial.energies)
                return np.asarray(trial.prototypes)

            first = settle(self._start(rows, key))
            best = lloyd(relocate(first, rows, settle, trials - 1, host_generator(key)))
        else:
            starts = 1 if self.n_init == "auto" else check_count(self.n_init, "n_init")
            fits = (lloyd(self._start(dataset, key)) for key in jax.random.split(key, starts))
            best = min(fits, key=lambda fit: fit.inertia)
        self._keep(dataset, best.codebook, spent + best.n_iter, (best.labels, best.inertia))
        if not self._count(dataset).counts_.all():
            warn_if_few_distinct(dataset, n_clusters)
        return self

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
