"""Fitting a trellis: its axes, their bits, the gains and the levels."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from .trellis import Trellis, sizes

# The share of a Gaussian's variance that is left at 0, 1, 2... bits.
_LEFT = np.array([1, 1.13, 1.28, 1.41, 1.5, 1.57, 1.61, 1.63, 1.65]) / 4.0 ** np.arange(9)
_ROUNDS, _ROUND_VALUES, _ROUND_ROWS = 5, 2**19, 2**13
MOST_AXES = 2048  # with more features, finding all the principal axes costs more than it gains
_POWER_ITERATIONS = 3
_INERTIA = 10.0  # in rows: how firmly a level holds its place
_TRUST = 32  # the unseen rows whose variances count as much as those of the training rows
_FLOOR = 1e-12  # a variance, in working units, that is only rounding

Rows = Float[np.ndarray, "rows d"]


class Fit(NamedTuple):
    """A trellis, or None if it was given no bytes; and the mean squared error left of new rows."""

    trellis: Trellis | None
    error: float


def fit_trellis(rows: Rows, n_unseen: int, n_bytes: int) -> Fit:
    """The first `n_unseen` rows are those that no earlier stage has learnt from."""
    unseen = rows[: n_unseen or None]
    total = np.sum(np.square(unseen, dtype=np.float64))
    if not n_bytes:
        return Fit(None, total / len(unseen))
    axes, variances = _spectrum(rows[n_unseen:], unseen, 8 * n_bytes)
    rates = _rates(variances, 8 * n_bytes - _gain_bits(n_bytes))
    used, rates = rates > 0, rates[rates > 0]
    axes, spreads = axes[used].astype(np.float32), np.sqrt(variances[used]).astype(np.float32)
    along = (rows @ axes.T).T
    gains = _gains(sizes(along, spreads), 2 ** _gain_bits(n_bytes))
    levels = np.concatenate([_gaussian_levels(rate) for rate in rates], dtype=np.float32)
    trellis = Trellis(tuple(rates.tolist()), axes, spreads, levels, gains)
    trellis = _refine(trellis, along[:, : min(_ROUND_ROWS, _ROUND_VALUES // len(rates))])
    along = along[:, : len(unseen)]
    outside = (
        total - np.sum(np.square(along, dtype=np.float64)) if len(axes) < rows.shape[1] else 0.0
    )
    return Fit(trellis, (outside + trellis.search(along).error.sum(dtype=float)) / len(unseen))


def _spectrum(
    seen: Rows, unseen: Rows, n_bits: int
) -> tuple[Float[np.ndarray, "axes d"], Float[np.ndarray, " axes"]]:
    """Principal axes, and the variance that new rows will have along each, the largest first."""
    basis = None
    if seen.shape[1] > max(MOST_AXES, n_bits):
        # No more axes can get a bit, so they are sought in a subspace that power iterations find.
        basis = np.random.default_rng(0).standard_normal((seen.shape[1], n_bits), np.float32)
        for _ in range(_POWER_ITERATIONS):
            basis = np.linalg.qr(seen.T @ (seen @ basis))[0]
        seen = seen @ basis
    own, axes = np.linalg.eigh((seen.T @ seen).astype(np.float64))
    axes = axes if basis is None else basis @ axes
    own = np.maximum(own, 0) + _FLOOR
    # The earlier stages and these axes overfit the seen rows, so measure on the unseen ones.
    new = np.mean(np.square(unseen @ axes), axis=0)
    trust = len(unseen) / (len(unseen) + _TRUST)
    variances = trust * new + (1 - trust) * own * new.sum() / own.sum() + _FLOOR
    order = np.argsort(-variances, kind="stable")
    return axes.T[order], variances[order]


def _rates(variances: Float[np.ndarray, " d"], n_bits: int) -> Int[np.ndarray, " d"]:
    """Each bit goes to the axis where it lowers the error most."""
    savings = np.outer(variances, -np.diff(_LEFT))
    best = np.argsort(-savings, axis=None, kind="stable")[:n_bits]
    return np.bincount(best // savings.shape[1], minlength=len(savings))


def _refine(trellis: Trellis, along: Float[np.ndarray, "axes rows"]) -> Trellis:
    """Lloyd's rounds on the levels, which axes of one rate share."""
    counts, gain = trellis.counts, trellis.search(along).gain
    # A rate with n levels, a power of two, keeps them in shared[n : 2 n], so no rates overlap.
    places = np.concatenate([count + np.arange(count) for count in counts])
    shared = np.zeros(2 * counts.max())
    shared[places] = trellis.levels
    units = np.outer(trellis.spreads.astype(np.float64), trellis.gains[gain])
    for _ in range(_ROUNDS):
        chosen = (counts[:, None] + trellis.follow(along, gain).chosen).ravel()
        count, mass, total = (
            np.bincount(chosen, weight, len(shared))
            for weight in (None, (units**2).ravel(), (units * along).ravel())
        )
        means = np.divide(total, mass, out=shared.copy(), where=mass > 0)
        shared += (means - shared) * count / (count + _INERTIA)
        trellis = dataclasses.replace(trellis, levels=shared[places].astype(np.float32))
    return trellis


def _gain_bits(n_bytes: int) -> int:
    return 3 if n_bytes < 16 else 4 if n_bytes < 64 else 5


def _gains(sizes: Float[np.ndarray, " rows"], count: int) -> Float[np.ndarray, " gains"]:
    """Evenly spaced in the logarithm, with room above for rows that are yet to come."""
    largest = 1.25 * max(sizes.max(), 1)
    smallest = np.clip(np.quantile(sizes, 0.02), largest / 1.5**count, largest / 2)
    return np.geomspace(smallest, largest, count, dtype=np.float32)


def _gaussian_levels(rate: int) -> Float[np.ndarray, " levels"]:
    """Quantiles of a Gaussian, of the width that a trellis does best with at this rate."""
    width, count = 1.6 - 0.55 * 0.67 ** (rate - 1), 2 << rate
    return width * ndtri((np.arange(count) + 0.5) / count)
