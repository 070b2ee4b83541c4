"""Keeping a map of a few units from merging groups that it has units enough to part.

Batch passes from the principal plane cannot part groups that lie over each other on that plane, and
a tiny map has no spare unit nearby to take one over.
"""

import jax
import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from .._core.data import Dataset
from .._core.fit import sum_by_winner
from .._core.ops import AnyArray, to_host
from .batch import train_batch
from .kohonen import KohonenRule
from .lloyd import kmeans

_TIGHTER = 0.5  # on data without groups, a map's cells are nearly as tight as those of k-means
_PASSES = 20


def unmerged(
    rule: KohonenRule,
    codes: Float[AnyArray, "codes d"],
    plane: Float[np.ndarray, "codes d"],
    dataset: Dataset,
) -> Float[AnyArray, "codes d"]:
    """The codes; or, if k-means finds far tighter cells, a map trained from its centres.

    `plane` is the lattice on the principal plane, by which the centres are put in order.
    """
    scatter = _scatter_in_cells(codes, dataset)
    found = kmeans(dataset, len(codes), key=jax.random.key(0), max_iter=_PASSES)
    if found.inertia >= _TIGHTER * scatter:
        return codes
    centres = to_host(found.codebook)
    order = linear_sum_assignment(cdist(plane, centres, "sqeuclidean"))[1]
    other = train_batch(rule, centres[order], dataset, max_iter=_PASSES).prototypes
    return other if _scatter_in_cells(other, dataset) < scatter else codes


def _scatter_in_cells(codes: AnyArray, dataset: Dataset) -> float:
    """The rows' squared distances from the means of their cells, which no smoothing has moved."""
    mass, offset, error, _ = to_host(sum_by_winner(dataset.site.enter(codes), dataset)[0])
    shift = np.sum(offset**2, axis=1) / np.where(mass > 0, mass, 1)
    return float(dataset.mean_weight * np.sum(error - shift))
