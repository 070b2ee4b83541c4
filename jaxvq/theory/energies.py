"""A rule averaged over a distribution: its energies and its mean update."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import ArrayLike, Float

from ..hard import Rule
from .distributions import Distribution, Estimate, Nodes, checked_inputs
from .tabulation import Cost, cost_table, psi_table
from .tube import in_tube, tube_edges


def energy(
    rule: Rule, prototypes: Float[ArrayLike, "codes d"], distribution: Distribution
) -> Estimate:
    r"""$E = \frac12 \langle \sum_p \psi_p \|v - w_p\|^2 \rangle$.

    `distribution` is a `PiecewiseConstant` density, a `Box`, or an array of rows.
    """
    return Estimate.of(integrate(rule, prototypes, distribution).energy)


def cellular_energy(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    eta: float,
    *,
    walls: str = "voronoi",
) -> Estimate:
    r"""$E^\eta$: the integral of `energy` outside the tube of width `eta`, not renormalised."""
    integrals = integrate(rule, prototypes, distribution, eta, walls)
    return Estimate.of(integrals.energy - integrals.tube_energy)


def tube_energy(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    eta: float,
    *,
    walls: str = "voronoi",
) -> Estimate:
    r"""$E - E^\eta$, integrated directly, so that its error is as small as the tube."""
    return Estimate.of(integrate(rule, prototypes, distribution, eta, walls).tube_energy)


def mean_update(
    rule: Rule, prototypes: Float[ArrayLike, "codes d"], distribution: Distribution
) -> Estimate:
    r"""$G_p = \langle \psi_p (v - w_p) \rangle$, of shape (codes, d)."""
    return Estimate.of(integrate(rule, prototypes, distribution).update)


class Integrals(NamedTuple):
    """The averages, replicate by replicate, so that differences can cancel their shared noise."""

    energy: Float[np.ndarray, " replicates"]
    tube_energy: Float[np.ndarray, " replicates"]
    update: Float[np.ndarray, "replicates codes d"]
    total_psi: Float[np.ndarray, " replicates"]

    @property
    def pull(self) -> float:
        """A scale for the mean update G. Unlike G, it is not 0 at a fixed point."""
        return float(np.sqrt(2 * abs(self.energy.mean() * self.total_psi.mean())))


def integrate(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    eta: float = 0.0,
    walls: str = "voronoi",
    own_energy: Cost | None = None,
) -> Integrals:
    w, distribution = checked_inputs(prototypes, distribution)

    def table(v: np.ndarray) -> np.ndarray:
        """Psi, and a user's energy as one more column, so that the jumps of both are found."""
        psi = psi_table(rule, w, v)
        return psi if own_energy is None else np.column_stack([psi, cost_table(own_energy, w, v)])

    def averages(nodes: Nodes) -> tuple:
        pull = nodes.weight[:, None] * nodes.psi[:, : len(w)]
        if own_energy is None:
            squared = scipy.spatial.distance.cdist(nodes.v, w, "sqeuclidean")
            cost = np.einsum("rp,rp->r", pull, squared) / 2
        else:
            cost = nodes.weight * nodes.psi[:, -1]
        mass = nodes.weight @ nodes.psi[:, : len(w)]
        in_the_tube = cost @ in_tube(w, nodes.v, eta, walls=walls) if eta else 0.0
        update = pull.T @ (nodes.v - w[0]) - mass[:, None] * (w - w[0])
        return cost.sum(), in_the_tube, update, mass.sum()

    replicates = distribution.replicates(table, tube_edges(w, eta))
    return Integrals(*map(np.array, zip(*map(averages, replicates), strict=True)))
