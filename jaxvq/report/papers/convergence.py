"""Whether the rules converge: what is known, energies other than E, and flows that never settle."""

import collections
from collections.abc import Callable
from typing import final

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from matplotlib.axes import Axes

from ... import graphs, hard, theory
from . import cycle_search
from .drawing import BLACK, COLOURS, Picture, panels
from .findings import LEPETZ, Finding, Study, further, printed
from .rules import PROTOTYPES, UNIFORM, column

_PLACE = "section 4.4"
_SHUFFLED = column(0.52, 0.31, 0.66, 0.45, 0.38)
_TURNING = hard.RecruitingKohonenRule(graphs.chain(3), np.array([0.25, 0.25, 0.9]))
_TRIANGLE = np.array([[0.5, 0.0], [-0.1, 0.3], [-0.3, -0.3]])
_DURATION = 1200


@final
class SoftKMeans(eqx.Module):
    beta: float

    def psi(self, prototypes: Array, v: Array) -> Array:
        return jax.nn.softmax(-self.beta * hard.distances_from(prototypes, v))

    def energy(self, prototypes: Array, v: Array) -> Array:
        return -jax.nn.logsumexp(-self.beta * hard.distances_from(prototypes, v)) / (2 * self.beta)


@final
class SpatialMedians(eqx.Module):
    def psi(self, prototypes: Array, v: Array) -> Array:
        return hard.KMeansRule().psi(prototypes, v) / jnp.maximum(self.energy(prototypes, v), 1e-12)

    def energy(self, prototypes: Array, v: Array) -> Array:
        return jnp.sqrt(hard.distances_from(prototypes, v).min())


def study() -> Study:
    settling = theory.online_runs(hard.KMeansRule(), _SHUFFLED, UNIFORM, 300, steps=200_000, runs=8)
    disc = cycle_search.points("disc", 4096)
    turning = theory.online_runs(_TURNING, _TRIANGLE, disc, _DURATION, steps=200_000, runs=8)
    return Study(
        LEPETZ,
        "Convergence",
        "With falling steps, an online rule follows the mean flow dw/dt = G(w). A gradient flow "
        "cannot cycle, but SOM and the recruiting rules are not gradients. On a round density "
        "their prototypes can chase each other for ever. The example is a recruiting SOM: a chain "
        "of three, with widths 0.25, 0.25 and 0.9, on a uniform disc.",
        [*_known(settling), *_ordering(), *_own_energies(), *_counterexample(turning), *_search()],
        [_picture(settling, turning)],
    )


def _known(runs: theory.OnlineRuns) -> list[Finding]:
    (point,) = theory.fixed_points(hard.KMeansRule(), runs.flow[-1], UNIFORM)
    miss = np.abs(np.sort(point.prototypes[:, 0]) - (2 * np.arange(5) + 1) / 10).max()
    return [
        further(_PLACE, "k-means on a line settles at (2i + 1) / 2N. The largest miss.", 0, miss),
        further(_PLACE, "That fixed point is stable.", True, point.is_stable),
        further(_PLACE, "Online runs end there. Their mean distance.", 0, runs.gap[-1], 0.005),
    ]


def _ordering() -> list[Finding]:
    wide, sharp = (hard.KohonenRule(graphs.chain(5), *h) for h in [(2, "gaussian"), (1,)])
    ordered, twisted = (
        theory.mean_flow(r, _SHUFFLED, UNIFORM, 200).path[-1] for r in (wide, sharp)
    )
    is_trap = any(point.is_stable for point in theory.fixed_points(sharp, twisted, UNIFORM))
    shaken = hard.train_online(
        sharp, twisted, theory.line(999), 0.3, steps=20_000, key=jax.random.key(0)
    )

    def is_ordered(w: np.ndarray) -> bool:
        return len(set(np.diff(w[:, 0]) > 0)) == 1

    claims = {
        "The flow orders a shuffled chain with a Gaussian neighbourhood.": is_ordered(ordered),
        "With an exponential one, a twist is stable.": is_trap and not is_ordered(twisted),
        "The noise of large online steps undoes that twist.": is_ordered(np.asarray(shaken)),
    }
    return [further(_PLACE, claim, True, holds) for claim, holds in claims.items()]


