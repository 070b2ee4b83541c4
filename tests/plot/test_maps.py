import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxvq
from jaxvq import plot
from jaxvq.tables.pipelines import behind_scaler

CODES = np.array([[0, 0], [1, 0], [3, 0], [0, 1], [1, 1], [3, 1.0]])


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def som():
    return jaxvq.SOM.from_codebook(CODES, (2, 3))


def corners(collection):
    return [{tuple(v) for v in path.vertices.round(6) + 0} for path in collection.get_paths()]


@pytest.mark.parametrize("lattice, n_corners", [("hex", 6), ("rect", 4)])
def test_units_share_a_side_exactly_when_they_are_neighbours(ax, lattice, n_corners):
    som = jaxvq.SOM.from_codebook(CODES, (2, 3), lattice)
    cells = plot.umatrix(som, ax=ax).collections[0]
    shared = np.array([[len(a & b) for a in corners(cells)] for b in corners(cells)])
    assert set(shared.diagonal()) == {n_corners}
    np.testing.assert_array_equal(shared == 2, som.graph_.adjacency.toarray())
    np.testing.assert_array_equal(cells.get_array(), som.umatrix().ravel())
    assert cells.colorbar.ax.get_ylabel() == "distance to neighbours"


def test_borders_lie_on_the_sides_between_clusters_but_not_across_a_seam(ax):
    som = jaxvq.SOM.from_codebook(CODES, (2, 3), toroidal=True)
    cells, lines = plot.clusters(som, [1, 0, 0, 0, 0, 0], ax=ax).collections
    units = corners(cells)
    assert corners(lines) == [units[0] & units[1], units[0] & units[3]]


def test_planes_are_in_the_users_units_and_names_stay_text(som, ax):
    model = behind_scaler(som, pd.DataFrame({"$\\oops$": [90, 110], "b": [0, 2]}), scale=True)
    first, _ = plot.component_planes(model, ax=ax).child_axes
    assert first.collections[0].get_array().tolist() == [100, 110, 130] * 2
    ax.figure.savefig(io.BytesIO())  # As mathematics, the name would not parse.


def test_a_standard_scaler_serves_as_well(som, ax):
    model = make_pipeline(StandardScaler().fit([[90, 0], [110, 2]]), som)
    cells = plot.component_planes(model, 0, ax=ax).collections[0]
    assert cells.get_array().tolist() == [100, 110, 130] * 2


def test_a_long_tail_is_coloured_on_a_log_scale(som, ax, rng):
    model = behind_scaler(som, pd.DataFrame(rng.lognormal(size=(200, 2)), columns=["a", "b"]), True)
    cells = plot.component_planes(model, "a", ax=ax).collections[0]
    np.testing.assert_allclose(cells.norm(cells.get_array())[:3], [0, 1 / 3, 1], atol=1e-9)
    assert len(cells.colorbar.get_ticks()) == 4


def test_hits_and_labels_count_rows(som, ax):
    rows = CODES[[0, 0, 0, 5]]
    assert plot.hits(som, rows, ax=ax).collections[1].get_array().tolist() == [3, 0, 0, 0, 0, 1]
    ax = plot.labels(som, ["_a", "_a", "$\\b$", None], rows, ax=ax.figure.add_subplot())
    assert [t.get_text() for t in ax.get_legend().get_texts()] == ["\\$\\b\\$", "_a", "(missing)"]
    x, y = np.array([path.vertices for path in ax.collections[1].get_paths()[:2]]).T
    areas = abs((x[1:] * y[:-1] - x[:-1] * y[1:]).sum(axis=0))
    assert areas[1] / areas[0] == pytest.approx(2, rel=0.01)


def test_many_labels_are_grouped():
    ranges = plot.classes_of(np.arange(100.0))
    assert ranges.names[0] == "0 to 19" and np.bincount(ranges.of_row).tolist() == [20] * 5
    assert plot.classes_of(list("abcdefghijkl")).names[10:] == ["(other)"]


def test_prototypes_are_joined_by_their_graph(som, ax):
    rows, edges, codes = plot.prototypes(som, CODES + 1, ax=ax).collections
    np.testing.assert_array_equal(rows.get_offsets(), CODES + 1)
    np.testing.assert_array_equal(codes.get_offsets(), CODES)
    np.testing.assert_array_equal(edges.get_segments(), CODES[som.graph_.edges])


def test_firing_probabilities_follow_the_line(ax, key):
    x = np.linspace(1, 0, 20)[:, None]
    model = jaxvq.soft.Quantizer.init(x, 3, 2, "softmax", key=key)
    curves = [line.get_ydata() for line in plot.firing_probabilities(model, x, ax=ax).lines]
    np.testing.assert_allclose(np.transpose(curves), model.probabilities(x[::-1]), atol=1e-6)


def test_only_maps_have_a_lattice(ax):
    with pytest.raises(ValueError, match="two-dimensional map"):
        plot.umatrix(jaxvq.KMeans(), ax=ax)
