"""The batch form of any rule: move each prototype to the psi-weighted mean of the rows."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, final

import numpy as np
from jaxtyping import ArrayLike, Float

from .._core.data import AbstractMetric, Dataset, check_count, check_non_negative
from .._core.fit import AbstractLearner, Farthest, Report, keep_notes, learn
from .._core.ops import AnyArray, Cells, Count, array_module, control
from .pull import Pull, dataset_for, most_winners, rank_depth, sum_rule, total_pull
from .rule import Rule, check_rule, setting
from .schedules import Rebuild, Schedule, check_rebuild, sample, with_graph, with_settings
from .winner_takes_all import AbstractNearestRule, KMeansRule

Codebook = Float[AnyArray, "codes d"]

_MOST_IN_NUMPY = 2**16


class BatchResult(NamedTuple):
    """The prototypes, the energy before each iteration, and whether they came to rest.

    Under a trace there are `max_iter` energies, with NaN for the iterations not run.
    """

    prototypes: Float[AnyArray, "codes d"]
    energies: Float[AnyArray, " iterations"]
    converged: Any


def train_batch(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"] | Dataset,
    *,
    max_iter: int = 100,
    tol: float = 0.0,
    momentum: float = 0.0,
    schedules: Mapping[str, Schedule] | None = None,
    rebuild: Rebuild | None = None,
    metric: str = "euclidean",
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> BatchResult:
    r"""Repeat $w_p = \langle \psi_p v \rangle / \langle \psi_p \rangle$, in the precision of `x`.

    A prototype that nothing draws stays put, except under `KMeansRule`, where it moves to the
    worst-served row. It works under `jit` and `vmap`, without `rebuild` and `progress`.

    Args:
        rule: Any rule.
        prototypes: The start.
        x: The rows.
        max_iter: The most passes over the rows. With `schedules`, all of them are run.
        tol: Stop once the prototypes' squared moves add up to no more than this.
        momentum: Each pass starts beyond the last means, by this share of their last move, unless
            the energy rose. It has the same points of rest, and about 0.8 reaches one sooner.
        schedules: For fields of the rule, by iteration: `{"width": hard.decay(3, 0.5, 100)}`.
        rebuild: Makes the rule's graph afresh from the prototypes before each pass.
        metric: "euclidean", or "cosine", which scales rows and prototypes to unit length.
        sample_weight: One weight per row.
        progress: Called after each pass with the passes done and the energy.
    """
    max_iter, enough = check_count(max_iter, "max_iter"), setting(tol, "tol")
    if check_non_negative(momentum, "momentum") >= 1:
        raise ValueError(f"momentum must be below 1, got {momentum!r}.")
    steps = np.arange(max_iter if schedules else 0)
    settings = {name: sample(schedule, steps, name) for name, schedule in (schedules or {}).items()}
    dataset = Dataset.of(
        x, sample_weight, metric, other_inputs=(rule, prototypes, enough, settings)
    )
    start = dataset.checked_codes(prototypes, "prototypes")
    check_rule(rule, start)
    check_rebuild(rebuild, dataset)
    depth, winners = rank_depth(rule, len(start)), most_winners(len(dataset), len(start))

    def schedule(learner: _Means, state: _State, done: Count) -> _Means:
        if not (settings or rebuild):
            return learner
        xp = array_module(done)
        now = with_settings(
            learner.rule, {name: xp.asarray(a)[done] for name, a in settings.items()}
        )
        if rebuild is not None:
            now = with_graph(now, rebuild(np.asarray(dataset.site.leave(state.trial))))
        may_stop = xp.asarray(done >= max_iter - 1) if settings else True
        return dataclasses.replace(
            learner, rule=now, depth=rank_depth(now, len(start)), may_stop=may_stop
        )

    codebook, energies, converged = learn(
        _Means(rule, dataset.metric, enough, momentum, depth, winners),
        start,
        dataset := dataset_for(rule, dataset),
        max_iter,
        progress=progress
        and (lambda done, total: progress(done, float(total[0, 0]) / len(dataset))),
        schedule=schedule,
        identity=lambda: (rule, settings, rebuild, enough, *[momentum] * bool(momentum)),
    )
    return BatchResult(codebook, energies[:, 0] / len(dataset), converged)


class _State(NamedTuple):
    """Where the next pass starts. With momentum, also the last means and the energy before them."""

    trial: Codebook
    means: Codebook | None = None
    energy: Float[AnyArray, "1 1"] | None = None


@final
class _Means(AbstractLearner):
    """`depth` and `winners` are those of `rank_depth` and `most_winners`."""

    name: ClassVar[str] = "hard.train_batch"
    rule: Rule
    metric: AbstractMetric
    tol: AnyArray
    momentum: float
    depth: int | None
    winners: int | None
    may_stop: AnyArray | bool = True

    def first_state(self, start: Codebook, dataset: Dataset) -> _State:
        start = dataset.site.enter(start)
        if isinstance(self.rule, AbstractNearestRule):
            keep_notes(start, dataset)
        lowest = np.full((1, 1), -np.inf, start.dtype)
        return _State(start, start, lowest) if self.momentum else _State(start)

    def sweep(self, state: _State, dataset: Dataset) -> tuple[Cells | Pull, Farthest | None]:
        repairs = isinstance(self.rule, KMeansRule)
        return sum_rule(self.rule, state.trial, dataset, self.depth, repairs)

    def update(
        self, state: _State, sums: tuple[Cells | Pull, Farthest | None]
    ) -> tuple[_State, Report]:
        means, report = self._means(state.trial, *sums)
        if state.means is None or state.energy is None:
            return _State(means), report
        energy = report.figures.astype(means.dtype)
        share = (self.momentum * (energy <= state.energy)).astype(means.dtype)
        return _State(
            self.metric.project(means + share * (means - state.means)), means, energy
        ), report

    def result(self, state: _State, dataset: Dataset) -> Codebook:
        return dataset.site.leave(state.trial if state.means is None else state.means)

    def sums_in_numpy(self) -> bool:
        return isinstance(self.rule, AbstractNearestRule)

    def updates_in_numpy(self, start: Codebook) -> bool:
        return isinstance(self.rule, KMeansRule) and start.size <= _MOST_IN_NUMPY

    def _means(
        self, codes: Codebook, sums: Cells | Pull, farthest: Farthest | None
    ) -> tuple[Codebook, Report]:
        xp = array_module(codes, sums[0])
        mass, drift, energy = total_pull(self.rule, codes, sums, self.winners)
        dead, kept = ~mass.any(axis=1), (mass, drift)
        if farthest is not None:  # a row that a dead code moves onto leaves its cell at once
            kept = control.cond(
                dead.any(),
                lambda: farthest.withdrawn(codes, dead.sum(), mass, drift),
                lambda: (mass + 0 * drift, drift),
            )
        new, repaired = codes + kept[1] / xp.where(kept[0] > 0, kept[0], 1), np.False_
        if farthest is not None:
            new, moved = farthest.repair(new, dead)
            repaired = moved.any()
        new = xp.asarray(self.metric.project(new), codes.dtype)
        # Rounding moves a prototype by its own last digit, and by that of the sums.
        rounding = xp.abs(codes) + 4 * xp.sqrt(xp.abs(energy) / mass.sum(axis=0).max())
        move = xp.abs(new - codes)
        settled = (move <= np.finfo(codes.dtype).eps * rounding).all() | (
            (move * move).sum() <= self.tol
        )
        return new, Report(energy[None, None], settled & ~repaired & self.may_stop)
