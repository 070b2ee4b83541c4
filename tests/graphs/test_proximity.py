import itertools

import numpy as np
import pytest
from scipy.spatial import Delaunay

from jaxvq import graphs


def test_reference_values(reference):
    group = reference["graphs"]
    tree = graphs.minimum_spanning_tree(group["w"])
    assert tree.edges.tolist() == group["mst"] and tree.hops.tolist() == group["mst_hops"]
    assert graphs.gabriel(group["w"]).edges.tolist() == group["gabriel"]
    assert graphs.induced_delaunay(group["w"], group["data"]).edges.tolist() == group["hebbian"]


@pytest.mark.parametrize("seed", range(3))
def test_each_graph_lies_within_the_next(seed):
    rng = np.random.default_rng(seed)
    w = rng.normal(size=(40, 2))
    delaunay = {
        pair for s in Delaunay(w).simplices for pair in itertools.combinations(sorted(s), 2)
    }
    tree, gabriel, induced = (
        set(map(tuple, graph.edges))
        for graph in (
            graphs.minimum_spanning_tree(w),
            graphs.gabriel(w),
            graphs.induced_delaunay(w, rng.normal(size=(400, 2))),
        )
    )
    assert len(tree) == 39 and tree <= gabriel and induced <= delaunay
    assert gabriel == {
        (a, b) for a, b in delaunay if np.sum((w - w[a]) * (w - w[b]), axis=1).min() >= 0
    }


def test_coincident_prototypes_stay_in_the_tree():
    assert np.isfinite(graphs.minimum_spanning_tree(np.zeros((3, 2))).hops).all()
