"""A search among the rules that are not gradients, for a mean flow that does not settle."""

import itertools
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from ... import graphs, hard, theory

_SIZES = 3, 4, 5, 6, 7, 8
_DURATION, _STEP = 1000, 2.5
_AT_REST = 0.02  # of the densities' radius, which is about 1
_FINER = 8
CONTROL = "Neural Gas"  # a gradient, so any cycle found for it would be the method's fault

Outcome = Literal["settles", "cycles", "still moving"]


class Trial(NamedTuple):
    family: str
    density: str
    outcome: Outcome
    rule: hard.Rule
    start: Float[np.ndarray, "codes d"]


def _disc(u: np.ndarray, _: np.random.Generator | None = None) -> np.ndarray:
    return np.sqrt(u[:, :1]) * np.column_stack([f(2 * np.pi * u[:, 1]) for f in (np.cos, np.sin)])


def _stepped_line(u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.interp(u[:, :1], np.cumsum([0, *rng.dirichlet(np.ones(5))]), np.linspace(-1, 1, 6))


def _blobs(u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    which, within = np.divmod(3 * u[:, 0], 1)
    return rng.uniform(-0.6, 0.6, (3, 2))[which.astype(int)] + _disc(np.c_[within, u[:, 1]]) / 2


DENSITIES: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "line": lambda u, _: 2 * u[:, :1] - 1,
    "line with steps": _stepped_line,
    "square": lambda u, _: 2 * u - 1,
    "three blobs": _blobs,
    "ellipse": lambda u, rng: _disc(u) * [1, rng.uniform(0.9, 0.99)],
    "disc": _disc,
}
"""Each takes points that are uniform in the unit square to its own."""

FAMILIES: dict[str, Callable[[int, np.random.Generator], hard.Rule]] = {
    "SOM": lambda n, rng: hard.KohonenRule(_graph(n, rng), rng.uniform(0.1, 2)),
    "recruiting SOM": lambda n, rng: hard.RecruitingKohonenRule(_graph(n, rng), rng.random(n)),
    "recruiting Neural Gas": lambda n, rng: hard.RecruitingNeuralGasRule(
        rng.random(n), rng.uniform(0.1, 2)
    ),
    CONTROL: lambda _, rng: hard.NeuralGasRule(rng.uniform(0.1, 2)),
}


def points(density: str, count: int, seed: int = 0) -> Float[np.ndarray, "count d"]:
    """The seed fixes the density's own shape, whatever the count."""
    uniform = scipy.stats.qmc.Sobol(2, seed=0).random(count)  # pyright: ignore[reportCallIssue]
    return DENSITIES[density](uniform, np.random.default_rng(seed))


def search(rounds: int, sizes: tuple[int, ...] = _SIZES, n_points: int = 1024) -> Iterator[Trial]:
    """In each round, one random rule and start for every family, density and number of codes."""
    cases = itertools.product(range(rounds), FAMILIES, DENSITIES, sizes)
    for seed, (_, family, density, n_codes) in enumerate(cases):
        rng, rows = np.random.default_rng([seed, 1]), points(density, n_points, seed)
        rule, start = FAMILIES[family](n_codes, rng), rng.choice(rows, n_codes, replace=False)
        flow, outcome = theory.mean_flow(rule, start, rows, _DURATION, step=_STEP), "settles"
        if flow.drift > _AT_REST:  # it may only be slow, or the points too coarse
            finer = points(density, _FINER * n_points, seed)
            flow = theory.mean_flow(rule, flow.path[-1], finer, 4 * _DURATION, step=_STEP)
        if flow.drift > _AT_REST:
            outcome = "still moving" if flow.period is None else "cycles"
        yield Trial(family, density, outcome, rule, start)


def _graph(n_codes: int, rng: np.random.Generator) -> graphs.Graph:
    """A chain, a ring, or the tree or Gabriel graph of random points."""
    places = rng.normal(size=(n_codes, 2))
    kinds = [graphs.chain(n_codes), graphs.ring(n_codes)]
    kinds += [graphs.minimum_spanning_tree(places), graphs.gabriel(places)]
    return kinds[rng.integers(len(kinds))]