def _own_energies() -> list[Finding]:
    plane = np.array([[0.15, 0.2], [0.7, 0.75], [0.35, 0.65]])
    cases = {
        "Soft k-means": (SoftKMeans(50.0), PROTOTYPES, UNIFORM, "a log-sum-exp"),
        "The rule for spatial medians": (
            SpatialMedians(),
            plane,
            theory.Box([0, 0], [1, 1], n_points=2**14),
            "the mean distance",
        ),
    }
    return [
        further(_PLACE, f"{name} descends {energy}.", holds, found.descends_energy.holds)
        for name, (rule, w, density, own) in cases.items()
        for energy, holds, found in [
            ("E", False, theory.diagnose(rule, w, density)),
            (own, True, theory.diagnose(rule, w, density, energy=rule.energy)),
        ]
    ]


def _counterexample(runs: theory.OnlineRuns) -> list[Finding]:
    coarse, fine = (
        theory.mean_flow(_TURNING, _TRIANGLE, cycle_search.points("disc", n), _DURATION, step=step)
        for n, step in [(4096, 2.0), (32_768, 1.0)]
    )
    period = fine.period or np.nan
    late = slice(len(runs.times) // 4, None)
    angles = np.unwrap(np.arctan2(runs.paths[:, late, 0, 1], runs.paths[:, late, 0, 0]))
    online = 2 * np.pi * np.ptp(runs.times[late]) / np.abs(angles[:, -1] - angles[:, 0]).mean()
    return [
        printed(
            _PLACE,
            "Every rule of the class converges, so the example settles.",
            True,
            fine.drift < 0.02,
        ),
        further(
            _PLACE,
            "With an eighth of the points and twice the step, its period is the same.",
            period,
            coarse.period,
            period / 20,
        ),
        further(
            _PLACE,
            "Online runs with falling steps turn with that period too.",
            period,
            online,
            period / 20,
        ),
    ]


def _search() -> list[Finding]:
    trials = list(cycle_search.search(rounds=1, sizes=(3,)))
    cycles = collections.Counter(trial.family for trial in trials if trial.outcome == "cycles")
    control = cycles.pop(cycle_search.CONTROL, 0)
    count = sum(trial.family != cycle_search.CONTROL for trial in trials)
    return [
        further(
            _PLACE,
            f"Of {count} random flows that are not gradients, some cycle.",
            1,
            cycles.total(),
            relation="≥",
        ),
        further(
            _PLACE,
            f"Of {len(trials) - count} flows of Neural Gas, a gradient, none does.",
            0,
            control,
        ),
    ]


def _picture(settling: theory.OnlineRuns, turning: theory.OnlineRuns) -> Picture:
    figure, (line, plane, course) = panels(1, 3, (3.6, 3.2))

    def draw(ax: Axes, runs: theory.OnlineRuns, place: Callable) -> None:
        for code in range(runs.flow.shape[1]):
            for path in runs.paths[:, :, code]:
                ax.plot(*place(runs.times, path), color=COLOURS[code], linewidth=0.6, alpha=0.5)
            ax.plot(*place(runs.times, runs.flow[:, code]), color=BLACK, linewidth=0.9)

    def in_time(times: np.ndarray, path: Float[np.ndarray, "times d"]) -> tuple:
        return times, path[:, 0]

    draw(line, settling, in_time)
    line.set(title="k-means settles", xlabel="time", ylabel="w", yticks=[0.1, 0.3, 0.5, 0.7, 0.9])
    angles = np.linspace(0, 2 * np.pi, 100)
    plane.fill(np.cos(angles), np.sin(angles), color="0.93")
    draw(plane, turning, lambda _, path: path.T)
    plane.plot(*turning.flow[-1].T, "o-", color=BLACK)
    plane.set(title="a recruiting SOM turns", aspect="equal")
    plane.set_axis_off()
    draw(course, turning, in_time)
    course.set(title="and never stops", xlabel="time", ylabel="first coordinate of w")
    return Picture.of(
        figure,
        "convergence",
        "The mean flow in black, and eight online runs with falling steps in a colour for each "
        "prototype. Time is the sum of the steps. The middle panel marks the chain at the end.",
    )
