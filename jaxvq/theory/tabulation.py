"""The one place where the laboratory calls a rule."""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.data import as_matrix, check_features, check_finite, map_blocks
from .._core.ops import AnyArray, cast_floats, compiled, in_float64, to_host
from ..hard import Rule

Cost = Callable[[Float[Array, "codes d"], Float[Array, " d"]], Float[Array, ""]]
"""An energy of the user's own: from the prototypes and one datum to that datum's share of E."""


def psi_table(
    rule: Rule, prototypes: Float[ArrayLike, "codes d"], x: Float[ArrayLike, "rows d"]
) -> Float[np.ndarray, "rows codes"]:
    """`rule.psi` at every row, in float64 whatever JAX's setting."""
    if not callable(getattr(rule, "psi", None)) or isinstance(rule, type):
        raise ValueError(f"Expected a rule, an object with psi(prototypes, v); got {rule!r}.")
    prototypes = as_points(prototypes, "prototypes")
    table = _tabulate(_psi, rule, prototypes, x)
    if table.shape[1:] != (len(prototypes),):
        raise ValueError(
            f"psi must return one weight per prototype, shape ({len(prototypes)},); "
            f"{type(rule).__name__} returned {table.shape[1:]}."
        )
    return _finite(table, x, f"{type(rule).__name__}.psi")


def cost_table(
    cost: Cost, prototypes: Float[ArrayLike, "codes d"], x: Float[ArrayLike, "rows d"]
) -> Float[np.ndarray, " rows"]:
    """A user's energy at every row, in float64 whatever JAX's setting."""
    if not callable(cost):
        raise ValueError(f"Expected energy to be a function of (prototypes, v); got {cost!r}.")
    table = _tabulate(_cost, cost, as_points(prototypes, "prototypes"), x)
    if table.ndim != 1:
        raise ValueError(f"energy must return one number for a datum, not shape {table.shape[1:]}.")
    return _finite(table, x, "energy")


def as_points(values: ArrayLike, name: str) -> Float[np.ndarray, "rows d"]:
    points = np.asarray(as_matrix(values, name), np.float64)
    check_finite(points, name)
    return points


def _tabulate(program: Callable, function: Rule | Cost, w: np.ndarray, x: ArrayLike) -> np.ndarray:
    x = as_points(x, "x")
    check_features(x, w.shape[1])
    # Blocks of one size compile once, and bound the memory of rules that compare all pairs.
    size = int(np.clip(2**22 // (len(w) * w.size), 16, 4096))
    function = to_host(function)
    with in_float64():
        return np.asarray(map_blocks(lambda block: program(function, w, block), x, size), float)


def _finite(table: np.ndarray, x: ArrayLike, name: str) -> np.ndarray:
    if not (is_finite := np.isfinite(table).reshape(len(table), -1).all(axis=1)).all():
        raise ValueError(f"{name} is not finite at v = {np.asarray(x)[is_finite.argmin()]}.")
    return table


@compiled
def _cost(
    cost: Cost, prototypes: Float[AnyArray, "codes d"], x: Float[AnyArray, "rows d"]
) -> Float[Array, " rows"]:
    return jax.vmap(cast_floats(cost, np.float64), (None, 0))(prototypes, x)


@compiled
def _psi(
    rule: Rule, prototypes: Float[AnyArray, "codes d"], x: Float[AnyArray, "rows d"]
) -> Float[Array, "rows codes"]:
    return jax.vmap(cast_floats(rule, np.float64).psi, (None, 0))(prototypes, x)
