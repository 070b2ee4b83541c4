"""k-means in a few passes over a sample, as a start for other learners."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .. import ops
from ..data import Dataset, agreed_start, sample_by_chance
from ..ops import AnyArray, Draws, array_module, compiled, control
from . import journal
from .moments import Pace, over_batches
from .repeat import Report
from .revival import Halves
from .row_results import nearest_codes
from .seeding import check_enough_rows, seeds

_LANDMARKS = 32  # seeds that are chosen one by one, and so find whatever lies far out
_ROWS_A_CODE, _LEAST_ROWS = 64, 8192
_PASSES, _WORK = (4, 24), 2**31  # rows times codes times features times passes
_REVIVING = 0.75  # of the steps


class Partition(NamedTuple):
    """Rows sorted into the cells of some codes.

    Attributes:
        code: Each row's nearest.
        squared: Its squared distance from that code.
        share: Each cell's part of the rows' weight.
        scatter: Each cell's part of the mean squared distance.
    """

    code: Int[AnyArray, " rows"]
    squared: Float[AnyArray, " rows"]
    share: Float[AnyArray, " codes"]
    scatter: Float[AnyArray, " codes"]

    @classmethod
    def of(cls, dataset: Dataset, codebook: Float[AnyArray, "codes d"]) -> "Partition":
        code, squared = (a[:, 0] for a in nearest_codes(dataset, codebook.astype(dataset.dtype)))
        xp = array_module(squared)
        weight = xp.asarray(dataset.weights(), float) / len(dataset)

        def total(shards: ops.Shards, rows: tuple) -> tuple[None, Any]:
            code, weight, squared = rows
            return None, shards.sum(
                ops.sum_by_code((weight, weight * squared), code, len(codebook))
            )

        rows = code, weight, squared
        sums = total(ops.Shards(), rows) if xp is np else ops.by_shard(total, rows)
        return cls(code, squared, *sums[1])

    def rarity(self) -> Float[AnyArray, " rows"]:
        """How many times its due a row is drawn, if every cell is drawn equally often."""
        xp = array_module(self)
        each = 1 / (xp.sum(self.share > 0) * xp.where(self.share > 0, self.share, 1))
        return each[self.code] if xp is np else ops.map_shards(lambda c, e: e[c], self.code, each)


def sample_for(dataset: Dataset, n_codes: int, landmarks: AnyArray, draws: Draws) -> Dataset:
    """Weighted rows that stand for all, with those of small cells and those far out among them."""
    size = max(_LEAST_ROWS, _ROWS_A_CODE * n_codes)
    if len(dataset) <= size:
        return dataset
    cells, xp = (found := Partition.of(dataset, landmarks)), array_module(found)
    error = cells.scatter.sum()
    boost = 2 + cells.rarity() + cells.squared / xp.where(error > 0, error, 1)
    return sample_by_chance(dataset, size, boost, draws)


def kmeans_start(
    dataset: Dataset, n_codes: int, draws: Draws
) -> tuple[Float[AnyArray, "codes d"], Dataset]:
    """The centres, and the rows that they were fitted to."""
    check_enough_rows(dataset, n_codes)
    codes = seeds(dataset, min(n_codes, _LANDMARKS), draws)
    sample = sample_for(dataset, n_codes, codes, draws.fork(2))
    if n_codes > len(codes):
        rest = _far_from(codes, sample, n_codes - len(codes), draws.fork(3))
        codes = array_module(codes, rest).concatenate([codes, rest])
    passes = int(np.clip(_WORK // (len(sample) * n_codes * max(sample.n_features, 64)), *_PASSES))
    pace = Pace.for_kmeans(len(sample), sample.n_features, n_codes, passes)
    if n_codes > 1:
        with sample.computing(), journal.unrecorded():
            codes = _run(codes, sample, pace, draws.fork(4))
    return agreed_start(dataset, lambda: codes, codes.shape, dataset.dtype), sample


def _far_from(codes: AnyArray, sample: Dataset, count: int, draws: Draws) -> AnyArray:
    """Other rows, none twice, drawn in proportion to weight times distance from the codes."""
    squared = nearest_codes(sample, codes)[1][:, 0]
    xp, numbers = array_module(squared), np.arange(len(sample))
    chance = sample.weights() * xp.sqrt(squared)
    chance = chance if xp is np else ops.take_rows(chance, numbers)
    race = chance / (1e-9 - xp.log(draws.fractions(len(sample)) + 1e-30))
    return ops.to_host(sample.take(ops.largest_places(race, count))).astype(codes.dtype)


def _run(codes: AnyArray, sample: Dataset, pace: Pace, draws: Draws) -> AnyArray:
    per_pass, dtype = -(-len(sample) // pace.batch_size), sample.dtype
    # The first cut of a cell is square to one direction, which no symmetry of the rows has.
    slant = (draws.fork(-1).fractions(sample.n_features) - 0.5).astype(dtype)

    def step(halves: Halves, batch: Dataset, done: Any) -> tuple[Halves, Report]:
        codes = sample.metric.project(halves.codes)
        x = batch.take(np.arange(len(batch))) if not batch.in_jax else batch.reader.rows
        found = nearest_codes(batch, codes, 2)
        weight = batch.weights() * (batch.mean_weight / sample.mean_weight)
        given = x.astype(dtype, copy=False), weight.astype(dtype), *found
        absorb = compiled(_absorb) if batch.in_jax else _absorb
        rate = array_module(done).asarray(pace.rate(done), dtype)
        halves = ops.to_host(absorb(halves, codes, given, slant, rate))
        # Until a whole pass is done, a code may look idle only because its rows are yet to come.
        is_due = (done >= per_pass - 1) & (done < _REVIVING * pace.steps)
        is_due &= (done + 1) % max(1, per_pass // 2) == 0
        halves = control.cond(is_due, lambda: _revived(halves), lambda: halves)
        return halves, Report(np.empty((1, 0)))

    name, options = "k-means start", {"identity": tuple, "is_direct": True}
    outcome = over_batches(step, Halves.around(codes), sample, pace, draws, name=name, **options)
    return sample.metric.project(outcome.state.codes)


def _absorb(halves: Halves, codes: AnyArray, rows: tuple, slant: AnyArray, rate: Any) -> Halves:
    xp, axes = array_module(rows), halves.axes
    axes = xp.where(axes.any(axis=1, keepdims=True), axes, slant)

    def sums(shards: ops.Shards, rows: tuple, codes: AnyArray, axes: AnyArray) -> tuple[None, Any]:
        x, weight, index, squared = rows
        code = index[:, 0]
        offset = x - codes[code]
        half = 2 * code + (xp.einsum("rd,rd->r", offset, axes[code], **_exactly(xp)) > 0)
        terms = weight, weight[:, None] * offset, weight * (squared[:, 1] - squared[:, 0])
        return None, shards.sum(ops.sum_by_code(terms, half, 2 * len(codes)))

    found = (
        sums(ops.Shards(), rows, codes, axes) if xp is np else ops.by_shard(sums, rows, codes, axes)
    )
    mass, offset, removal = found[1]
    pull = offset + mass[:, None] * (xp.repeat(codes, 2, axis=0) - halves.moments.codes)
    removal = (1 - rate) * halves.removal + rate * (removal[::2] + removal[1::2])
    return Halves(halves.moments.after(mass, pull, rate), removal.astype(halves.removal.dtype))


def _exactly(xp: Any) -> dict:
    return {} if xp is np else {"precision": "highest"}


def _revived(halves: Halves) -> Halves:
    codes = halves.codes
    index = nearest_codes(Dataset.of(codes), codes, 2)[0]
    is_self = index[:, 0] == np.arange(len(codes))
    return halves.revived(array_module(index).where(is_self, index[:, 1], index[:, 0]))
