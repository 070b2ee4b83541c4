"""Getting k-means out of a local minimum, by moving the codes that are least missed.

The idea is that of Fritzke, "Breathing K-Means", at a fixed number of codes.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from .._core.data import Dataset
from .._core.fit import nearest_codes, sketch
from .._core.ops import Draws, host_generator, to_host

_FAILURES = 3
_LEAST_WORK = 2**19  # rows x codes x features, below which a trial is mostly bookkeeping
_MUCH_WORK = 2**26
_MOST_VALUES = 2**17  # in the codebook, above which a trial's fresh searches outlast the fit


def improved_start(
    dataset: Dataset,
    n_codes: int,
    start: Callable[[Dataset], np.ndarray],
    settle: Callable[[Dataset, int, np.ndarray], np.ndarray],
    max_iter: int,
    key: PRNGKeyArray,
) -> Float[np.ndarray, "codes d"]:
    """A `start` on some of the rows, relocated for the price of a few dozen passes over them all.

    `settle` runs so many iterations on some rows. It gets at most two thirds of `max_iter`.
    """
    size = n_codes * dataset.n_features
    # Seeds see a gap as the column's mean, and so are often misplaced.
    is_worth = _LEAST_WORK <= len(dataset) * size or dataset.gaps is not None
    pays = is_worth and size <= _MOST_VALUES
    if not pays or (rows := sketch(dataset, n_codes, Draws.of(key).fork(-1))) is None:
        return start(dataset)
    passes = 16 if len(dataset) * size < _MUCH_WORK else 36
    effort = min(
        round(math.sqrt(passes * len(dataset) / len(rows))), 14
    )  # trials, and their length
    if (trials := min(effort, 2 * max_iter // 3 // effort)) < 2:
        return start(dataset)
    trial = functools.partial(settle, rows, effort)
    return relocate(trial(start(rows)), rows, trial, trials - 1, host_generator(key))


def relocate(
    codes: Float[np.ndarray, "codes d"],
    dataset: Dataset,
    settle: Callable[[np.ndarray], np.ndarray],
    rounds: int,
    rng: np.random.Generator,
) -> Float[np.ndarray, "codes d"]:
    """Move idle codes into the cells of largest error, `settle` them, and keep what is better."""
    if len(codes) < 2:
        return codes
    best, count, failures = _Survey(codes, dataset), -(-len(codes) // 12), 0
    for _ in range(rounds):
        if failures == _FAILURES or not best.error.any():
            break
        trial = _Survey(settle(best.moved(count, failures, rng)), dataset)
        if trial.error.sum() < best.error.sum():
            best = trial
        else:
            count, failures = -(-count // 2), failures + 1
    return best.codes


class _Survey:
    """What each code's cell costs now, and how much more it would cost without the code."""

    def __init__(self, codes: np.ndarray, dataset: Dataset):
        index, squared = nearest_codes(dataset, codes, k=2)
        self.codes, self.dataset, self.index = codes, dataset, np.maximum(index, 0)
        self.costs = np.nan_to_num(squared) * np.asarray(dataset.weights())[:, None]
        self.error, without = (np.bincount(self.index[:, 0], c, len(codes)) for c in self.costs.T)
        self.utility = without - self.error

    def moved(self, count: int, skip: int, rng: np.random.Generator) -> np.ndarray:
        """The codes with `count` of them moved, passing over the `skip` worst cells."""
        codes, (first, second) = self.codes.copy(), self.index.T
        cells = np.roll(np.argsort(-self.error)[: np.count_nonzero(self.error)], -skip)[:count]
        held = np.isin(np.arange(len(codes)), cells)
        idle = (code for code in np.argsort(self.utility) if not held[code])
        for cell, code in zip(cells, idle, strict=False):
            rows = np.flatnonzero(first == cell)
            row = rng.choice(rows, 1, p=self.costs[rows, 0] / self.error[cell])
            codes[code] = to_host(self.dataset.take(row))[0]
            if (heirs := second[first == code]).size:  # it looked idle only beside this neighbour
                held[np.bincount(heirs).argmax()] = True
        return codes
