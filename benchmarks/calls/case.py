"""What a case is, and how a call is raced against its peers in this process."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import jaxvq

from .. import harness
from ..harness import Row, Timing, duration
from .data import Data, Size

Run = Callable[[], Any]
Setup = Callable[[np.ndarray], Run]  # from the rows to the call; only the call is timed
Sides = dict[str, Setup]
REPEATS = {"tiny": 5, "middling": 5, "large": 3}


class Result(NamedTuple):
    row: Row
    ratio: float | None = None  # how many times faster than an outside peer


class Case(NamedTuple):
    call: str
    size: Size
    measure: Callable[[bool], Result]  # given whether this is a smoke run

    @property
    def name(self) -> str:
        return f"{self.size}: {self.call}"


class Quality(NamedTuple):
    """An error that is measured alike on both sides, and shown as jaxvq's over the other's."""

    name: str
    of: Callable[[np.ndarray, Any], float]
    at_most: float = math.inf


def _inertia(x: np.ndarray, fitted: Any) -> float:
    codes = getattr(fitted, "codebook_", getattr(fitted, "cluster_centers_", fitted))
    return jaxvq.nearest(x, np.asarray(codes))[1].sum(dtype=float)


INERTIA = Quality("inertia", _inertia)
NO_MORE_INERTIA = INERTIA._replace(at_most=1 + 1e-6)


def repeating(count: int) -> contextlib.AbstractContextManager:
    """Sets the number of warm runs in `harness.race`."""
    return mock.patch.object(harness, "REPEATS", count)


def case(
    call: str,
    data: Data,
    ours: Setup,
    peers: Sides | None = None,
    quality: Quality | None = None,
    *,
    floor: Sides | None = None,
    also: Sides | None = None,
    at_least: float | None = None,
    within: float | None = None,
    repeats: int | None = None,
) -> Case:
    """A call beside the fastest of its outside `peers`, or else beside a `floor`.

    Sides in `also` do other work, and are only reported. The target is a ratio of `at_least`,
    which is 1 for a peer, or a warm call `within` so many seconds.
    """

    def measure(smoke: bool) -> Result:
        x = data.load(smoke)
        run, rivals, extras = ours(x), _ready(peers or floor, x), _ready(also, x)
        if not smoke:
            jax.clear_caches()  # so that a first call owes nothing to the cases before it
        with repeating(1 if smoke else repeats or REPEATS[data.size]):
            times = harness.race(rivals, ours=run, **extras)
        own = times.pop("ours")
        best = min(rivals.keys() & times, key=lambda name: times[name].seconds, default=None)
        if best is None:
            return Result(harness.speed_row(call, own, None, None))
        row = compared(own, best, times[best], bool(peers), at_least or (1 if peers else None))
        if within:
            row = row._replace(target=f"< {within:g} s", met=own.seconds < within)
        notes = {name: f"{name} {duration(times[name].seconds)}" for name in extras}
        if quality:
            error = quality.of(x, own.result)
            shares = {name: error / quality.of(x, times[name].result) for name in (best, *extras)}
            notes = {best: f"{quality.name} {shares[best]:.4f} of theirs"} | {
                name: f"{note}, {shares[name]:.4f} of theirs" for name, note in notes.items()
            }
            row = row._replace(met=row.met and bool(shares[best] <= quality.at_most))
        ratio = times[best].seconds / own.seconds if peers else None
        return Result(row._replace(quality="; ".join(notes.values())), ratio)

    return Case(f"{call}, {data}", data.size, measure)


def compared(own: Timing, name: str, other: Timing, outside: bool, at_least: float | None) -> Row:
    """A row with the other side named, in the column of peers or in that of floors."""
    row = harness.speed_row("", own, other, at_least)
    row = row._replace(peer=f"{row.peer}, {name}", ratio=f"{other.seconds / own.seconds:.3g}x")
    return row if outside else row._replace(peer="", floor=row.peer)


def _ready(sides: Sides | None, x: np.ndarray) -> dict[str, Run]:
    """The calls of the sides that are installed."""
    runs = {}
    for name, setup in (sides or {}).items():
        with contextlib.suppress(ModuleNotFoundError):
            runs[name] = setup(x)
    return {name: run for name, run in runs.items() if run}


def on_rows(function: Callable[..., Any], *arguments: Any, **settings: Any) -> Setup:
    """A function that takes the rows first, and needs nothing made beforehand."""
    return lambda x: functools.partial(function, x, *arguments, **settings)


def over_and_over(setup: Setup, count: int = 100) -> Setup:
    """For a call so short that one alone would time cold caches."""

    def repeated(x: np.ndarray) -> Run:
        run = setup(x)
        return lambda: [run() for _ in range(count)]

    return repeated


class Model:
    """A seeded estimator. It keeps its fits, for the cases that apply them."""

    def __init__(self, kind: Callable[..., Any], *arguments: Any, **settings: Any) -> None:
        self.new = functools.partial(kind, *arguments, random_state=0, **settings)
        self._fits: dict[tuple[int, ...], Any] = {}

    def fit(self, x: np.ndarray) -> Run:
        self.new()  # a missing library shows here, before the race

        def run() -> Any:
            self._fits[x.shape] = self.new().fit(x)
            return self._fits[x.shape]

        return run

    def fitted(self, x: np.ndarray) -> Any:
        return self._fits[x.shape] if x.shape in self._fits else self.fit(x)()

    def method(self, *names: str, rows: int | None = None) -> Setup:
        """These methods of the fitted model in turn, on all the rows or on the first few."""

        def setup(x: np.ndarray) -> Run:
            model, some = self.fitted(x), x[:rows]
            return lambda: [getattr(model, name)(some) for name in names]

        return setup

    def partial_fits(self, x: np.ndarray) -> Run:
        pieces = np.array_split(x, min(100, len(x) // 200))
        return lambda: functools.reduce(lambda m, piece: m.partial_fit(piece), pieces, self.new())
