"""The tubes round the Voronoi walls, and the energy that they hold."""

import numpy as np
import scipy
from jaxtyping import Float
from matplotlib.colors import ListedColormap

from ... import theory
from .drawing import BLACK, BLUE, GREY, RED, Picture, panels
from .findings import LEPETZ, Finding, Study, correction, further, printed
from .rules import IN_THE_PAPER, PROTOTYPES, RULES, UNIFORM, column

_PLANE = np.array([[0.15, 0.2], [0.7, 0.8], [0.3, 0.62], [0.85, 0.3], [0.52, 0.35]])
_ETAS = np.geomspace(1e-4, 0.1, 10)


def study() -> Study:
    gaps = {
        name: np.array([theory.tube_energy(rule, PROTOTYPES, UNIFORM, eta).value for eta in _ETAS])
        for name, rule in RULES.items()
    }
    rates = [
        (printed if name in IN_THE_PAPER else further)(
            "theorem",
            f"E - E^η is O(η) for {name}: its log-log slope.",
            1,
            _slope(_ETAS[:4], gap[:4]),
            0.02,
        )
        for name, gap in gaps.items()
    ]
    return Study(
        LEPETZ,
        "Tubes and the cellular energy",
        "The tube holds the points within η / 2 of a Voronoi wall, and E^η is the energy E "
        "without it. Unless a row says otherwise, w = (0.12, 0.62, 0.34, 0.88) on a chain, the "
        "data is uniform on [0, 1], and h(u) = exp(-u).",
        [*_the_class(), *_volume(), *_small_moves(), *rates, _staircase()],
        [_diagram(), _rates(gaps)],
    )


def _slope(etas: Float[np.ndarray, " etas"], values: Float[np.ndarray, " etas"]) -> float:
    return np.polyfit(np.log(etas), np.log(values), 1)[0]


def _the_class() -> list[Finding]:
    x = np.random.default_rng(0).uniform(size=(4000, 2))
    order = scipy.spatial.distance.cdist(x, _PLANE[:4]).argsort(axis=1)
    _, first, group = np.unique(order, axis=0, return_index=True, return_inverse=True)
    findings = []
    for name, rule in RULES.items():
        psi, inside = theory.psi_table(rule, _PLANE[:4], x), name in IN_THE_PAPER
        findings.append(
            (printed if inside else further)(
                "eq. 4, 13-18",
                f"ψ of {name} depends only on the order of the distances, at 4,000 points.",
                inside,
                np.array_equal(psi, psi[first[group]]),
            )
        )
    return findings


def _volume() -> list[Finding]:
    square, eta, step = theory.Box([0, 0], [1, 1], n_points=2**19), 0.1, 0.05
    etas = np.geomspace(0.005, 0.02, 3)
    areas = np.array([theory.tube_measure(_PLANE, square, eta).value for eta in etas])
    low, high = (
        theory.tube_measure(np.array([[0.3, 0.4], [0.7, u]]), square, eta).value
        for u in (0.6 - step, 0.6 + step)
    )
    rate = (high - low) / (2 * step * eta)
    return [
        printed(
            "eq. 5, 6",
            "The tube's area in a square is O(η): its log-log slope.",
            1,
            _slope(etas, areas),
            0.05,
        ),
        printed(
            "proposition 2",
            "The tube's volume changes at second order in a move: d(area)/du over η, for "
            "w = (0.3, 0.4), (0.7, u) at u = 0.6.",
            0,
            rate,
            0.05,
        ),
        correction("proposition 2", "It changes at first order.", 1.118, rate, 0.05),
    ]


def _small_moves() -> list[Finding]:
    gas, eta = RULES["Neural Gas"], 0.02

    def changes(x: np.ndarray, move: np.ndarray, walls: str) -> int:
        x = x[~theory.in_tube(PROTOTYPES, x, eta, walls=walls)]
        before, after = (theory.psi_table(gas, PROTOTYPES + m, x) for m in (0, move))
        return int(np.sum((before != after).any(axis=1)))

    bound = eta * scipy.spatial.distance.pdist(PROTOTYPES).min() / 4
    moves = np.random.default_rng(0).choice([-bound, bound], (32, *PROTOTYPES.shape))
    return [
        printed(
            "proposition 1",
            "Outside the tube a small move changes no comparison: Neural Gas keeps its ψ at "
            "v = 0.3700001 when the first prototype moves by 0.000001.",
            True,
            not changes(column(0.37 + 1e-7), column(1e-6, 0, 0, 0), "voronoi"),
        ),
        correction(
            "proposition 1",
            "That holds with tubes round all bisectors, for moves up to η min|w - w'| / 4δ: the "
            "changes among 4,000 points and 32 such moves.",
            0,
            sum(changes(theory.line(4000), move, "bisectors") for move in moves),
        ),
    ]


def _staircase() -> Finding:
    on_a_wall = np.vstack([theory.line(9), PROTOTYPES[[0, 2]].mean(axis=0)])
    thin = _ETAS[:4]
    gaps = [theory.tube_energy(RULES["k-means"], PROTOTYPES, on_a_wall, eta).value for eta in thin]
    return correction(
        "theorem",
        "The rate needs a bounded density: the slope for ten data, one of them on a wall.",
        0,
        _slope(thin, np.array(gaps)),
    )


def _diagram() -> Picture:
    figure, axes = panels(1, 2, (3.8, 3.9))
    side, eta = 600, 0.04
    ticks = theory.line(side)[:, 0]
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1).reshape(-1, 2)
    winner = scipy.spatial.distance.cdist(grid, _PLANE).argmin(axis=1).reshape(side, side)
    for ax, (walls, title) in zip(
        axes, {"voronoi": "Voronoi walls", "bisectors": "All bisectors"}.items(), strict=True
    ):
        tube = theory.in_tube(_PLANE, grid, eta, walls=walls).reshape(side, side)
        ax.imshow(
            tube, ListedColormap(["white", BLUE]), alpha=0.35, origin="lower", extent=(0, 1, 0, 1)
        )
        for code in range(len(_PLANE)):
            ax.contour(ticks, ticks, winner == code, [0.5], colors=BLACK, linewidths=0.8)
        ax.plot(*_PLANE.T, "o", color=RED)
        ax.set(title=f"{title}: {tube.mean():.0%} of the square", xticks=[], yticks=[])
        ax.spines[:].set_visible(True)
    return Picture.of(
        figure,
        "tubes",
        f"Tubes of width η = {eta}. The winner changes only on a wall, but two ranks swap on every "
        "bisector, so Neural Gas needs the tubes on the right.",
    )


def _rates(gaps: dict[str, Float[np.ndarray, " etas"]]) -> Picture:
    figure, (ax,) = panels(1, 1, (7.4, 4))
    for (name, gap), marker in zip(gaps.items(), "osD^v+x", strict=True):
        ax.loglog(_ETAS, gap, marker=marker, fillstyle="none", linewidth=1, label=name)
    ax.loglog(_ETAS, _ETAS, "--", color=GREY, label="slope 1")
    ax.set(xlabel=r"tube width $\eta$", ylabel=r"$E - E^\eta$")
    figure.legend(loc="outside right center", frameon=False)
    return Picture.of(figure, "tube_energy", "The energy inside the tube, integrated exactly.")
