"""Keeping k-means' centres useful while it learns from pieces, whatever the first piece was like.

The earlier rows are gone, so each centre stands for them by its count. A cell that the newest piece
shows to hold two groups is split, and the centre for it comes from merging two others.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

from .._core.data import Dataset
from .._core.fit import nearest_codes
from .._core.ops import to_host
from .pieces import Absorbed

# A centre that wins nothing is given up only if it stands for a few stray rows among many.
_RARE, _STRAY_ROWS = 0.02, 3.5
_MARGIN = 2.0  # a split must gain this many times what the merge costs, as one piece is noisy
_FEWEST_ROWS, _MOST_ROWS, _SPLITTING_PASSES = 8, 512, 3


def rebalanced(
    now: Absorbed,
    won: Float[np.ndarray, " codes"],
    dataset: Dataset,
    labels: Int[np.ndarray, " rows"],
) -> tuple[Absorbed, Float[np.ndarray, " codes"]]:
    """The centres, and the weight that each has `won` in all, after at most one split and merge."""
    codes, cells = now.prototypes, now.cells
    mass, error = np.asarray(cells.mass), np.asarray(cells.error)
    if len(codes) < 2 or now.counts.shape[1] > 1:
        return now, won
    cost_of_cell = won * error / np.where(mass > 0, mass, 1)
    worst = int(cost_of_cell.argmax())

    weight = np.asarray(dataset.weights())
    own = np.flatnonzero((labels == worst) & (weight > 0))
    if len(own := own[:: len(own) // _MOST_ROWS + 1]) < _FEWEST_ROWS:
        return now, won
    halves, shares = _split(to_host(dataset.take(own)).astype(float), weight[own])
    gain = won[worst] * shares.prod() * np.sum((halves[0] - halves[1]) ** 2)

    heir, squared = _nearest_others(codes)
    merging = squared * won * won[heir] / np.maximum(won + won[heir], 1e-300)
    merging[heir == worst] = np.inf
    is_idle = (mass == 0) & (won < min(_RARE * won.mean(), _STRAY_ROWS * dataset.mean_weight))
    merging[is_idle], merging[worst] = 0, np.inf
    if gain <= _MARGIN * merging[spare := int(merging.argmin())]:
        return now, won

    codes, counts, won = codes.copy(), now.counts.copy(), won.copy()
    if not is_idle[spare]:
        pair = [spare, heir[spare]]
        codes[heir[spare]] = np.average(codes[pair], axis=0, weights=counts[pair, 0] + 1e-300)
        counts[heir[spare]] += counts[spare]
    won[heir[spare]] += won[spare]
    pair = [worst, spare]
    codes[pair], won[pair] = halves, shares * won[worst]
    counts[pair] = shares[:, None] * counts[worst]
    return now._replace(prototypes=np.asarray(dataset.metric.project(codes)), counts=counts), won


def _nearest_others(
    codes: np.ndarray,
) -> tuple[Int[np.ndarray, " codes"], Float[np.ndarray, " codes"]]:
    if codes.size * len(codes) <= 2**19:  # less work than calling the search
        apart = cdist(codes, codes, "sqeuclidean") + np.diag(np.full(len(codes), np.inf))
        return apart.argmin(axis=1), apart.min(axis=1)
    index, squared = nearest_codes(Dataset.trusted(codes), codes, k=2)
    return np.where(index[:, 0] == np.arange(len(codes)), index[:, 1], index[:, 0]), squared[:, 1]


def _split(
    rows: Float[np.ndarray, "rows d"], weight: Float[np.ndarray, " rows"]
) -> tuple[Float[np.ndarray, "2 d"], Float[np.ndarray, " 2"]]:
    """The means of the two sides of a cut, and their shares of the weight."""
    middle = np.average(rows, axis=0, weights=weight)
    across = (rows - middle)[np.argmax(np.sum((rows - middle) ** 2, axis=1))]
    halves, shares = np.stack([middle, middle]), np.array([1.0, 0.0])
    for _ in range(_SPLITTING_PASSES):
        side = (rows - middle) @ across > 0
        if side.all() or not side.any():
            break
        parts = np.stack([weight * ~side, weight * side])
        halves, shares = parts @ rows / parts.sum(axis=1)[:, None], parts.sum(axis=1) / weight.sum()
        middle, across = halves.mean(axis=0), halves[1] - halves[0]
    return halves, shares
