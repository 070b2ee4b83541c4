"""Learning from data that arrives in pieces."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core import Cells, Source, placed, to_host
from .pull import sum_rows, total_pull
from .rule import AbstractWinnerRule


def absorb(
    rule: AbstractWinnerRule,
    prototypes: Float[ArrayLike, "codes d"],
    counts: Float[ArrayLike, " codes"],
    x: Float[ArrayLike, "rows d"] | Source,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
) -> tuple[Float[np.ndarray, "codes d"], Float[np.ndarray, " codes"]]:
    """Keep each prototype the psi-weighted mean of all rows so far, these included.

    `counts` is the weight that each prototype has won before. Returns both, brought up to date.
    """
    source = Source.of(x, sample_weight).holding(prototypes := np.asarray(prototypes))
    codes = prototypes.astype(source.dtype)
    cells = sum_rows(rule, codes, source)
    cells = jax.tree.map(lambda total: source.mean_weight * total.astype(np.float64), cells)
    with jax.enable_x64(True):
        return to_host(_absorb(placed(rule), placed(codes), jnp.asarray(counts, float), cells))


@eqx.filter_jit
def _absorb(
    rule: AbstractWinnerRule, codes: Array, counts: Array, cells: Cells
) -> tuple[Array, Array]:
    counts = counts + cells.mass
    mass = total_pull(rule, codes, cells._replace(mass=counts, present=None)).mass
    drift = total_pull(rule, codes, cells).drift
    return codes + drift / jnp.where(mass > 0, mass, 1), counts
