"""Learning from data that arrives in pieces."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._core.data import AbstractMetric, Dataset, check_hosts_agree
from .._core.ops import Cells, compiled, in_float64, to_host
from .pull import sum_rule, total_pull
from .rule import AbstractWinnerRule


class Absorbed(NamedTuple):
    """All in float64: a late piece moves a mean by less than float32's last digit.

    Attributes:
        prototypes: Each the psi-weighted mean of all rows so far.
        counts: The weight behind each, in one column, or in one for each feature if there are gaps.
        cells: The sums of the last piece, in the user's weights.
    """

    prototypes: Float[np.ndarray, "codes d"]
    counts: Float[np.ndarray, "codes _"]
    cells: Cells


def absorb(
    rule: AbstractWinnerRule,
    prototypes: np.ndarray,
    counts: Float[np.ndarray, "codes _"],
    dataset: Dataset,
) -> Absorbed:
    """Take one more piece in. `counts` is that of the earlier pieces."""
    check_hosts_agree(lambda: (rule, prototypes))
    with dataset.computing():
        sums = to_host(sum_rule(rule, dataset.site.enter(prototypes), dataset)[0])
    cells = jax.tree.map(lambda total: dataset.mean_weight * total.astype(float), sums)
    counts = counts + (cells.mass[:, None] if cells.present is None else cells.present)
    with in_float64():
        given = to_host(rule), prototypes, counts, cells, dataset.metric
        prototypes, counts = to_host(_absorb(*given))
    return Absorbed(prototypes, counts, cells)


@compiled
def _absorb(
    rule: AbstractWinnerRule, codes: Array, counts: Array, cells: Cells, metric: AbstractMetric
) -> tuple[Array, Array]:
    mass = total_pull(rule, codes, cells._replace(present=counts)).mass
    means = codes + total_pull(rule, codes, cells).drift / jnp.where(mass > 0, mass, 1)
    codes = jnp.asarray(metric.project(means))
    # A code that is stretched onto the surface stands for the same sum with less weight.
    before, after = (jnp.linalg.norm(a, axis=1, keepdims=True) for a in (means, codes))
    return codes, counts * jnp.where(before == after, 1, before / after)
