"""Where a fit of sequences starts: k-means on several views of the steps, made in NumPy."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Bool, Float

from .. import hard, soft
from ..soft.noise import group_size
from ..soft.noise_learning import Resolution
from ..soft.sequence_alternation import Weights
from ..soft.sequences import Sequences

Rows = Float[np.ndarray, "rows d"]
Whitening = Float[np.ndarray, "groups size size"]

_ROWS, _ROWS_A_CODE = 1024, 128
_PASSES = 8
_FIRST_TAIL = 1 / 16
_WILD = 0.03  # the share of the steps that a start draws in
_SPIKE = 10  # times the reach of nine tenths of a feature's values


def starts(
    x: Rows,
    is_first: Bool[np.ndarray, " rows"],
    resolution: Resolution,
    n_codes: int,
    noise: str,
    n_init: int,
    rng: np.random.Generator,
) -> Iterator[Weights]:
    """Noise hides lasting states from the plain steps, and an average hides brief ones. Drawing in
    the farthest steps keeps a spike from taking a code, but hides a rare state. So there is a start
    of each kind, and a few rounds show which is best."""
    blank = soft.Noise.round(n_codes, x.shape[1], is_round := noise == "round")
    if is_round:
        views = [(blank.whitening, _averaged(x, is_first, reach), reach) for reach in (0, 2, 7)]
    else:
        blank = dataclasses.replace(blank, tail=np.asarray(_FIRST_TAIL))
        own, shared = _whitenings(x, is_first, resolution)
        tame = _drawn_in(x, shared)
        views = [
            (own, _drawn_in(x, own), 0),
            (shared, _averaged(tame, is_first, 2), 2),
            (shared, _averaged(tame, is_first, 7), 7),
            (shared, _medians(x, is_first), 1),
        ]
    for whitening, view, reach in views * n_init:
        key = jax.random.key(int(rng.integers(2**31)))
        view = evenly(view, n_codes)
        labels = hard.kmeans(_times(whitening, view), n_codes, key=key, max_iter=_PASSES).labels
        counts = np.bincount(labels, minlength=n_codes)[:, None]
        sums = np.column_stack([np.bincount(labels, column, n_codes) for column in view.T])
        codes = np.where(counts > 0, sums / np.maximum(counts, 1), view[:n_codes])
        sizes = np.sum(_times(whitening, evenly(x, n_codes) - codes[labels]) ** 2, axis=1)
        shape = dataclasses.replace(blank, whitening=whitening)
        if not is_round:
            shape = dataclasses.replace(shape, blur=np.asarray(shape.precisions @ resolution.floor))
        variance = ((np.mean if is_round else np.median)(sizes) + shape.blur) / shape.n_used
        log_sigma = np.asarray(shape.log_sigma + np.log(max(variance, 1e-8)) / 2)
        stay = reach / (reach + 1)
        chain = np.log(stay * np.eye(n_codes) + (1 - stay) / n_codes)
        prior = soft.MarkovPrior(np.zeros(n_codes), chain)
        yield Weights(codes, prior, shape.of_size(log_sigma))


def evenly(rows: Rows, n_codes: int) -> Rows:
    """A fixed number of the rows, repeated if they are few, so that no length compiles anew."""
    count = max(_ROWS, _ROWS_A_CODE * n_codes)
    return rows[np.arange(count) * len(rows) // count]


def bridged(sample: Sequences, sequences: Sequences) -> Rows:
    """With each missing value replaced by one of its feature's others, the last seen if any."""
    rows = np.asarray(sample.rows, float, order="C")
    if not sample.has_gaps:
        return rows
    latest = np.maximum.accumulate(np.where(np.isnan(rows), 0, np.arange(len(rows))[:, None]))
    rows = np.take_along_axis(rows, latest, axis=0)
    first = np.isnan(sequences.rows).argmin(axis=0)
    return np.where(np.isnan(rows), sequences.rows[first, np.arange(rows.shape[1])], rows)


def without_spikes(sample: Sequences, filled: Rows) -> Sequences:
    """With its neighbours' value in place of each that lies far out and alone. Spikes that are all
    alike, as a sensor's error code is, would otherwise be likelier as a state than a true one."""
    reach = np.quantile(np.abs(filled - np.median(filled, axis=0)), 0.9, axis=0)
    smooth = _medians(filled, sample.is_first)
    is_spike = (np.abs(sample.rows - smooth) > _SPIKE * reach) & (reach > 0)
    return (
        sample._replace(rows=np.where(is_spike, smooth, sample.rows)) if is_spike.any() else sample
    )


def _whitenings(
    x: Rows, is_first: Bool[np.ndarray, " rows"], resolution: Resolution
) -> tuple[Whitening, Whitening]:
    """For each feature on its own, and for all together. Most changes from one step to the next
    are noise, and their directions give its shape whatever their lengths (Tyler's estimate)."""
    size, weight = group_size(x.shape[1]), resolution.is_used / resolution.unit
    moves = (np.diff(x, axis=0) * weight)[~is_first[1:]]
    moves = evenly(moves, 1) if len(moves := moves[moves.any(axis=1)]) > _ROWS else moves
    whitening = identity = soft.Noise.round(1, x.shape[1]).whitening
    for _ in range(4):
        directions = moves / np.linalg.norm(_times(whitening, moves), axis=1, keepdims=True)
        grouped = directions.reshape(len(moves), len(identity), size).swapaxes(0, 1)
        scatter = x.shape[1] * grouped.mT @ grouped
        own = identity / np.sum(whitening**2, axis=1, keepdims=True)
        whitening = np.tril(
            np.linalg.inv(np.linalg.cholesky((scatter + size * own) / (len(moves) + size)))
        )
    weight = weight.reshape(-1, 1, size)
    return identity * weight, whitening * weight * (weight.mT > 0)


def _times(blocks: Whitening, rows: Rows) -> Rows:
    return rows * blocks.ravel() if blocks.shape[1] == 1 else rows @ blocks[0].T


def _drawn_in(x: Rows, whitening: Whitening) -> Rows:
    """With the farthest rows moved towards the middle, until they are no farther than others."""
    middle = np.median(evenly(x, 1), axis=0)
    distances = np.linalg.norm(_times(whitening, x - middle), axis=1, keepdims=True)
    limit = np.quantile(distances[distances > 0], 1 - _WILD) if distances.any() else 0
    return middle + (x - middle) * np.divide(
        limit, distances, where=distances > limit, out=np.ones_like(distances)
    )


def _medians(x: Rows, is_first: Bool[np.ndarray, " rows"]) -> Rows:
    """Each row's median with its two neighbours in the same sequence."""
    before = np.where(is_first[:, None], x, np.roll(x, 1, axis=0))
    after = np.where(np.roll(is_first, -1)[:, None], x, np.roll(x, -1, axis=0))
    return np.clip(x, np.minimum(before, after), np.maximum(before, after))


def _averaged(x: Rows, is_first: Bool[np.ndarray, " rows"], reach: int) -> Rows:
    """Each row's mean with its neighbours in the same sequence."""
    edges, places = np.append(np.flatnonzero(is_first), len(x)), np.arange(len(x))
    number = np.cumsum(is_first)
    low = np.maximum(places - reach, edges[number - 1])
    high = np.minimum(places + reach + 1, edges[number])
    running = np.pad(np.cumsum(x, axis=0), ((1, 0), (0, 0)))
    return (running[high] - running[low]) / (high - low)[:, None]
