"""Learning from data that arrives in pieces."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._core.data import AbstractMetric, Dataset, check_hosts_agree
from .._core.ops import Cells, array_module, compiled, in_float64, to_host
from .pull import sum_rule, total_pull
from .rule import AbstractWinnerRule
from .winner_takes_all import KMeansRule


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
    cells = Cells(*(dataset.mean_weight * a.astype(float) for a in sums if a is not None))
    counts = counts + cells.feature_mass
    if isinstance(rule, KMeansRule):  # NumPy can do it all, and is done before a program starts
        prototypes, counts = _absorb(rule, prototypes, counts, cells, dataset.metric)
    else:
        with in_float64():
            given = to_host(rule), prototypes, counts, cells, dataset.metric
            prototypes, counts = to_host(compiled(_absorb)(*given))
    return Absorbed(prototypes, counts, cells)


def _absorb(
    rule: AbstractWinnerRule, codes: Any, counts: Any, cells: Cells, metric: AbstractMetric
) -> tuple[Any, Any]:
    xp, mass = array_module(codes), total_pull(rule, codes, cells._replace(present=counts)).mass
    means = codes + total_pull(rule, codes, cells).drift / xp.where(mass > 0, mass, 1)
    return on_surface(means, counts, metric)


def on_surface(means: Any, counts: Any, metric: AbstractMetric) -> tuple[Any, Any]:
    """A code that is stretched onto the surface stands for the same sum with less weight."""
    if metric.is_flat:
        return means, counts
    codes, xp = metric.project(means), array_module(means)
    before, after = (xp.linalg.norm(a, axis=1, keepdims=True) for a in (means, codes))
    return codes, counts * before / after
