"""k-means by running moments, in a few passes over a sample, as a start for other learners."""

from typing import Any

import numpy as np
from jaxtyping import Float

from .. import ops
from ..data import Dataset, agreed_start
from ..ops import AnyArray, Draws, array_module, compiled, control
from . import journal
from .moments import Pace, over_batches
from .partition import sample_for
from .repeat import Report
from .revival import Halves
from .row_results import nearest_codes
from .seeding import check_enough_rows, seeds

_LANDMARKS = 32  # seeds that are chosen one by one, and so find whatever lies far out
_PASSES, _WORK = (4, 24), 2**31  # rows times codes times features times passes
_REVIVING = 0.75  # of the steps

Codes = Float[AnyArray, "codes d"]


def kmeans_start(dataset: Dataset, n_codes: int, draws: Draws) -> tuple[Codes, Dataset]:
    """The centres, and the rows that they were fitted to."""
    check_enough_rows(dataset, n_codes)
    codes = seeds(dataset, min(n_codes, _LANDMARKS), draws)
    sample = sample_for(dataset, n_codes, codes, draws.fork(2))
    if n_codes > len(codes):
        rest = _far_from(codes, sample, n_codes - len(codes), draws.fork(3))
        codes = array_module(codes, rest).concatenate([codes, rest])
    passes = int(np.clip(_WORK // (len(sample) * n_codes * max(sample.n_features, 64)), *_PASSES))
    with sample.computing(), journal.unrecorded():
        pace = Pace.for_kmeans(len(sample), sample.n_features, n_codes, passes)
        codes = _run(codes, sample, pace, draws.fork(4))
    return agreed_start(dataset, lambda: codes, codes.shape, dataset.dtype), sample


def _far_from(codes: Codes, sample: Dataset, count: int, draws: Draws) -> Codes:
    """Other rows, none twice, drawn in proportion to weight times distance from the codes."""
    squared = nearest_codes(sample, codes)[1][:, 0]
    xp = array_module(squared)
    chance = ops.take_rows(sample.weights() * xp.sqrt(squared), np.arange(len(sample)))
    race = chance / (1e-9 - xp.log(draws.fractions(len(sample)) + 1e-30))
    return ops.to_host(sample.take(ops.largest_places(race, count))).astype(codes.dtype)


def _run(codes: Codes, sample: Dataset, pace: Pace, draws: Draws) -> Codes:
    per_pass, dtype, ranks = -(-len(sample) // pace.batch_size), sample.dtype, min(2, len(codes))
    # A cell's first cut is square to a random direction, which no symmetry of the rows shares.
    slant = (draws.fork(-1).fractions(sample.n_features) - 0.5).astype(dtype)

    def step(halves: Halves, batch: Dataset, done: Any) -> tuple[Halves, Report]:
        codes = sample.metric.project(halves.codes)
        x = (
            batch.reader.rows
            if batch.in_jax
            else np.asarray(batch.take(np.arange(len(batch))), dtype)
        )
        weight = (batch.weights() * (batch.mean_weight / sample.mean_weight)).astype(dtype)
        rows = x, weight, *nearest_codes(batch, codes, ranks)
        rate = array_module(done).asarray(pace.rate(done), dtype)
        after = compiled(Halves.after) if batch.in_jax else Halves.after
        halves = ops.to_host(after(halves, codes, rows, slant, rate))
        # Until a whole pass is done, a code may look idle only because its rows are yet to come.
        is_due = (done >= per_pass - 1) & (done < _REVIVING * pace.steps)
        is_due &= (done + 1) % max(1, per_pass // 2) == 0
        return control.cond(is_due, lambda: revived(halves), lambda: halves), Report(
            np.empty((1, 0))
        )

    def revived(halves: Halves) -> Halves:
        codes: Any = halves.codes
        as_rows = Dataset.of(codes) if sample.is_traced else Dataset.trusted(codes)
        index = nearest_codes(as_rows, codes, ranks)[0]
        is_self = index[:, 0] == np.arange(len(index))
        return halves.revived(array_module(index).where(is_self, index[:, -1], index[:, 0]))

    options = {"name": "k-means start", "identity": lambda: codes, "is_direct": True}
    halves = over_batches(step, Halves.around(codes), sample, pace, draws, **options).state
    return sample.metric.project(halves.codes)
