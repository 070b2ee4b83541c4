"""Where the two paths meet: with one event, a stochastic quantiser is a Heaviside rule."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import ArrayLike, Float

from .. import hard, soft
from .._core.data import check_features, check_non_negative
from .._core.ops import in_float64
from .energies import energy
from .tabulation import as_points, psi_table


class Bridge(NamedTuple):
    """One set of prototypes and rows, seen from both paths.

    Attributes:
        probabilities: The exact encoder's Pr(y|x) for one event, after any leak.
        psi: The rule's weights. They equal the probabilities, except on a wall.
        soft_energy: (D1 + D2) / 4.
        hard_energy: The rule's E, which equals it.
    """

    probabilities: Float[np.ndarray, "rows codes"]
    psi: Float[np.ndarray, "rows codes"]
    soft_energy: float
    hard_energy: float


def bridge(
    rule: hard.KMeansRule | hard.HeskesRule,
    prototypes: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"],
) -> Bridge:
    """Compute k-means or Heskes' rule twice: as a rule, and by `soft`'s exact encoder."""
    w, x = as_points(prototypes, "prototypes"), as_points(x, "x")
    if isinstance(rule, hard.HeskesRule):
        with in_float64():
            leak = np.array(rule.leak(len(w)))
        p = np.asarray(soft.optimal_probabilities(x, w, 1, leak=leak)) @ leak
    elif isinstance(rule, hard.KMeansRule):
        p = np.asarray(soft.optimal_probabilities(x, w, 1))
    else:
        raise ValueError(
            f"Only KMeansRule and HeskesRule are exact encoders, not {type(rule).__name__}."
        )
    return Bridge(p, psi_table(rule, w, x), _energy(x, p, w), float(energy(rule, w, x)))


def softmax_energy(
    prototypes: Float[ArrayLike, "codes d"], x: Float[ArrayLike, "rows d"], beta: float
) -> float:
    r"""(D1 + D2) / 4 for one event drawn from $p_y \propto \exp(-\beta \|x - w_y\|^2)$.

    As `beta` grows it falls to the energy of k-means, and is never more than
    $\log(M) / 2\beta$ above it.
    """
    w, x = as_points(prototypes, "prototypes"), as_points(x, "x")
    check_features(x, w.shape[1])
    logits = -check_non_negative(beta, "beta") * scipy.spatial.distance.cdist(x, w, "sqeuclidean")
    return _energy(x, scipy.special.softmax(logits, axis=1), w)


def _energy(x: np.ndarray, p: np.ndarray, codebook: np.ndarray) -> float:
    return float(sum(soft.distortion(x, p, codebook, 1))) / 4
