"""Derivatives by the prototypes, with the terms that the moving walls add.

Autodiff holds psi fixed, and so do steps too small to carry a wall across a sample point: both
return minus the mean update for every rule. These are central differences of the integrals instead.
"""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import ArrayLike, Float

from .._core.data import check_positive
from ..hard import Rule
from .distributions import (
    AbstractDistribution,
    Distribution,
    Estimate,
    PiecewiseConstant,
    checked_inputs,
)
from .energies import integrate
from .tabulation import Cost


def energy_gradient(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    *,
    step: float | None = None,
) -> Estimate:
    """dE/dw, of shape (codes, d). The error includes that of the finite `step`."""
    return extrapolated(differentiate(rule, prototypes, distribution, step).gradient)


def update_jacobian(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    *,
    step: float | None = None,
) -> Estimate:
    """dG_i/dw_j over the flattened prototypes. It is symmetric if G is the gradient of anything."""
    return extrapolated(differentiate(rule, prototypes, distribution, step).jacobian)


class Differences(NamedTuple):
    """Central differences at one step and at twice that step."""

    gradient: Float[np.ndarray, "2 replicates codes d"]
    jacobian: Float[np.ndarray, "2 replicates size size"]


def differentiate(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    step: float | None,
    own_energy: Cost | None = None,
) -> Differences:
    w, distribution = checked_inputs(prototypes, distribution)
    step = _default_step(w, distribution) if step is None else check_positive(step, "step")

    def at(moved: np.ndarray) -> Float[np.ndarray, "replicates 1+size"]:
        integrals = integrate(rule, moved, distribution, own_energy=own_energy)
        return np.column_stack([integrals.energy, integrals.update.reshape(-1, w.size)])

    def slopes(h: float) -> Float[np.ndarray, "replicates 1+size size"]:
        moves = h * np.eye(w.size).reshape(-1, *w.shape)
        return np.stack([(at(w + move) - at(w - move)) / (2 * h) for move in moves], axis=-1)

    both = np.stack([slopes(step), slopes(2 * step)])
    return Differences(both[:, :, 0].reshape(2, -1, *w.shape), both[:, :, 1:])


def extrapolated(differences: Float[np.ndarray, "2 replicates ..."]) -> Estimate:
    """The value at the finer step. How far the coarser one is from it shows the step's error."""
    fine, coarse = map(Estimate.of, differences)
    return Estimate(fine.value, np.hypot(fine.error, (coarse.value - fine.value) / 2))


def spacing(prototypes: Float[np.ndarray, "codes d"]) -> float:
    """The least distance between prototypes: the scale on which the walls rearrange."""
    apart = scipy.spatial.distance.pdist(prototypes)
    if not apart.all():
        pair = np.transpose(np.triu_indices(len(prototypes), 1))[apart.argmin()]
        raise ValueError(
            f"Prototypes {pair[0]} and {pair[1]} coincide, and there E need have no derivative. "
            "Move them apart."
        )
    return float(apart.min()) if apart.size else 1.0


def rounding(prototypes: Float[np.ndarray, "codes d"]) -> float:
    """The precision of a position, as a share of the spacing."""
    return float(np.finfo(float).eps * (1 + np.abs(prototypes).max() / spacing(prototypes)))


def _default_step(prototypes: np.ndarray, distribution: AbstractDistribution) -> float:
    """An exact integral allows a step as small as rounding permits. A sampled one needs a step
    large enough to carry the walls across many points."""
    exact = isinstance(distribution, PiecewiseConstant)
    return spacing(prototypes) * (4 * rounding(prototypes) ** (1 / 3) if exact else 0.05)
