"""Graphs over the codes: lattices, proximity graphs, and edges of your own."""

from .graph import Graph, from_edges
from .lattices import chain, check_shape, grid, hexagonal, rectangular, ring, squarest
from .proximity import gabriel, induced_delaunay, minimum_spanning_tree

__all__ = [
    "Graph",
    "chain",
    "check_shape",
    "from_edges",
    "gabriel",
    "grid",
    "hexagonal",
    "induced_delaunay",
    "minimum_spanning_tree",
    "rectangular",
    "ring",
    "squarest",
]
