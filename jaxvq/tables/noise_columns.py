"""Which columns are noise. Clusters may be cut along those too, and so differ in them."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist
from scipy.special import chdtrc

_FEWEST_ROWS = 200  # Among fewer, even plain groups would often go unseen.
_CHANCE = 0.01
_FAR = 2  # No cut through one hump leaves a cluster so many standard deviations out.


def find_noise_columns(
    rows: Float[np.ndarray, "rows d"], cluster: Int[np.ndarray, " rows"]
) -> tuple[int, ...]:
    """Those that have no groups of their own, and of which the other columns tell nothing.

    If that holds for all, none is singled out.
    """
    if len(rows) < _FEWEST_ROWS:
        return ()
    rows = rows - rows.mean(axis=0)
    centres = np.array([rows[cluster == c].mean(axis=0) for c in np.unique(cluster)])
    distances, found = cdist(rows, centres, "sqeuclidean"), []
    for j in np.flatnonzero(abs(centres).max(axis=0) < _FAR * rows.std(axis=0)).tolist():
        by_the_others = (distances - (rows[:, j, None] - centres[:, j]) ** 2).argmin(axis=1)
        if not _differs_between(rows[:, j], by_the_others) and not _has_valley(rows[:, j]):
            found.append(j)
    return tuple(found) if len(found) < rows.shape[1] else ()


def _differs_between(centred: Float[np.ndarray, " rows"], group: Int[np.ndarray, " rows"]) -> bool:
    sizes, sums = np.bincount(group), np.bincount(group, centred)
    chi_squared = np.sum(sums**2 / sizes.clip(1)) / centred.var()
    return chdtrc(max(np.count_nonzero(sizes) - 1, 1), chi_squared) < _CHANCE


def _has_valley(values: Float[np.ndarray, " rows"]) -> bool:
    """Whether some run of the sorted values is far wider than a run on each side of it."""
    run = math.ceil(1.5 * len(values) ** 0.5)
    ordered = np.sort(values)
    widths = ordered[run:] - ordered[:-run]
    beside = np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    # A run's width varies by a share of 1 / sqrt(run) by chance.
    return bool((widths > math.exp(6 / run**0.5) * beside).any())
