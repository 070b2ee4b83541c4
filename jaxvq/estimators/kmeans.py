"""k-means, with scikit-learn's parameters."""

from typing import Any, Self, final

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray
from sklearn.base import ClusterMixin

from .. import hard
from .._core import (
    Source,
    check_choice,
    check_count,
    check_enough_rows,
    check_non_negative,
    host_generator,
    sketch,
)
from ..hard.relocation import relocate
from .base import AbstractRunningQuantizer, Progress, assign, given_codes, warn_if_few_distinct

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
        random_state: Seeds the starts.

    Attributes:
        cluster_centers_: The same array as `codebook_`.
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        allow_missing: bool = False,
        random_state: Any = None,
    ):
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.allow_missing = allow_missing
        self.random_state = random_state

    @property
    def cluster_centers_(self) -> Float[np.ndarray, "codes d"]:
        return self.codebook_

    @cluster_centers_.setter
    def cluster_centers_(self, centres: ArrayLike) -> None:
        self.codebook_ = np.asarray(centres)

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        sample_weight: ArrayLike | None = None,
        *,
        progress: Progress | None = None,
    ) -> Self:
        """Find the centres."""
        source = self._fit_source(X, sample_weight)
        n_clusters = check_count(self.n_clusters, "n_clusters")
        check_enough_rows(source, n_clusters)
        tol = check_non_negative(self.tol, "tol")
        if tol:
            tol *= float(source.standard_frame().scale.value) ** 2 / source.n_features

        max_iter, spent = check_count(self.max_iter, "max_iter"), 0

        def report(done: int, energy: float) -> None:
            if progress is not None:
                progress(spent + done, max_iter, 2 * energy)

        def lloyd(start: np.ndarray, rows: Source, most: int = max_iter) -> hard.BatchResult:
            rule = hard.KMeansRule()
            return hard.train_batch(rule, start, rows, max_iter=most, tol=tol, progress=report)

        trials = 2 * max_iter // 3 // _TRIAL_ITERATIONS
        if not isinstance(self.init, str):
            best = lloyd(given_codes(self.init, n_clusters, source), source)
        elif self.n_init == "auto" and trials > 1:
            rows = sketch(source, n_clusters, rng := host_generator(key := self._key()))

            def settle(codes: np.ndarray) -> np.ndarray:
                nonlocal spent
                trial = lloyd(codes, rows, _TRIAL_ITERATIONS)
                spent += len(trial.energies)
                return trial.prototypes

            start = relocate(settle(self._start(rows, key)), rows, settle, trials - 1, rng)
            best = lloyd(start, source, max_iter - spent)
        else:
            starts = 1 if self.n_init == "auto" else check_count(self.n_init, "n_init")
            fits = [
                lloyd(self._start(source, k), source) for k in jax.random.split(self._key(), starts)
            ]
            best = min(fits, key=lambda fit: starts > 1 and assign(source, fit.prototypes)[1])
        self._keep_counted(source, best.prototypes, spent + len(best.energies))
        if not self.counts_.all():
            warn_if_few_distinct(source, n_clusters)
        return self

    def _last_rule(self) -> hard.KMeansRule:
        return hard.KMeansRule()

    def _start(self, source: Source, key: PRNGKeyArray) -> Float[np.ndarray, "codes d"]:
        check_choice(self.init, "init", ("k-means++", "random"))
        if self.init == "k-means++":
            return hard.kmeans_plus_plus(source, self.n_clusters, key=key)
        chance = None if source.weight is None else source.weight / source.weight.sum()
        few = chance is not None and bool(np.count_nonzero(chance) < self.n_clusters)
        return source.filled(host_generator(key).choice(len(source), self.n_clusters, few, chance))
