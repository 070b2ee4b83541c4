"""Grouping a map's codes into a few clusters, with each code weighted by the rows that it wins."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from .. import graphs
from .._core.data import check_count

_ALWAYS_TRIED = 20


class Clustering(NamedTuple):
    """Clusters of codes, numbered from 0 by falling number of rows.

    Attributes:
        of_code: Each code's cluster.
        silhouette: From -1 to 1: how much nearer a row's code is to its own cluster than to the
            next, as a mean over the rows. NaN for one cluster.
    """

    of_code: Int[np.ndarray, " codes"]
    silhouette: float


def cluster_codes(
    codebook: Float[ArrayLike, "codes d"],
    hits: Float[ArrayLike, " codes"],
    n_clusters: int | None = None,
) -> Clustering:
    """Cluster codes by Ward's method, as if each were there once for each of its `hits`.

    Joining groups of weights a and b whose means are d apart costs d^2 a b / (a + b), and the
    cheapest joins are made first. A code without hits goes with the nearest one that has some.

    Args:
        codebook: The codes.
        hits: The number of rows that each code wins.
        n_clusters: By default the number with the best silhouette.
    """
    tree = WardTree(codebook, hits)
    distances = cdist(tree.codes, tree.codes)

    def score(count: int) -> float:
        return silhouette(distances, tree.weights, tree.cut(count)[tree.has_hits])

    if n_clusters is None:
        scores = try_counts(score, len(tree.codes) - 1)
        n_clusters = max(scores, key=scores.__getitem__, default=len(tree.codes))
    return Clustering(tree.cut(n_clusters), score(n_clusters))


class WardTree:
    """The joins of Ward's method among the `codes` that have hits, which are their `weights`."""

    def __init__(self, codebook: Float[ArrayLike, "codes d"], hits: Float[ArrayLike, " codes"]):
        codes, hits = np.asarray(codebook, np.float64), np.asarray(hits, np.float64).ravel()
        self.has_hits = hits > 0
        self.codes, self.weights = codes[self.has_hits], hits[self.has_hits]
        self._joins = _ward_joins(self.codes, self.weights)
        self._nearest = cdist(codes, self.codes).argmin(axis=1)

    def cut(self, n_clusters: int) -> Int[np.ndarray, " codes"]:
        """Every code's cluster, from 0 by falling weight."""
        n_codes = len(self.codes)
        if check_count(n_clusters, "n_clusters") > n_codes:
            raise ValueError(
                f"Cannot make {n_clusters} clusters of the {n_codes} codes that have rows. "
                "Ask for fewer clusters, or for a larger map."
            )
        forest = graphs.from_edges(self._joins[: n_codes - n_clusters], n_codes)
        _, cluster = connected_components(forest.adjacency)
        by_size = np.argsort(-np.bincount(cluster, self.weights), kind="stable")
        return np.argsort(by_size)[cluster][self._nearest]


def try_counts(score: Callable[[int], float], most: int) -> dict[int, float]:
    """Score 2 to 20 clusters, and go on until twice the best number so far has been tried."""
    scores, best = {}, 2
    for count in range(2, most + 1):
        if count > max(_ALWAYS_TRIED, 2 * best):
            break
        scores[count] = score(count)
        best = count if scores[count] > scores[best] else best
    return scores


def _ward_joins(codes: np.ndarray, weights: np.ndarray) -> Int[np.ndarray, "joins 2"]:
    """One code from each side of every join, cheapest first. SciPy's linkage takes no weights."""
    means, weights = codes.copy(), weights.copy()
    is_open = np.ones(len(codes), dtype=bool)
    joins, chain = [], []
    # Follow nearest neighbours until two are each other's: Ward's method would join those.
    while len(joins) < len(codes) - 1:
        chain = chain or [int(is_open.argmax())]
        a = chain[-1]
        costs = cdist(means[[a]], means, "sqeuclidean")[0] / (1 / weights[a] + 1 / weights)
        costs[~is_open] = costs[a] = np.inf
        if len(chain) < 2 or costs.min() < costs[b := chain[-2]]:
            chain.append(int(costs.argmin()))
            continue
        joins.append((costs[b], a, b))
        means[a] = np.average(means[[a, b]], axis=0, weights=weights[[a, b]])
        weights[a] += weights[b]
        is_open[b] = False
        del chain[-2:]
    return np.array([pair for _, *pair in sorted(joins)], dtype=int).reshape(-1, 2)


def silhouette(
    distances: Float[np.ndarray, "n n"],
    weights: Float[np.ndarray, " n"],
    cluster: Int[np.ndarray, " n"],
) -> float:
    """The mean silhouette of weighted points. scikit-learn's takes no weights."""
    present, cluster = np.unique(cluster, return_inverse=True)
    if len(present) == 1:
        return np.nan
    is_own = cluster[:, None] == np.arange(len(present))
    n_others = weights @ is_own - is_own
    sums = csr_array((weights, (cluster, np.arange(len(cluster))))) @ distances
    mean = sums.T / np.maximum(n_others, 1e-300)
    own, nearest = mean[is_own], np.where(is_own, np.inf, mean).min(axis=1)
    # A cluster of one code looks perfectly tight only because its rows' spread is not seen.
    is_alone = np.bincount(cluster)[cluster] == 1
    scores = np.where(is_alone, 0, (nearest - own) / np.maximum(own, nearest).clip(1e-300))
    return float(np.average(scores, weights=weights))
