"""Regular graphs with true geometry. Nodes are numbered in row-major order."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from .._core.data import check_count
from .graph import Graph, from_edges


def chain(n_nodes: int) -> Graph:
    """Nodes in a line."""
    return grid((n_nodes,))


def ring(n_nodes: int) -> Graph:
    """Nodes in a loop."""
    return grid((n_nodes,), toroidal=True)


def grid(shape: Sequence[int], *, toroidal: bool = False) -> Graph:
    """A hypercubic grid. Positions list the last axis first, so a plane's are (column, row)."""
    shape = check_shape(shape)
    nodes = np.arange(math.prod(shape)).reshape(shape)
    cells = np.indices(shape).reshape(len(shape), -1)
    edges = [
        _links(nodes, cells + step[:, None], toroidal) for step in np.eye(len(shape), dtype=int)
    ]
    return _place(edges, cells[::-1].T.astype(float), shape[::-1] if toroidal else None)


def rectangular(rows: int, columns: int, *, toroidal: bool = False) -> Graph:
    """A square lattice: four neighbours each."""
    return grid((rows, columns), toroidal=toroidal)


def hexagonal(rows: int, columns: int, *, toroidal: bool = False) -> Graph:
    """A hexagonal lattice: six neighbours each, with odd rows shifted right by half a unit."""
    shape = check_shape((rows, columns))
    if toroidal and rows % 2 and rows > 1:
        raise ValueError(f"A hexagonal torus closes only with an even number of rows, got {rows}.")
    nodes = np.arange(rows * columns).reshape(shape)
    row, column = np.indices(shape).reshape(2, -1)
    targets = [(row, column + 1), (row + 1, column + row % 2), (row + 1, column + row % 2 - 1)]
    edges = [_links(nodes, np.stack(target), toroidal) for target in targets]
    height = math.sqrt(3) / 2
    positions = np.column_stack([column + row % 2 / 2, row * height])
    return _place(edges, positions, (columns, rows * height) if toroidal else None)


def squarest(n_nodes: int) -> tuple[int, int]:
    """The (rows, columns) nearest to a square that hold exactly this many nodes."""
    most = math.isqrt(check_count(n_nodes, "The number of nodes"))
    rows = max(side for side in range(1, most + 1) if n_nodes % side == 0)
    return rows, n_nodes // rows


def check_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """The sides of a lattice as a tuple, or an error if they are not whole and positive."""
    if np.ndim(shape) != 1 or not len(shape):
        raise ValueError(f"shape must list the lattice's sides, such as (4, 6); got {shape!r}.")
    return tuple(check_count(side, "Each side of the shape") for side in shape)


def _links(nodes: np.ndarray, targets: np.ndarray, toroidal: bool) -> np.ndarray:
    """An edge from each node to its target cell, where the lattice has that cell."""
    wrapped = targets % np.array(nodes.shape)[:, None]
    exists = (wrapped == targets).all(axis=0) | toroidal
    return np.column_stack([nodes.ravel(), nodes[tuple(wrapped)]])[exists]


def _place(
    edges: list[np.ndarray], positions: np.ndarray, periods: Sequence[float] | None
) -> Graph:
    graph = from_edges(np.concatenate(edges), len(positions))
    return dataclasses.replace(graph, positions=positions, periods=periods)
