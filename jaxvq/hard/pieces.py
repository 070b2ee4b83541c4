"""Learning from data that arrives in pieces."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core import Cells, Source, placed, to_host
from .pull import sum_rows, total_pull
from .rule import AbstractWinnerRule


def wins(
    rule: AbstractWinnerRule, prototypes: np.ndarray, source: Source
) -> tuple[Cells, Float[np.ndarray, "codes _"]]:
    """The sums in the user's weights; and the weight won, for each feature if there are gaps."""
    cells = sum_rows(rule, prototypes.astype(source.dtype), source)
    cells = jax.tree.map(lambda total: source.mean_weight * total.astype(np.float64), cells)
    return cells, cells.mass[:, None] if cells.present is None else cells.present


def absorb(
    rule: AbstractWinnerRule,
    prototypes: np.ndarray,
    counts: Float[np.ndarray, "codes _"],
    source: Source,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Keep each prototype the psi-weighted mean of all rows so far, these included.

    `counts` is what `wins` gave for the earlier rows. Returns both, brought up to date, and the
    weight newly won. All are float64: a late piece moves a mean by less than float32's last digit.
    """
    cells, won = wins(rule, prototypes, source.holding(prototypes))
    counts = counts + won
    with jax.enable_x64(True):
        return (
            to_host(_absorb(*placed((rule, prototypes, counts, cells)))),
            counts,
            np.asarray(cells.mass),
        )


@eqx.filter_jit
def _absorb(rule: AbstractWinnerRule, codes: Array, counts: Array, cells: Cells) -> Array:
    mass = total_pull(rule, codes, cells._replace(present=counts)).mass
    return codes + total_pull(rule, codes, cells).drift / jnp.where(mass > 0, mass, 1)
