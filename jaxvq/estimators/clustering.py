"""Grouping a map's codes into a few clusters, with each code weighted by the rows that it wins."""

from typing import NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from .. import graphs
from .._core.data import check_count

__all__ = ["Clustering", "cluster_codes"]

_MOST_CLUSTERS = 10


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
        n_clusters: By default the number from 2 to 10 with the best silhouette.
    """
    codes, hits = np.asarray(codebook, np.float64), np.asarray(hits, np.float64).ravel()
    used, weights = codes[hits > 0], hits[hits > 0]
    if n_clusters is None:
        counts = range(2, min(_MOST_CLUSTERS, len(used) - 1) + 1) or [len(used)]
    elif check_count(n_clusters, "n_clusters") <= len(used):
        counts = [n_clusters]
    else:
        raise ValueError(
            f"Cannot make {n_clusters} clusters of the {len(used)} codes that have rows. "
            "Ask for fewer clusters, or for a larger map."
        )
    joins, distances = _ward_joins(used, weights), cdist(codes, used)
    cuts = [_cut(joins, weights, count) for count in counts]
    scores = [_silhouette(distances[hits > 0], weights, cut) for cut in cuts]
    best = int(np.argmax(scores))
    return Clustering(cuts[best][distances.argmin(axis=1)], scores[best])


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


def _cut(joins: np.ndarray, weights: np.ndarray, n_clusters: int) -> np.ndarray:
    forest = graphs.from_edges(joins[: len(weights) - n_clusters], len(weights))
    _, cluster = connected_components(forest.adjacency)
    by_size = np.argsort(-np.bincount(cluster, weights), kind="stable")
    return np.argsort(by_size)[cluster]


def _silhouette(distances: np.ndarray, weights: np.ndarray, cluster: np.ndarray) -> float:
    if not cluster.any():
        return np.nan
    is_own = cluster[:, None] == np.arange(cluster.max() + 1)
    n_others = weights @ is_own - is_own
    mean = distances @ (is_own * weights[:, None]) / np.maximum(n_others, 1e-300)
    own, nearest = mean[is_own], np.where(is_own, np.inf, mean).min(axis=1)
    # A cluster of one code looks perfectly tight only because its rows' spread is not seen.
    is_alone = np.bincount(cluster)[cluster] == 1
    scores = np.where(is_alone, 0, (nearest - own) / np.maximum(own, nearest).clip(1e-300))
    return float(np.average(scores, weights=weights))
