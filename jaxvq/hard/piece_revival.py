"""Revival for k-means in pieces, where only the centres' counts stand for the earlier rows."""

import numpy as np
from jaxtyping import Float

from .._core.data import Dataset
from .._core.fit import Cuts, Moves, little_missed, nearest_codes, nearest_others, sum_labelled
from .._core.ops import AnyArray, Cells, Halves, sum_by_code
from .pieces import Absorbed, on_surface

_BEYOND_CHANCE = 30  # times a row's error in a typical cell
_STRAY_ROWS = 3.5

PerCode = Float[AnyArray, " codes"]


def revived(
    now: Absorbed, won: np.ndarray, before: Float[np.ndarray, "codes d"], piece: Dataset
) -> tuple[Absorbed, np.ndarray]:
    """The centres after any revivals, and the weight that each has then `won` in all.

    A centre that leaves hands its rows to its neighbour, and takes some of this piece's from a busy
    cell, so that all stay exact means. Only stray rows are forgotten, since they would drag the
    neighbour far off. `before` holds the centres that the piece met.
    """
    codes, counts, metric = now.prototypes, now.counts[:, 0], piece.metric
    if len(codes) < 2 or now.counts.shape[1] > 1:
        return now, won
    mass = counts if metric.is_flat else won
    means = codes if metric.is_flat else codes * _ratio(counts, won)[:, None]
    cuts, (heir, squared) = _cuts(piece, before, means, mass, now.cells), nearest_others(means)
    latest, error, n_rows = now.cells.mass, now.cells.error.sum(), np.count_nonzero(piece.weights())
    row, n_pieces = latest.sum() / n_rows, won.sum() / latest.sum()
    # A tiny piece may hold only far rows, so the spacing of the centres has a say too.
    typical = min(np.median(_ratio(now.cells.error, latest)[latest > 0]), np.median(squared))
    chance = _BEYOND_CHANCE * row * typical

    def worth(so_far: PerCode, weight: PerCode, in_piece: PerCode) -> PerCode:
        """Any one row gains by a centre of its own, which counts only if it lies far out. What
        several rows of a piece show beyond chance is taken to hold for every piece."""
        one = row / np.maximum(weight, row)
        lasting = (n_pieces - 1) * (1 - one) * np.maximum(in_piece - chance, 0)
        return so_far - np.minimum(one * so_far, chance) + lasting

    def merging(mass: PerCode) -> PerCode:
        return squared * _ratio(mass * mass[heir], mass + mass[heir])

    gain = worth(seen := cuts.gain, cuts.masses[1], seen)
    removal = worth(merging(mass), won, merging(latest))
    # A few stray rows of an earlier piece keep their centre, unless whole groups go short of one.
    dearest = n_pieces * error / 4
    is_stray = (latest == 0) & (won < _STRAY_ROWS * row) & (removal > dearest)
    removal = np.where(is_stray, dearest, removal)
    leaves = Moves.that_pay(gain, removal, little_missed(removal + gain, heir, 1) | is_stray).leaves
    moves = Moves.that_pay(gain, removal, leaves & ~(leaves[heir] & (mass > 0)))
    if not moves.leaves.any():
        return now, won

    (after, kept), left = cuts.split(means, moves), np.flatnonzero(moves.leaves)
    handed = mass[left] * ~is_stray[left]
    apart = handed[:, None] * (means[left] - after[heir[left]])
    added, pull, credit = sum_by_code((handed, apart, won[left]), heir[left], len(codes))
    after += _ratio(1.0, kept + added)[:, None] * pull
    codes, counts = on_surface(after, (kept + added)[:, None], metric)
    won = kept + credit + (won - mass) * ~moves.leaves
    return now._replace(prototypes=codes, counts=counts), won


def _cuts(
    piece: Dataset, before: np.ndarray, means: np.ndarray, mass: PerCode, cells: Cells
) -> Cuts:
    """Only the cells that serve the piece worst are cut."""
    busy = np.argsort(-cells.error)[: max(4, len(mass) // 8)]
    place = np.full(len(mass), -1, np.int32)
    place[busy] = np.arange(len(busy))
    labels, centres = place[nearest_codes(piece, before)[0][:, 0]], means[busy]

    def sum_halves(axes: AnyArray) -> Halves:
        return Halves(*(piece.mean_weight * a for a in sum_labelled(piece, labels, centres, axes)))

    cuts = Cuts(np.stack([mass, 0 * mass]), np.zeros(means.shape))
    cuts.masses[:, busy], cuts.moment[busy] = Cuts.of_batch(sum_halves, centres, mass[busy])
    return cuts


def _ratio(part: PerCode | float, whole: PerCode) -> PerCode:
    return part / np.where(whole > 0, whole, np.inf)
