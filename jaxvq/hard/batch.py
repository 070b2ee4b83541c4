"""The batch form of any rule: move each prototype to the psi-weighted mean of the rows."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core.data import AbstractMetric, Dataset, check_count, check_non_negative
from .._core.fit import Farthest, Report, check_no_progress, keep_notes, repeat
from .._core.ops import AnyArray, Cells, array_module, compiled, control
from .pull import Pull, dataset_for, most_winners, rank_depth, sum_rule, total_pull
from .rule import Rule, check_rule, setting
from .schedules import Rebuild, Schedule, check_rebuild, sample, with_graph, with_settings
from .winner_takes_all import AbstractNearestRule, KMeansRule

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
    dataset = dataset_for(rule, dataset)
    start = dataset.site.enter(dataset.checked_codes(prototypes, "prototypes"))
    check_rule(rule, start)
    check_rebuild(rebuild, dataset)
    check_no_progress(progress, dataset)
    is_fixed, repairs = not (settings or rebuild), isinstance(rule, KMeansRule)

    def coast(state: tuple, done: Any, _: int) -> tuple[tuple, Report]:
        means, report = iterate(state[0], done, 1)
        ahead = _ahead if in_numpy else compiled(_ahead)
        return ahead(state, means, report.figures, momentum, dataset.metric), report

    def iterate(codes: Array, done: Any, _: int) -> tuple[Array, Report]:
        values = {name: array_module(done).asarray(a)[done] for name, a in settings.items()}
        now = with_settings(placed, values)
        if rebuild is not None:
            now = with_graph(now, rebuild(np.asarray(dataset.site.leave(codes))))
        ranks = depth if is_fixed else rank_depth(now, len(codes))
        sums, farthest = sum_rule(now, codes, dataset, ranks, repairs)
        may_stop = array_module(done).asarray(done >= max_iter - 1) if settings else True
        return update(now, codes, sums, farthest, dataset.metric, limit, may_stop, winners)

    with dataset.computing():
        is_direct = dataset.placement.is_direct and isinstance(rule, AbstractNearestRule)
        # Moving a few means takes NumPy less time than a program takes to start.
        in_numpy = is_direct and repairs and start.size <= _MOST_IN_NUMPY
        update, placed, limit = _update, rule, enough
        if not in_numpy:
            update, (placed, limit) = compiled(_update), dataset.placement.replicate((rule, enough))
        depth, winners = rank_depth(rule, len(start)), most_winners(len(dataset), len(start))
        if isinstance(rule, AbstractNearestRule):
            keep_notes(start, dataset)
        codes, energies, converged = repeat(
            coast if momentum else iterate,
            (start, start, np.full((1, 1), -np.inf, start.dtype)) if momentum else start,
            dataset,
            max_iter,
            name="hard.train_batch",
            identity=lambda: (rule, settings, rebuild, enough, *[momentum] * bool(momentum)),
            may_converge=True,
            is_direct=is_direct,
            watch=progress
            and (lambda done, total: progress(done, float(total[0, 0]) / len(dataset))),
        )
        codes = codes[1] if momentum else codes
        result = BatchResult(dataset.site.leave(codes), energies[:, 0] / len(dataset), converged)
    if not (dataset.is_traced or np.isfinite(result.prototypes).all()):
        raise FloatingPointError("The prototypes are no longer finite. Check that psi always is.")
    return dataset.flag_bad_input(result, start)


def _ahead(
    last: tuple, means: AnyArray, energy: AnyArray, momentum: float, metric: AbstractMetric
) -> tuple:
    """Where the next pass starts, the means, and the energy: the state of a fit with momentum."""
    energy = energy.astype(means.dtype)
    share = (momentum * (energy <= last[2])).astype(means.dtype)
    return metric.project(means + share * (means - last[1])), means, energy


def _update(
    rule: Rule,
    codes: Float[Array, "codes d"],
    sums: Cells | Pull,
    farthest: Farthest | None,
    metric: AbstractMetric,
    tol: AnyArray,
    may_stop: Array | bool,
    winners: int | None,
) -> tuple[Array, Report]:
    xp, (mass, drift, energy) = array_module(codes, sums[0]), total_pull(rule, codes, sums, winners)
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
    new = xp.asarray(metric.project(new), codes.dtype)
    # Rounding makes a prototype tremble, by its own last digit and by that of the sums.
    tremble = xp.abs(codes) + 4 * xp.sqrt(xp.abs(energy) / mass.sum(axis=0).max())
    move = xp.abs(new - codes)
    settled = (move <= np.finfo(codes.dtype).eps * tremble).all() | ((move * move).sum() <= tol)
    return new, Report(energy[None, None], settled & ~repaired & may_stop)
