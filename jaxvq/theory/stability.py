"""The fixed points of the mean flow, and whether it returns to them."""

from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import ArrayLike, Complex, Float

from .._core.data import real_array
from ..hard import Rule
from .derivatives import rounding, spacing, update_jacobian
from .distributions import AbstractDistribution, Distribution, Estimate, checked_inputs
from .energies import integrate, mean_update

_MOST_ROUNDS = 30
_SHARES = 1, 1 / 2, 1 / 4, 1 / 16  # of Newton's step


class FixedPoint(NamedTuple):
    """Prototypes at which the mean update G is 0, to within its error.

    Attributes:
        prototypes: Where they are.
        eigenvalues: Of dG/dw there, with the largest real part first.
        error: Of those, from that of dG/dw.
    """

    prototypes: Float[np.ndarray, "codes d"]
    eigenvalues: Complex[np.ndarray, " size"]
    error: float

    @property
    def is_stable(self) -> bool | None:
        """None if the first eigenvalue is too near 0 to tell, as when a symmetry makes it 0."""
        growth = self.eigenvalues[0].real
        return None if abs(growth) <= 3 * self.error else bool(growth < 0)


def fixed_points(
    rule: Rule, starts: Float[ArrayLike, "*starts codes d"], distribution: Distribution
) -> list[FixedPoint]:
    """The distinct fixed points that Newton's method reaches from one start, or from several.

    It finds unstable ones too, and may find none from a poor start. The end of a `mean_flow` is a
    good one. Starts and points at which two prototypes coincide are left out, since G may jump.
    """
    given, found = real_array(starts, "starts"), []
    for start in given if given.ndim == 3 else [given]:
        w, distribution = checked_inputs(start, distribution)
        if (w := _newton(rule, w, distribution)) is None:
            continue
        if all(np.abs(w - known.prototypes).max() > spacing(w) / 20 for known in found):
            jacobian = update_jacobian(rule, w, distribution)
            values = np.sort_complex(np.linalg.eigvals(jacobian.value))[::-1]
            floor = np.sqrt(rounding(w)) * np.abs(values).max()
            found.append(FixedPoint(w, values, float(np.linalg.norm(jacobian.error, 2) + floor)))
    return found


def _newton(
    rule: Rule, w: Float[np.ndarray, "codes d"], distribution: AbstractDistribution
) -> Float[np.ndarray, "codes d"] | None:
    here = integrate(rule, w, distribution)
    pull = here.pull
    update, floor = Estimate.of(here.update), 1e3 * np.finfo(float).eps * (pull + np.abs(w).max())
    reach = pull / (abs(here.total_psi.mean()) or 1)  # from a prototype to its data
    for _ in range(_MOST_ROUNDS):
        if not _are_apart(w, reach):
            return None
        if (size := np.linalg.norm(update.value)) <= floor:
            break
        jacobian = update_jacobian(rule, w, distribution).value
        move = np.linalg.lstsq(jacobian, -update.value.ravel(), rcond=1e-7)[0].reshape(w.shape)
        tried = ((w + s * move, mean_update(rule, w + s * move, distribution)) for s in _SHARES)
        better = next((t for t in tried if np.linalg.norm(t[1].value) < 0.99 * size), None)
        if better is None:
            break
        w, update = better
    is_fixed = np.linalg.norm(update.value) <= floor + 3 * np.linalg.norm(update.error)
    return w if is_fixed and _are_apart(w, reach) else None


def _are_apart(w: Float[np.ndarray, "codes d"], reach: float) -> bool:
    return bool((scipy.spatial.distance.pdist(w) > 1e-6 * reach).all())
