"""Graphs that follow from where the prototypes lie. Spanning tree ⊆ Gabriel ⊆ Delaunay."""

import numpy as np
import scipy.sparse
from jaxtyping import ArrayLike, Float
from scipy.spatial.distance import cdist

from .._core.data import Dataset, as_matrix, check_finite, check_untraced
from .._core.fit import nearest_codes
from .graph import Graph, from_edges

_FIRST_WITNESSES = 16


def minimum_spanning_tree(prototypes: Float[ArrayLike, "codes d"]) -> Graph:
    """The Euclidean minimum spanning tree."""
    squared = _squared_distances(prototypes)
    # SciPy reads 0 as no edge, and would leave coincident prototypes unjoined.
    lengths = scipy.sparse.csr_array(np.maximum(squared, np.finfo(float).tiny))
    tree = scipy.sparse.csgraph.minimum_spanning_tree(lengths)
    return from_edges(np.column_stack(tree.nonzero()), len(squared))


def gabriel(prototypes: Float[ArrayLike, "codes d"]) -> Graph:
    """Joins a and b unless a third prototype lies strictly inside the ball with diameter ab."""
    squared, edges = _squared_distances(prototypes), []
    for a, row in enumerate(squared):
        others, order = np.arange(a + 1, len(row)), np.argsort(row)
        # The few nearest to a rule out most pairs, which leaves little for the full test.
        for witnesses in np.split(order, [_FIRST_WITNESSES]):
            inside = row[witnesses] + squared[np.ix_(others, witnesses)] < row[others, None]
            others = others[~inside.any(axis=1)]
        edges.append(np.column_stack([np.full_like(others, a), others]))
    return from_edges(np.concatenate(edges), len(squared))


def induced_delaunay(
    prototypes: Float[ArrayLike, "codes d"], x: Float[ArrayLike, "rows d"] | Dataset
) -> Graph:
    """Joins the two prototypes nearest to each row (Martinetz, Schulten: "Topology Representing
    Networks"). Prototypes that no data lies between stay apart."""
    check_untraced("Building a graph", "jaxvq.nearest(x, prototypes, k=2)", prototypes, x)
    dataset = Dataset.of(x)
    prototypes = dataset.checked_codes(prototypes, "prototypes")
    if len(prototypes) == 1:
        return from_edges(np.empty((0, 2), int), 1)
    pairs, _ = nearest_codes(dataset, prototypes, k=2)
    return from_edges(pairs[dataset.weights() > 0], len(prototypes))


def _squared_distances(prototypes: ArrayLike) -> Float[np.ndarray, "codes codes"]:
    check_finite(points := as_matrix(prototypes, "prototypes"), "prototypes")
    return cdist(points, points, "sqeuclidean")
