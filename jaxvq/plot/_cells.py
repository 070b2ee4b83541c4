"""The outlines of a map's units."""

from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from scipy.sparse.csgraph import connected_components

from .. import graphs
from ..tables.pipelines import Model, estimator_of

_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
_ANGLES = np.pi / 6 + np.pi / 3 * np.arange(6)
_HEXAGON = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) / np.sqrt(3)


def positions(model: Model) -> Float[np.ndarray, "codes 2"]:
    """Each unit's (x, y), with neighbours 1 apart."""
    estimator = estimator_of(model)
    centres = getattr(getattr(estimator, "graph_", None), "positions", ())
    if np.shape(centres)[1:] != (2,):
        raise ValueError(
            f"Expected a fitted two-dimensional map, got {estimator!r}. "
            "Fit a jaxvq.SOM, or draw other quantisers with plot.prototypes."
        )
    return np.asarray(centres, float)


def outline(model: Model) -> Float[np.ndarray, "corners 2"]:
    """The corners of a unit at the origin."""
    return _HEXAGON if getattr(estimator_of(model), "lattice", None) == "hex" else _SQUARE


def draw_cells(
    ax: Axes, model: Model, sizes: float | np.ndarray = 1.0, **style: Any
) -> PolyCollection:
    """Draw every unit, shrunk by `sizes`, with row 0 at the top as in the map's arrays."""
    centres, corners = positions(model), outline(model)
    polygons = centres[:, None] + np.reshape(sizes, (-1, 1, 1)) * corners
    cells = PolyCollection(list(polygons), **({"edgecolors": "face", "linewidths": 0.3} | style))
    ax.add_collection(cells)
    (left, top), (right, bottom) = centres.min(0) - 0.6, centres.max(0) + 0.6
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()
    return cells


def borders(model: Model, groups: np.ndarray) -> Float[np.ndarray, "sides 2 2"]:
    """The ends of every side that lies between units of different groups."""
    centres, corners = positions(model), outline(model)
    edges = _touching(model)
    a, b = centres[edges[groups[edges[:, 0]] != groups[edges[:, 1]]].T]
    half_side = (b - a)[:, ::-1] * (1, -1) * np.linalg.norm(corners[1] - corners[0]) / 2
    return np.stack([(a + b) / 2 - half_side, (a + b) / 2 + half_side], axis=1)


def patches(model: Model, groups: np.ndarray) -> list[np.ndarray]:
    """The units of each unbroken area of one group."""
    edges = _touching(model)
    within = graphs.from_edges(edges[groups[edges[:, 0]] == groups[edges[:, 1]]], len(groups))
    n_patches, patch = connected_components(within.adjacency)
    return [np.flatnonzero(patch == number) for number in range(n_patches)]


def _touching(model: Model) -> np.ndarray:
    """Pairs of units that share a side in the picture. Across a torus's seam they do not."""
    edges = estimator_of(model).graph_.edges
    a, b = positions(model)[edges.T]
    return edges[np.linalg.norm(b - a, axis=1) < 1.01]
