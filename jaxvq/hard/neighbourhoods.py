"""How a weight falls with distance, and how distance is measured across a graph."""

from typing import final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .._core.data import check_choice
from .._core.ops import AnyArray
from ..graphs import Graph

_SHAPES = {
    "exponential": lambda r: jnp.exp(-r),
    "gaussian": lambda r: jnp.exp(-0.5 * r**2),
    "bubble": lambda r: (r <= 1 + 1e-4).astype(r.dtype),  # hexagons are 1 apart only to rounding
}
NEIGHBOURHOODS = tuple(_SHAPES)
"""The kinds that `neighbourhood` takes."""


def neighbourhood(kind: str, distance: ArrayLike, width: ArrayLike) -> Array:
    """h(u): "exponential" exp(-u / w), "gaussian" exp(-u^2 / 2 w^2) or "bubble" [u <= w].

    For any width, 0 included, h(0) is 1 and h(infinity) is 0.
    """
    distance = jnp.asarray(distance)
    return _SHAPES[checked_kind(kind)](jnp.where(distance == 0, 0, distance / jnp.asarray(width)))


def checked_kind(kind: str) -> str:
    check_choice(kind, "neighbourhood", NEIGHBOURHOODS)
    return kind


@final
class Topology(eqx.Module):
    """A graph's distances, for traced code. Geometry keeps only positions, so maps can be large."""

    table: Float[AnyArray, "_ nodes"]
    periods: Float[AnyArray, " axes"] | None
    metric: str = eqx.field(static=True)

    def __init__(self, graph: Graph, metric: str):
        check_choice(metric, "metric", ("hops", "geometry"))
        if not isinstance(graph, Graph):
            raise ValueError(f"Expected a graph from jaxvq.graphs, got {type(graph).__name__}.")
        self.metric = metric
        if metric == "hops":
            self.table, self.periods = graph.hops, None
        elif graph.positions is None:
            raise ValueError('Only a lattice has a geometry. For this graph use metric="hops".')
        else:
            self.table = graph.positions.T.copy()
            self.periods = None if graph.periods is None else np.array(graph.periods, float)

    def distances(self, node: Int[Array, ""], n_codes: int) -> Float[Array, " nodes"]:
        """From one node to all."""
        table = jnp.asarray(self.table)
        if (nodes := table.shape[1]) != n_codes:
            raise ValueError(f"The graph has {nodes} nodes, but there are {n_codes} prototypes.")
        if self.metric == "hops":
            return table[node]
        apart = [jnp.abs(column - column[node]) for column in table]
        if self.periods is not None:
            apart = [jnp.minimum(a, p - a) for a, p in zip(apart, self.periods, strict=True)]
        return jnp.sqrt(sum(a**2 for a in apart))
