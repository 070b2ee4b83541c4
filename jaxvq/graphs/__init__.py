"""Graphs over the codes: lattices, and edges of your own."""

from .graph import Graph, from_edges
from .lattices import chain, check_shape, grid, hexagonal, rectangular, ring

__all__ = [
    "Graph",
    "chain",
    "check_shape",
    "from_edges",
    "grid",
    "hexagonal",
    "rectangular",
    "ring",
]
