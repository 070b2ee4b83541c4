"""A graph over the codes: its edges and the distances across it."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import scipy.sparse
from jaxtyping import ArrayLike, Float, Int

from .._core.data import check_count


@dataclasses.dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph on the nodes 0 to `n_nodes` - 1.

    Attributes:
        n_nodes: The number of nodes.
        edges: Each edge once, lower node first, sorted.
        positions: Where a lattice's nodes lie, with neighbours 1 apart. None for other graphs.
        periods: The length after which each coordinate wraps round, if the lattice does.
    """

    n_nodes: int
    edges: Int[np.ndarray, "edges 2"]
    positions: Float[np.ndarray, "nodes axes"] | None = None
    periods: Sequence[float] | None = None

    def __len__(self) -> int:
        return self.n_nodes

    @functools.cached_property
    def adjacency(self) -> scipy.sparse.csr_array:
        """A symmetric SciPy sparse array, with 1 for each edge."""
        ends = np.concatenate([self.edges, self.edges[:, ::-1]])
        return scipy.sparse.csr_array((np.ones(len(ends)), tuple(ends.T)), shape=(len(self),) * 2)

    @functools.cached_property
    def hops(self) -> Float[np.ndarray, "nodes nodes"]:
        """The fewest edges between each pair of nodes; infinity if there is no path."""
        return scipy.sparse.csgraph.shortest_path(self.adjacency, unweighted=True)

    @functools.cached_property
    def distances(self) -> Float[np.ndarray, "nodes nodes"]:
        """Straight-line distances on a lattice, the short way round a torus; otherwise hops."""
        if self.positions is None:
            return self.hops
        total = np.zeros((len(self), len(self)))
        for axis, coordinate in enumerate(self.positions.T):
            apart = np.abs(coordinate[:, None] - coordinate)
            if self.periods is not None:
                apart = np.minimum(apart, self.periods[axis] - apart)
            total += apart**2
        return np.sqrt(total, out=total)


def from_edges(edges: Int[ArrayLike, "edges 2"], n_nodes: int | None = None) -> Graph:
    """A graph of your own. Repeated edges and loops are dropped."""
    pairs = np.asarray(edges) if np.size(edges) else np.empty((0, 2), int)
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise ValueError(
            f"Expected integer edges of shape (E, 2), got {pairs.dtype} {pairs.shape}."
        )
    n_nodes = check_count(pairs.max(initial=0) + 1 if n_nodes is None else n_nodes, "n_nodes")
    if (outside := pairs[(pairs < 0) | (pairs >= n_nodes)]).size:
        raise ValueError(f"An edge names node {outside[0]}, but nodes run from 0 to {n_nodes - 1}.")
    pairs = np.unique(np.sort(pairs, axis=1), axis=0).astype(np.intp)
    return Graph(n_nodes, pairs[pairs[:, 0] != pairs[:, 1]])
