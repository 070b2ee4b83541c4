"""The one place where the laboratory calls a rule."""

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.data import as_matrix, check_features, check_finite, map_blocks
from .._core.ops import AnyArray, cast_floats, compiled, in_float64, to_host
from ..hard import Rule


def psi_table(
    rule: Rule, prototypes: Float[ArrayLike, "codes d"], x: Float[ArrayLike, "rows d"]
) -> Float[np.ndarray, "rows codes"]:
    """`rule.psi` at every row, in float64 whatever JAX's setting."""
    if not callable(getattr(rule, "psi", None)) or isinstance(rule, type):
        raise ValueError(f"Expected a rule, an object with psi(prototypes, v); got {rule!r}.")
    prototypes, x = as_points(prototypes, "prototypes"), as_points(x, "x")
    check_features(x, prototypes.shape[1])
    # Blocks of one size compile once, and bound the memory of rules that compare all pairs.
    size = int(np.clip(2**22 // (len(prototypes) * prototypes.size), 16, 4096))
    rule = to_host(rule)
    with in_float64():
        table = np.asarray(map_blocks(lambda block: _psi(rule, prototypes, block), x, size), float)
    if table.shape[1:] != (len(prototypes),):
        raise ValueError(
            f"psi must return one weight per prototype, shape ({len(prototypes)},); "
            f"{type(rule).__name__} returned {table.shape[1:]}."
        )
    if not np.isfinite(table).all():
        where = x[np.isfinite(table).all(axis=1).argmin()]
        raise ValueError(f"{type(rule).__name__}.psi is not finite at v = {where}.")
    return table


def as_points(values: ArrayLike, name: str) -> Float[np.ndarray, "rows d"]:
    points = np.asarray(as_matrix(values, name), np.float64)
    check_finite(points, name)
    return points


@compiled
def _psi(
    rule: Rule, prototypes: Float[AnyArray, "codes d"], x: Float[AnyArray, "rows d"]
) -> Float[Array, "rows codes"]:
    return jax.vmap(cast_floats(rule, np.float64).psi, (None, 0))(prototypes, x)
