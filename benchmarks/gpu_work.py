"""The work that jaxvq and PyTorch are both timed on, and the rows that compare them."""

from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from . import datasets
from .card import Card
from .harness import Row, Timing, duration, first_call, race, speed_row
from .parts import Turn

_NOISE = 1.05


class Work(NamedTuple):
    """One job. Its time is that of a run over `repeats`, so that launching it counts for little."""

    name: str
    shape: tuple[int, int, int]  # rows, features, codes
    small_shape: tuple[int, int, int]
    repeats: int
    products: int  # of that shape, which the mathematics needs for one repeat
    within: float | None = None  # the aim, in seconds
    at_least: float | None = None  # or as a multiple of the peer's speed

    def sized(self, small: bool) -> "Work":
        return self._replace(shape=self.small_shape) if small else self

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows in 256 overlapping Gaussian groups, and some of them as codes."""
        n_rows, d, n_codes = self.shape
        x = datasets.noise(n_rows, d)
        x += x[np.random.default_rng(1).integers(256, size=n_rows)]
        return x, x[-n_codes:].copy()

    def split_data(self) -> list[np.ndarray]:
        """Such rows, and some more to hold out."""
        n_rows, *others = self.shape
        return np.split(self._replace(shape=(n_rows + 4096, *others)).data()[0], [n_rows])


SEARCH = Work("search", (2**20, 128, 4096), (2048, 16, 64), 10, 1)
LLOYD = Work("Lloyd iteration", SEARCH.shape, SEARCH.small_shape, 20, 1, within=3e-3)
MAP = Work("batch map of 10 epochs", (480_000, 34, 900), (2000, 34, 36), 1, 10, within=23e-3)
FIT = Work("k-means fit from NumPy rows", SEARCH.shape, (4096, 16, 64), 1, 0, at_least=2)
PRECISIONS = {"float32": None, "TF32": "tensorfloat32"}  # and what a user tells JAX for each
STEPS = {
    name: Work(f"training step in {name}", (65_536, 128, 1024), (512, 16, 256), 64, 5, at_least=2)
    for name in PRECISIONS
}


class Measured(NamedTuple):
    case: str  # who did the work, and how
    work: Work
    timing: Timing  # of one repeat, but for the first call; without the result
    quality: str
    is_peer: bool = False
    route: tuple[str, str] | None = None  # a training step's encoder, and how it goes


def in_turn(runner: Callable[[], Any]) -> Generator[Turn, None, Timing]:
    """Compiles while other parts do, and is then timed alone."""
    first = first_call(runner)
    yield Turn()
    return Timing(race(only=runner)["only"].seconds, *first)


def measured(case: str, work: Work, timing: Timing, quality: str, repeats: int = 0) -> Measured:
    timing = timing._replace(seconds=timing.seconds / (repeats or work.repeats), result=None)
    return Measured(case, work, timing, quality)


class Sample:
    """Some of the rows, measured against some codes in float64."""

    def __init__(self, x: np.ndarray, codes: np.ndarray):
        self.rows = np.linspace(0, len(x) - 1, min(len(x), 4096), dtype=int)
        table = cdist(x[self.rows], codes, "sqeuclidean")
        self.winners, self.error = table.argmin(axis=1), f"error {table.min(axis=1).mean():.5g}"

    def count_wrong(self, winners: np.ndarray) -> int:
        return int(np.sum(winners[self.rows] != self.winners))

    def describe(self, winners: np.ndarray) -> str:
        return f"{self.error}, {self.count_wrong(winners)} wrong winners in {len(self.rows):,}"


def rows(times: Sequence[Measured], card: Card) -> Iterator[Row]:
    """Each of jaxvq's times beside the peer's best. The aims are judged only on a card."""
    for work in dict.fromkeys(each.work for each in times):
        peers = [each for each in times if each.work == work and each.is_peer]
        peer = min(peers, key=lambda each: each.timing.seconds, default=None)
        beside = f"{peer.case}: {peer.quality}" if peer else ""
        own = [each for each in times if each.work == work and not each.is_peer]
        if not own:
            yield Row(f"{work.name} {work.shape}", peer=_cell(peer, card), quality=beside)
        for ours in own:
            quality = "; ".join(filter(None, [ours.quality, beside]))
            case, theirs = f"{ours.case} {work.shape}", peer and peer.timing
            row = speed_row(case, ours.timing, theirs, work.at_least, quality=quality)
            if work.within:
                met = ours.timing.seconds <= work.within
                row = row._replace(target=f"≤ {duration(work.within)}", met=met)
            met = None if card.is_cpu else row.met
            yield row._replace(jaxvq=_cell(ours, card), peer=_cell(peer, card), met=met)


def route_rows(times: Sequence[Measured], card: Card) -> Iterator[Row]:
    """For each encoder, which route should be the default."""
    routes: dict[tuple[str, str], dict[str, float]] = {}
    for each in times:
        if each.route:
            routes.setdefault((each.route[0], each.work.name), {})[each.route[1]] = (
                each.timing.seconds
            )
    for (encoder, work), seconds in routes.items():
        default = seconds.pop("default", None)
        if default and seconds:
            best = min(seconds, key=seconds.__getitem__)
            verdict = (
                f"by {best} is quickest, at {default / seconds[best]:.2f}x the default's speed"
            )
            met = None if card.is_cpu else default <= _NOISE * seconds[best]
            yield Row(f"the default route of the {encoder} {work}", met=met, quality=verdict)


def _cell(time: Measured | None, card: Card) -> str:
    if time is None:
        return "absent"
    seconds, work = time.timing.seconds, time.work
    if card.peak is None or not work.products:
        return duration(seconds)
    share = 2 * work.products * np.prod(work.shape, dtype=float) / seconds / card.peak
    return f"{duration(seconds)} ({share:.1%} of peak)"
