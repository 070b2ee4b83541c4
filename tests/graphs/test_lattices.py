import numpy as np
import pytest

from jaxvq import graphs


def test_planar_hexagons():
    distances = np.sort(graphs.hexagonal(4, 4).distances[5])
    np.testing.assert_allclose(distances[:8], [0, 1, 1, 1, 1, 1, 1, np.sqrt(3)])


@pytest.mark.parametrize("toroidal", [False, True])
@pytest.mark.parametrize(
    ("make", "degree"),
    [
        (lambda **kind: graphs.hexagonal(4, 5, **kind), 6),
        (lambda **kind: graphs.rectangular(3, 5, **kind), 4),
        (lambda **kind: graphs.grid((3, 4, 3), **kind), 6),
    ],
)
def test_edges_join_exactly_the_nodes_one_apart(make, degree, toroidal):
    graph = make(toroidal=toroidal)
    np.testing.assert_array_equal(graph.adjacency.toarray(), np.isclose(graph.distances, 1))
    assert (graph.adjacency.sum(axis=1) == degree).all() == toroidal


def test_hops():
    np.testing.assert_array_equal(graphs.chain(5).hops[1], [1, 0, 1, 2, 3])
    np.testing.assert_array_equal(graphs.ring(5).hops[1], [1, 0, 1, 2, 2])
    own = graphs.from_edges([[2, 0], [0, 2], [1, 1]], n_nodes=3)
    assert own.edges.tolist() == [[0, 2]] and own.hops[0].tolist() == [0, np.inf, 1]


def test_bad_graphs_are_named():
    with pytest.raises(ValueError, match="even number of rows"):
        graphs.hexagonal(3, 4, toroidal=True)
    with pytest.raises(ValueError, match="node 5"):
        graphs.from_edges([[0, 5]], n_nodes=3)
