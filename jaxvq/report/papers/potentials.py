"""Which rules have a continuous energy, and which descend it."""

import jax
import numpy as np

from ... import hard, theory
from .drawing import BLUE, RED, Picture, legend_below, panels
from .findings import LEPETZ, Finding, Study, correction, further, printed
from .rules import IN_THE_PAPER, PROTOTYPES, RULES, STEP, UNIFORM, column

_DESCENDS = {
    "k-means": True,
    "SOM": False,
    "Neural Gas": True,
    "recruiting Neural Gas": False,
    "recruiting SOM": False,
    "Heskes": True,
}


def study() -> Study:
    diagnoses = {name: theory.diagnose(RULES[name], PROTOTYPES, STEP) for name in _DESCENDS}
    return Study(
        LEPETZ,
        "Continuity and descent",
        "The theorem makes E a pseudo-potential, a uniform limit of differentiable functions. Such "
        "a limit is continuous, so one jump refutes it. Whether the mean update G descends E is a "
        "separate question. The density here has a step at 0.4, and the integrals are exact.",
        [*_continuity(diagnoses), *_descent(diagnoses), _autodiff()],
        [_picture()],
    )


def _continuity(diagnoses: dict[str, theory.Diagnosis]) -> list[Finding]:
    return [
        *(
            (printed if name in IN_THE_PAPER else further)(
                "theorem",
                f"E of {name} is continuous where two prototypes meet.",
                True,
                diagnosis.continuous.holds,
            )
            for name, diagnosis in diagnoses.items()
        ),
        *(
            correction(
                "theorem",
                f"E of {name} has equal limits before and after the meeting.",
                equal,
                diagnoses[name].equal_limits.holds,
            )
            for name, equal in _DESCENDS.items()
            if name in IN_THE_PAPER
        ),
    ]


def _descent(diagnoses: dict[str, theory.Diagnosis]) -> list[Finding]:
    return [
        further("eq. 1, 2", f"{claim} for {name}.", _DESCENDS[name], answer.holds)
        for name, diagnosis in diagnoses.items()
        for claim, answer in [
            ("G is the gradient of some function", diagnosis.gradient_field),
            ("G = -grad E", diagnosis.descends_energy),
        ]
    ]


def _autodiff() -> Finding:
    rule, x = RULES["SOM"], theory.line(1000)
    with jax.enable_x64(True):
        gradient = np.array(jax.jit(jax.grad(lambda w: hard.energy(rule, w, x)))(PROTOTYPES))
    return further(
        "eq. 1, 2",
        "Autodiff is no evidence: it gives grad E = -G even for SOM. The largest difference.",
        0,
        np.abs(gradient + theory.mean_update(rule, PROTOTYPES, x).value).max(),
    )


def _picture() -> Picture:
    figure, axes = panels(2, 3, (3.2, 2.5))
    side = np.linspace(1e-9, 0.1, 21)
    for ax, name in zip(axes, _DESCENDS, strict=True):

        def energy(t: float, rule: hard.Rule = RULES[name]) -> float:
            return theory.energy(rule, column(0.3 - t, 0.3 + t, 0.6, 0.9), UNIFORM).value

        for t, label in [(-side, "apart"), (side, None)]:
            ax.plot(t, [energy(each) for each in t], color=BLUE, label=label)
        ax.plot(0, energy(0), "o", color=RED, label="coincident")
        ax.set(title=name, xlabel="t", ylabel="E", xticks=[-0.1, 0, 0.1])
    legend_below(figure, axes[0])
    return Picture.of(
        figure,
        "energy_jump",
        "E as two prototypes pass through each other: w = (0.3 - t, 0.3 + t, 0.6, 0.9), with "
        "uniform data on [0, 1].",
    )
