"""Graphs over the codes: lattices, and edges of your own."""

from .graph import Graph, from_edges
from .lattices import chain, grid, hexagonal, rectangular, ring

__all__ = ["Graph", "chain", "from_edges", "grid", "hexagonal", "rectangular", "ring"]
