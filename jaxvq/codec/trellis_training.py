"""Fitting a trellis: its axes, their bits, the gains and the levels."""

import dataclasses
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from .trellis import Trellis

# The share of a Gaussian's variance that is left at 0, 1, 2... bits.
_LEFT = np.array([1, 0.28, 0.079, *(0.0215 / 3.85 ** np.arange(6))])
_ROUNDS, _ROUND_VALUES, _ROUND_ROWS = 8, 2**20, 2**13
_INERTIA = 10.0  # in rows: how firmly a level holds its place
_TRUST = 32  # the unseen rows whose variances count as much as those of the training rows
_FLOOR = 1e-12  # a variance, in working units, that is only rounding

Rows = Float[np.ndarray, "rows d"]


class Spectrum(NamedTuple):
    """Principal axes, and the variance that new rows will have along each, the largest first."""

    axes: Float[np.ndarray, "d d"]
    variances: Float[np.ndarray, " d"]

    @classmethod
    def of(cls, seen: Rows, unseen: Rows) -> Self:
        """Earlier stages fit the `seen` rows too well, so the others give the variances."""
        own, axes = np.linalg.eigh((seen.T @ seen).astype(np.float64))
        own = np.maximum(own, 0) + _FLOOR
        new = np.mean(np.square(unseen @ axes), axis=0)
        trust = len(unseen) / (len(unseen) + _TRUST)
        variances = trust * new + (1 - trust) * own * new.sum() / own.sum() + _FLOOR
        order = np.argsort(-variances, kind="stable")
        return cls(axes.T[order], variances[order])

    def rates(self, n_bytes: int) -> Int[np.ndarray, " d"]:
        """Each bit goes to the axis where it lowers the error most."""
        savings = np.outer(self.variances, -np.diff(_LEFT))
        best = np.argsort(-savings, axis=None, kind="stable")[: 8 * n_bytes - _gain_bits(n_bytes)]
        return np.bincount(best // savings.shape[1], minlength=len(savings))

    def error(self, n_bytes: int) -> float:
        """What a trellis of so many bytes would leave of Gaussian rows."""
        return float(self.variances @ _LEFT[self.rates(n_bytes)])


def train_trellis(spectrum: Spectrum, rows: Rows, n_bytes: int) -> Trellis:
    """`rows` start with those that no earlier stage has seen."""
    rates = spectrum.rates(n_bytes)
    used, rates = rates > 0, rates[rates > 0]
    axes, spreads = np.float32(spectrum.axes[used]), np.float32(np.sqrt(spectrum.variances[used]))
    sizes = np.sqrt(np.mean(np.square(rows @ axes.T / spreads), axis=1))
    gains = _gains(sizes, 2 ** _gain_bits(n_bytes))
    # Axes of one rate share their levels while they learn.
    shapes = {rate: _gaussian_levels(rate) for rate in np.unique(rates)}
    firsts = dict(zip(shapes, np.cumsum([0, *map(len, shapes.values())]), strict=False))
    shared, first = np.concatenate(list(shapes.values())), np.array([firsts[r] for r in rates])
    places = np.concatenate([firsts[rate] + np.arange(2 << rate) for rate in rates])
    trellis = Trellis(tuple(rates.tolist()), axes, spreads, np.float32(shared[places]), gains)

    along, gain = trellis.standardise(rows[: min(_ROUND_ROWS, _ROUND_VALUES // len(rates))])
    weight = np.square(np.outer(spreads, gains[gain]), dtype=np.float64)
    for _ in range(_ROUNDS):
        chosen = (first[:, None] + trellis.choose(along)).ravel()
        count, mass, total = (
            np.bincount(chosen, w if w is None else w.ravel(), len(shared))
            for w in (None, weight, weight * along)
        )
        means = np.divide(total, mass, out=shared.copy(), where=mass > 0)
        shared += (means - shared) * count / (count + _INERTIA)
        trellis = dataclasses.replace(trellis, levels=np.float32(shared[places]))
    return trellis


def _gain_bits(n_bytes: int) -> int:
    return 0 if n_bytes == 0 else 3 if n_bytes < 16 else 4 if n_bytes < 64 else 5


def _gains(sizes: Float[np.ndarray, " rows"], count: int) -> Float[np.ndarray, " gains"]:
    """Evenly spaced in the logarithm, with room above for rows that are yet to come."""
    largest = 1.25 * max(sizes.max(), 1)
    smallest = np.clip(np.quantile(sizes, 0.02), largest / 1.5**count, largest / 2)
    return np.geomspace(smallest, largest, count, dtype=np.float32)


def _gaussian_levels(rate: int) -> Float[np.ndarray, " levels"]:
    """The best levels crowd as the cube root of the density; a trellis wants them a bit closer."""
    return min(1.0 + 0.15 * rate, 1.6) * ndtri((np.arange(2 << rate) + 0.5) / (2 << rate))
