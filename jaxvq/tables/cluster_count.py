"""How many clusters a map's rows fall into, and whether they fall into any."""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist
from sklearn.metrics import euclidean_distances

from .clustering import WardTree, silhouette, try_counts

_NOISE_ROWS = 800
_NOISE_TRIES = 5
_NOISE_ROUNDS = 10

Verdict = Literal["clusters", "cloud", "noise"]


class Candidates(NamedTuple):
    """How each number of clusters scored.

    Attributes:
        silhouettes: That of the rows, for each number that was tried.
        n_clusters: The number that was given, or else the one that scored best.
        noise: What so many clusters score on rows whose columns are unrelated, even noise.
        verdict: "clusters" if the rows fall apart; "cloud" if they score no better than one normal
            cloud of their shape; "noise" if they score no better than noise.
        parted: Under the last two verdicts, the columns that by themselves show a wide gap.
        clearer: Under those too, another number of clusters into which the rows do fall apart.
    """

    silhouettes: dict[int, float]
    n_clusters: int
    noise: float
    verdict: Verdict
    parted: tuple[int, ...] = ()
    clearer: int | None = None


def score_counts(
    tree: WardTree,
    rows: Float[np.ndarray, "rows d"],
    code: Int[np.ndarray, " rows"],
    count: int | None = None,
) -> Candidates:
    """Score the tree's cuts on rows, since the units look well separated even for noise."""
    distances, ones = euclidean_distances(rows - rows.mean(axis=0)), np.ones(len(rows))

    def score(count: int) -> float:
        return float(np.nan_to_num(silhouette(distances, ones, tree.cut(count)[code])))

    scores = try_counts(score, min(len(tree.codes), max(2, len(rows) // 3)))
    best = max(scores, key=scores.__getitem__, default=1)
    count = count or best
    if count == 1:
        return Candidates(scores, 1, np.nan, "clusters" if scores else "noise")
    scores[count] = score(count)
    noise, verdict = _judge(rows, count, scores[count])
    found = Candidates(dict(sorted(scores.items())), count, noise, verdict)
    if verdict == "clusters":
        return found
    # A poor score of the number that was asked for says nothing about the rows.
    has_clearer = best not in (1, count) and _judge(rows, best, scores[best])[1] == "clusters"
    return found._replace(parted=_parted_columns(rows), clearer=best if has_clearer else None)


def _judge(rows: Float[np.ndarray, "rows d"], count: int, score: float) -> tuple[float, Verdict]:
    """What so many clusters score on noise, and how the rows' score compares."""
    generator, n = np.random.default_rng(0), min(len(rows), _NOISE_ROWS)
    spreads = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False)
    # Few rows of noise may score well by luck, so they get several tries.
    draws = generator.random((min(_NOISE_ROWS // n, _NOISE_TRIES), n, rows.shape[1]))
    noise = max(_best_score(points * rows.std(axis=0), count) for points in draws)
    cloud = _best_score(generator.normal(size=(n, len(spreads))) * spreads, count)

    def beats(rival: float) -> bool:
        luck = (0.05 + len(rows) ** -0.5) * min(rival, 1 - rival)
        return score > rival + luck

    return noise, "noise" if not beats(noise) else "clusters" if beats(cloud) else "cloud"


def _parted_columns(rows: Float[np.ndarray, "rows d"]) -> tuple[int, ...]:
    """The columns with a wide gap, which the noise of other columns may hide from the map."""
    trim = len(rows) // 20
    steps = np.diff(np.sort(rows, axis=0)[trim : len(rows) - trim], axis=0)
    is_continuous = np.count_nonzero(steps, axis=0) >= 50
    return tuple(
        np.flatnonzero(is_continuous & (5 * steps.max(axis=0) > steps.sum(axis=0))).tolist()
    )


def _best_score(points: Float[np.ndarray, "n d"], count: int) -> float:
    """The silhouette of Ward's clusters after a few rounds of k-means, so that it errs high."""
    ones = np.ones(len(points))
    cluster = WardTree(points, ones).cut(min(count, len(points)))
    for _ in range(_NOISE_ROUNDS):
        members = cluster == np.unique(cluster)[:, None]
        cluster = cdist(points, members @ points / members.sum(axis=1)[:, None]).argmin(axis=1)
    return silhouette(euclidean_distances(points), ones, cluster)
