"""The tube: the points closer than eta / 2 to a wall between prototypes."""

import numpy as np
import scipy
from jaxtyping import ArrayLike, Bool, Float

from .._core.data import check_choice, check_features, check_non_negative
from .distributions import Distribution, Estimate, checked_inputs
from .tabulation import as_points


def in_tube(
    prototypes: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"],
    eta: float,
    *,
    walls: str = "voronoi",
) -> Bool[np.ndarray, " rows"]:
    """Whether each row is closer than `eta` / 2 to a wall. Coincident prototypes have none.

    `walls` is "voronoi", where the winner changes, or "bisectors", where any two ranks swap.
    """
    check_choice(walls, "walls", ("voronoi", "bisectors"))
    eta = check_non_negative(eta, "eta")
    prototypes, x = np.unique(as_points(prototypes, "prototypes"), axis=0), as_points(x, "x")
    check_features(x, prototypes.shape[1])
    squared = scipy.spatial.distance.cdist(x, prototypes, "sqeuclidean")
    apart = scipy.spatial.distance.cdist(prototypes, prototypes)
    # A cell is convex, so its nearest wall lies on the nearest of its own prototype's bisectors.
    owners = [squared.argmin(axis=1)] if walls == "voronoi" else range(len(prototypes))
    inside = np.zeros(len(x), bool)
    for owner in owners:
        lead = squared - squared[np.arange(len(x)), owner][:, None]
        inside |= (np.abs(lead) < eta * apart[owner]).any(axis=1)
    return inside


def tube_measure(
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution,
    eta: float,
    *,
    walls: str = "voronoi",
) -> Estimate:
    """The probability of the tube. For a uniform density, that is its share of the volume."""
    prototypes, distribution = checked_inputs(prototypes, distribution)
    replicates = distribution.replicates(np.ones_like, tube_edges(prototypes, eta))
    return Estimate.of(
        np.array([weight @ in_tube(prototypes, v, eta, walls=walls) for v, weight, _ in replicates])
    )


def tube_edges(prototypes: Float[np.ndarray, "codes d"], eta: float) -> Float[np.ndarray, " cuts"]:
    """On a line, every midpoint between prototypes, and the points `eta` / 2 either side of it."""
    midpoints = (prototypes[:, 0] + prototypes[:, :1])[np.triu_indices(len(prototypes), 1)] / 2
    offsets = check_non_negative(eta, "eta") * np.array([-0.5, 0, 0.5])
    return np.add.outer(midpoints, offsets).ravel()
