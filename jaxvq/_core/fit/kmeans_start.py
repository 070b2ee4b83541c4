"""k-means by running moments, in a few passes: the start of Lloyd's, and of other learners."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from .. import ops
from ..data import Dataset, agreed_start, choose_rows
from ..ops import AnyArray, Count, Draws, Halves, array_module, control
from .halves import survey_cells
from .moments import Pace, RunningMoments, over_batches
from .partition import sample_for
from .repeat import Report
from .revival import Cuts, Moves, little_missed, nearest_others
from .row_results import nearest_codes
from .seeding import check_enough_rows, seeds

ROWS_A_CODE = 64  # enough for a start that is trained further
_LANDMARKS = 32  # seeds that are chosen one by one, and so find whatever lies far out
_PROBE_ROWS, _NO_NEARER, _MOST_NOISE = 256, 0.9, 0.95
_PASSES, _WORK = (5, 24), 2**31  # rows times codes times features times passes
_LITTLE, _FAR_BELOW = 0.5, 0.1  # of the median cost of removal, and of the greatest gain
_UNEVEN = 1.05  # a cell that misses a bound by less than this factor is left to the prices
_REVIVING, _REVIVALS_A_PASS = 0.85, 4  # the first is a share of the steps

Codes = Float[AnyArray, "codes d"]


class Start(NamedTuple):
    """The centres, the rows that they were fitted to, and the passes made over those."""

    codes: Codes
    sample: Dataset
    passes: int


def kmeans_start(
    dataset: Dataset,
    n_codes: int,
    draws: Draws,
    rows_a_code: int = ROWS_A_CODE,
    most_passes: int = _PASSES[1],
    shares: tuple[Any, Any] | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> Start:
    """Revival steers the cells towards `shares`, the least and the most of the weight for each.

    `progress` is called after each pass, with half the last batch's mean squared distance.
    """
    check_enough_rows(dataset, n_codes)
    codes = seeds(dataset, min(n_codes, _LANDMARKS), draws)
    sample = sample_for(dataset, rows_a_code * n_codes, codes, draws.fork(2))
    if n_codes > len(codes):
        rest = _other_rows(codes, sample, n_codes - len(codes), draws.fork(3))
        codes = array_module(codes, rest).concatenate([codes, rest])
    codes = _drawn_in(codes, sample, draws.fork(5))
    work = len(sample) * n_codes * max(sample.n_features, 64)
    passes = min(int(np.clip(_WORK // work, *_PASSES)), most_passes)
    pace = Pace.for_kmeans(len(sample), sample.n_features, n_codes, passes)
    with sample.computing():
        codes = _run(codes, sample.as_one_array() or sample, pace, draws.fork(4), shares, progress)
    return Start(agreed_start(dataset, lambda: codes, codes.shape, dataset.dtype), sample, passes)


class _Averages(NamedTuple):
    """The codes, the halves of their cells, and what each cell's rows would lose without it.

    Attributes:
        removal: That loss, as the latest batches show it, and over a whole pass. The first soon
            corrects the guess for a new code. The second keeps a small group in mind between its
            rows' turns.
    """

    codes: Codes
    cuts: Cuts
    removal: Float[AnyArray, "2 codes"]

    def after(
        self, halves: Halves, removal: Float[AnyArray, " codes"], rate: Any, per_pass: int
    ) -> Self:
        moments = RunningMoments(self.codes, self.cuts.masses.sum(axis=0))
        move = moments.move(halves.mass.sum(axis=0), halves.offset[0] + halves.offset[1], rate)
        xp = array_module(rate)
        rates = xp.stack([rate, xp.minimum(rate, 1 / per_pass)])[:, None]
        removal = self.removal + rates * (removal - self.removal)
        return type(self)(self.codes + move, self.cuts.after(halves, move, rate), removal)

    def revived(self, shares: tuple[float, float] | None) -> Self:
        xp, gain, neighbour = array_module(self), self.cuts.gain, nearest_others(self.codes)[0]
        removal = self.removal.max(axis=0)
        # If most codes are idle, as when one cell has drawn all the rows, the median is no guide.
        limit = xp.where(xp.median(removal) < _FAR_BELOW * gain.max(), 1, _LITTLE)
        moves = Moves.that_pay(gain, removal, little_missed(removal, neighbour, limit))
        if shares is not None:
            moves = self._evening(shares, gain, neighbour, otherwise=moves)
        codes, mass = self.cuts.split(self.codes, moves)
        masses = xp.where(moves.is_new, mass / 2, self.cuts.masses)
        cuts = Cuts(masses, self.cuts.moment * ~moves.is_new[:, None])
        guess = xp.stack([gain[moves.source], 0 * gain])
        return type(self)(codes, cuts, xp.where(moves.is_new, guess, self.removal))

    def _evening(
        self, shares: tuple, gain: AnyArray, neighbour: AnyArray, otherwise: Moves
    ) -> Moves:
        """While any cell is out of bounds, light cells give their codes to split heavy ones."""
        share = self.cuts.masses.sum(axis=0) / self.cuts.masses.sum()
        is_light, is_heavy = _UNEVEN * share < shares[0], share > _UNEVEN * shares[1]
        half = share / (2 * _UNEVEN**2) * ((is_heavy | is_light.any()) & (gain > 0))
        moves = Moves.that_pay(half, share, little_missed(share, neighbour, 1))
        return control.cond((is_light | is_heavy).any(), lambda: moves, lambda: otherwise)


def _other_rows(codes: Codes, sample: Dataset, count: int, draws: Draws) -> Codes:
    """Rows drawn in proportion to their weights, none twice, and if possible none on a code."""
    weight = ops.take_rows(1.0 * sample.weights(), np.arange(len(sample)))  # on every device
    race = weight / (1e-9 - array_module(draws).log(draws.fractions(len(sample)) + 1e-30))
    index = ops.largest_places(race, min(len(sample), 4 * count))
    is_new = nearest_codes(sample.select(index), codes)[1][:, 0] > 0
    index = index[ops.largest_places(race[index] * (is_new + 1e-9), count)]
    return ops.to_host(sample.take(index)).astype(codes.dtype)


def _drawn_in(codes: Codes, sample: Dataset, draws: Draws) -> Codes:
    """The seeds, drawn towards the mean if most rows are hardly nearer to any of them than to it.

    In many dimensions a row is mostly noise, and one central seed would win all the other rows.
    """
    probe = sample.select(choose_rows(sample, draws, _PROBE_ROWS))
    with probe.computing():
        scatter = probe.reader.scatter(mean := probe.reader.mean(None))
    apart = nearest_codes(probe, codes, min(3, len(codes)))[1]
    apart = ops.take_rows(apart, np.arange(_PROBE_ROWS))  # on every device
    xp = array_module(codes, apart)
    # The nearest seed may be a central one, so the third tells the share of noise.
    nearest, third = xp.median(
        apart[:, [0, -1]] / xp.where(scatter > 0, scatter, np.inf)[:, None], axis=0
    )
    noise = xp.where(nearest > _NO_NEARER, xp.minimum(third / 2, _MOST_NOISE), 0)
    return sample.metric.project((codes + noise * (mean - codes)).astype(codes.dtype))


def _run(
    codes: Codes, sample: Dataset, pace: Pace, draws: Draws, shares: Any, progress: Callable | None
) -> Codes:
    per_pass, dtype = -(-len(sample) // pace.batch_size), sample.dtype

    def step(now: _Averages, batch: Dataset, done: Count) -> tuple[_Averages, Report]:
        scale = batch.mean_weight / sample.mean_weight / len(batch)
        halves, removal = survey_cells(batch, now.codes, now.cuts.axes, scale)
        now = now.after(
            halves, removal, array_module(done).asarray(pace.rate(done), dtype), per_pass
        )
        # Early on, a code may look idle only because its rows are yet to come.
        is_due = (done >= per_pass - 1) & (done < _REVIVING * pace.steps)
        is_due &= (done + 1) % max(1, per_pass // _REVIVALS_A_PASS) == 0
        now = control.cond(is_due, lambda: now.revived(shares), lambda: now)
        report = Report(halves.error.sum()[None, None])
        return now._replace(codes=sample.metric.project(now.codes)), report

    def watch(done: int, error: np.ndarray) -> None:
        if progress is not None and done % per_pass == 0:
            progress(done // per_pass, float(error[0, 0]) / 2)

    first = _Averages(codes, blank := Cuts.blank(codes), blank.masses)
    options = {
        "name": "k-means start",
        "identity": lambda: shares,
        "is_direct": True,
        "watch": watch,
    }
    return over_batches(step, first, sample, pace, draws, **options).state.codes
