"""Four questions about a rule, answered by computing."""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import ArrayLike, Float

from ..hard import Rule
from .derivatives import differentiate, extrapolated, rounding, spacing
from .distributions import Distribution, Estimate, PiecewiseConstant, checked_inputs
from .energies import Integrals, integrate
from .tabulation import Cost
from .tube import tube_measure

_SIGNIFICANT = 3.0  # A discrepancy of more than this many errors means no.
_DECISIVE = 0.1  # A yes needs those errors to be under this share of the scale.


@dataclasses.dataclass(frozen=True)
class Answer:
    """Whether something is zero, with the evidence. It is true only if the answer is yes.

    Attributes:
        discrepancy: The size of what should be zero.
        error: The size that sampling, finite steps and rounding alone would give it.
        scale: The size of the quantities compared.
    """

    discrepancy: float
    error: float
    scale: float

    @property
    def holds(self) -> bool | None:
        """No beyond three errors; yes if those are under a tenth of the scale; otherwise None."""
        if self.discrepancy > _SIGNIFICANT * self.error:
            return False
        return True if _SIGNIFICANT * self.error <= _DECISIVE * self.scale else None

    def __bool__(self) -> bool:
        return self.holds is True

    def __str__(self) -> str:
        word = {True: "yes", False: "no", None: "undecided"}[self.holds]
        return f"{word:<3} (off by {self.discrepancy:.1e}, error {self.error:.1e})"


@dataclasses.dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found. Print it for a summary.

    Attributes:
        gradient_field: Is dG/dw symmetric, so that the mean update G is the gradient of something?
        descends_energy: Is G equal to -dE/dw?
        continuous: Is E the same before, at and after the moment two prototypes meet?
        equal_limits: Is it the same before and after? Then a way to break ties can mend it.
        tube_order: The a in E - E^eta ~ eta^a. NaN if the thinnest tube holds no energy.
        update, gradient, jacobian: G, dE/dw and dG/dw.
        meetings: For each pair of prototypes, E before, at and after their meeting.
        etas, tube_energies: The widths tried, and E - E^eta at each.
    """

    gradient_field: Answer
    descends_energy: Answer
    continuous: Answer
    equal_limits: Answer
    tube_order: Estimate
    update: Estimate
    gradient: Estimate
    jacobian: Estimate
    meetings: dict[tuple[int, int], Estimate]
    etas: Float[np.ndarray, " etas"]
    tube_energies: Estimate

    def __str__(self) -> str:
        order, error = self.tube_order
        return (
            f"Is the mean update a gradient field?    {self.gradient_field}\n"
            f"Does it equal -grad E?                  {self.descends_energy}\n"
            f"Is E continuous where prototypes meet?  {self.continuous}\n"
            f"  Are its limits either side equal?     {self.equal_limits}\n"
            f"How fast does E - E^eta shrink?         as eta^{order:.2f} (error {error:.2f})"
        )


def diagnose(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    distribution: Distribution | None = None,
    *,
    energy: Cost | None = None,
    step: float | None = None,
) -> Diagnosis:
    """Hold a rule against the theory of energy functions. Only its `psi` is used.

    A no is a counterexample. A yes is evidence at these prototypes, so space them unevenly: a
    symmetry can hide a fault. The work grows with the square of their number, and a few suffice.

    Args:
        rule: Any rule.
        prototypes: Three or more, all distinct.
        distribution: A `PiecewiseConstant` density, a `Box` or rows. Uniform on [0, 1] by default.
        energy: An E to test in place of the rule's own, as a traceable function
            `energy(prototypes, v)` for one datum. E is its mean.
        step: Of the finite differences; by default a share of the least distance between
            prototypes.
    """
    w, distribution = checked_inputs(
        prototypes, PiecewiseConstant() if distribution is None else distribution
    )
    if len(w) < 3:
        raise ValueError(
            f"Expected at least 3 prototypes, got {len(w)}: with 2, SOM is Neural Gas."
        )
    exact = isinstance(distribution, PiecewiseConstant)
    etas = spacing(w) * np.geomspace(0.2, 2e-4 if exact else 0.025, 4)
    if tube_measure(w, distribution, etas[0]).value == 0:
        raise ValueError(
            "No data lies near a wall between these prototypes, so every rule would pass. Put the "
            "prototypes among the data, or give the distribution that they belong to."
        )
    floor = np.sqrt(rounding(w))  # a relative tolerance, far above the effect of rounding
    integrals = functools.partial(integrate, rule, distribution=distribution, own_energy=energy)
    here = integrate(rule, w, distribution)
    gradients, jacobians = differentiate(rule, w, distribution, step, energy)
    jacobian = extrapolated(jacobians)

    pairs = list(itertools.combinations(range(len(w)), 2))
    meetings = np.stack([_meeting(integrals, w, pair, floor) for pair in pairs], axis=1)
    before, at, after = np.moveaxis(meetings, -1, 0)
    # A user's energy may hold any constant, which must not widen the tolerance.
    level = 0.0 if energy is None else integrals(w).energy.mean()
    height = np.linalg.norm(at.mean(axis=0) - level) + 100 * floor * abs(level)

    tubes = np.stack([integrals(w, eta=eta).tube_energy for eta in etas], axis=1)

    def answer(residual: Estimate, scale: float | np.floating, slack: float = 1) -> Answer:
        size, error = (float(np.linalg.norm(part)) for part in residual)
        return Answer(size, float(error + slack * floor * scale), float(scale))

    return Diagnosis(
        gradient_field=answer(
            extrapolated(jacobians - jacobians.swapaxes(-1, -2)), np.linalg.norm(jacobian.value)
        ),
        descends_energy=answer(extrapolated(gradients + here.update), here.pull),
        # Even a continuous E changes a little across the gap that stands in for the limit.
        continuous=answer(Estimate.of(np.hstack([before - at, after - at])), height, slack=10),
        equal_limits=answer(Estimate.of(after - before), height, slack=10),
        tube_order=_order(etas, tubes),
        update=Estimate.of(here.update),
        gradient=extrapolated(gradients),
        jacobian=jacobian,
        meetings={pair: Estimate.of(meetings[:, k]) for k, pair in enumerate(pairs)},
        etas=etas,
        tube_energies=Estimate.of(tubes),
    )


def _meeting(
    integrals: Callable[..., Integrals],
    w: Float[np.ndarray, "codes d"],
    pair: tuple[int, int],
    gap: float,
) -> Float[np.ndarray, "replicates 3"]:
    """E just before, as, and just after two prototypes pass through each other."""
    first, second = w[list(pair)]
    place = first + 0.382 * (second - first)  # off centre, where a third is unlikely to sit
    half_gap = gap * spacing(w) * (second - first) / np.linalg.norm(second - first)
    energies = []
    for side in (1, 0, -1):
        moved = w.copy()
        moved[list(pair)] = place - side * half_gap, place + side * half_gap
        energies.append(integrals(moved).energy)
    return np.column_stack(energies)


def _order(etas: np.ndarray, tubes: Float[np.ndarray, "replicates etas"]) -> Estimate:
    """The log-log slope between the thinnest tubes. Its error includes its change from the last."""
    means = tubes.mean(axis=0)
    if not means.all():
        return Estimate(np.nan, np.nan)
    logs = np.log(np.abs(means)) + tubes / means - 1  # to first order, since a replicate may be 0
    slopes = np.diff(logs, axis=1) / np.diff(np.log(etas))
    return extrapolated(np.stack([slopes[:, -1], slopes[:, -2]]))
