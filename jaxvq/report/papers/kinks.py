"""Where an energy has a kink, starting from the example of section 4.2."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from ... import theory
from .drawing import BLUE, GREY, RED, Picture, legend_below, panels
from .findings import LEPETZ, Study, correction, printed
from .rules import PROTOTYPES, RULES, STEP, UNIFORM, column

Curve = Callable[[float], float]

_DENSITY, _ETA, _TOLERANCE = theory.PiecewiseConstant([0, 2]), 0.2, 1e-5
_KMEANS = RULES["k-means"]


def study() -> Study:
    def passing(t: float) -> float:
        return theory.energy(_KMEANS, column(0.5 - t, 0.5 + t), UNIFORM).value

    place, t = "section 4.2", 0.2
    return Study(
        LEPETZ,
        "The example of section 4.2",
        "Two prototypes sit at t - 1 and 1, and the data is uniform on [0, 2], so at t = 0 their "
        "wall crosses a jump of the density. The paper finds a kink in k-means' energy there. "
        "A kink's size is the slope after it minus the slope before.",
        [
            printed(
                "eq. 9-12",
                "The energy of k-means has a kink at t = 0.",
                True,
                abs(_kink(_example("k-means"), 0)) > _TOLERANCE,
            ),
            printed(
                place,
                "So has that of Neural Gas.",
                True,
                abs(_kink(_example("Neural Gas"), 0)) > _TOLERANCE,
            ),
            correction(
                "eq. 9-12",
                f"E is 1/6 - t²/8 + t³/16 for t ≥ 0: its value at t = {t}.",
                1 / 6 - t**2 / 8 + t**3 / 16,
                _example("k-means")(t),
            ),
            correction(
                place,
                "One datum at 0, in place of the density, does give a kink.",
                -1,
                _kink(_one_datum, 0),
                _TOLERANCE,
            ),
            correction(
                place,
                "So do prototypes that meet: w = 0.5 ∓ t, uniform data on [0, 1].",
                -0.5,
                _kink(passing, 0),
                _TOLERANCE,
            ),
            printed(
                "proposition 2",
                f"E^η is a potential: its kink at t = -{_ETA}, for η = {_ETA}.",
                0,
                _kink(_cellular, -_ETA),
                _TOLERANCE,
            ),
            correction(
                "proposition 2",
                "It has a kink where the tube's edge meets the jump.",
                -0.125,
                _kink(_cellular, -_ETA),
                _TOLERANCE,
            ),
            *(
                correction(
                    place,
                    f"With a density and distinct prototypes, E has no kink: that of {name}, as a "
                    "wall between two of four prototypes crosses a jump.",
                    0,
                    _kink(_crossing(name), 0),
                    _TOLERANCE,
                )
                for name in ("k-means", "Neural Gas", "SOM")
            ),
        ],
        [_picture()],
    )


def _example(name: str) -> Curve:
    return lambda t: theory.energy(RULES[name], column(t - 1, 1), _DENSITY).value


def _cellular(t: float) -> float:
    return theory.cellular_energy(_KMEANS, column(t - 1, 1), _DENSITY, _ETA).value


def _one_datum(t: float) -> float:
    return theory.energy(_KMEANS, column(t - 1, 1), column(0)).value


def _crossing(name: str) -> Curve:
    """E as all prototypes slide, from where their first wall lies on the step of the density."""
    start = PROTOTYPES + STEP.edges[1] - np.sort(PROTOTYPES[:, 0])[:2].mean()
    return lambda t: theory.energy(RULES[name], start + t, STEP).value


def _kink(curve: Curve, t: float, step: float = 1e-6) -> float:
    return (curve(t + step) - 2 * curve(t) + curve(t - step)) / step


def _picture() -> Picture:
    figure, (left, middle, right) = panels(1, 3, (3.3, 3.2))
    t = np.linspace(-0.5, 0.5, 201)

    def values(curve: Curve) -> Float[np.ndarray, " t"]:
        return np.array([curve(each) for each in t])

    between = (t[1:] + t[:-1]) / 2
    for label, curve, colour in [
        ("$E$", _example("k-means"), BLUE),
        (rf"$E^\eta$, $\eta$ = {_ETA}", _cellular, RED),
    ]:
        energies = values(curve)
        left.plot(t, energies, color=colour, label=label)
        middle.plot(between, np.diff(energies) / np.diff(t), color=colour)
    right.plot(t, values(_one_datum), color=BLUE)
    for ax, title in [
        (left, "Energy"),
        (middle, "Slope of the energy"),
        (right, "Energy for one datum at 0"),
    ]:
        ax.axvline(0, color=GREY, linewidth=0.6, linestyle=":")
        ax.set(title=title, xlabel="t")
    legend_below(figure, left)
    return Picture.of(
        figure,
        "density_jump",
        "k-means as its wall crosses the data's edge, at t = 0. A kink is a jump in the slope.",
    )
