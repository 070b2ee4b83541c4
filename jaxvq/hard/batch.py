"""The batch form of any rule: move each prototype to the psi-weighted mean of the rows."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._core import (
    AbstractLearner,
    Cells,
    Chunk,
    Farthest,
    Report,
    Source,
    as_matrix,
    check_count,
    check_features,
    check_finite,
    check_non_negative,
    drive,
)
from .kmeans import KMeansRule
from .pull import Pull, rank_depth, served, summarise, total_pull
from .rule import Rule, check_rule
from .schedules import Rebuild, Schedule, sample, with_graph, with_settings


class BatchResult(NamedTuple):
    """The prototypes, the energy before each iteration, and whether they came to rest."""

    prototypes: Float[np.ndarray, "codes d"]
    energies: Float[np.ndarray, " iterations"]
    converged: bool


def train_batch(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"] | Source,
    *,
    max_iter: int = 100,
    tol: float = 0.0,
    schedules: Mapping[str, Schedule] | None = None,
    rebuild: Rebuild | None = None,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> BatchResult:
    r"""Repeat $w_p = \langle \psi_p v \rangle / \langle \psi_p \rangle$, in the precision of `x`.

    A prototype that nothing draws stays put, except under `KMeansRule`, where it moves to the
    worst-served row.

    Args:
        rule: Any rule.
        prototypes: The start.
        x: The rows.
        max_iter: The most passes over the rows. With `schedules`, all of them are run.
        tol: Stop once the prototypes' squared moves add up to no more than this.
        schedules: For fields of the rule, by iteration: `{"width": hard.decay(3, 0.5, 100)}`.
        rebuild: Makes the rule's graph afresh from the prototypes before each pass.
        sample_weight: One weight per row.
        progress: Called after each pass with the passes done and the energy.
    """
    source, prototypes = Source.of(x, sample_weight), as_matrix(prototypes, "prototypes")
    check_features(source.rows, prototypes.shape[1])
    check_finite(prototypes, "prototypes")
    check_rule(rule, prototypes)
    steps = np.arange(check_count(max_iter, "max_iter") if schedules else 0)
    settings = {name: sample(schedule, steps, name) for name, schedule in (schedules or {}).items()}
    tol = check_non_negative(tol, "tol")

    def learner(done: int, prototypes: Array) -> _BatchRule:
        now = with_settings(rule, {name: values[done] for name, values in settings.items()})
        if rebuild is not None:
            now = with_graph(now, rebuild(np.asarray(prototypes)))
        may_stop = np.asarray(done >= len(steps) - 1)
        return _BatchRule(now, np.asarray(tol), may_stop, rank_depth(now, len(prototypes)))

    outcome = drive(
        learner(0, prototypes),  # pyright: ignore[reportArgumentType]
        prototypes,
        served(rule, source),
        check_count(max_iter, "max_iter"),
        progress and (lambda done, total: progress(done, float(total[0]) / len(source))),
        learner if settings or rebuild else None,
    )
    if not np.isfinite(outcome.state).all():
        raise FloatingPointError("The prototypes are no longer finite. Check that psi always is.")
    return BatchResult(outcome.state, outcome.figures[:, 0] / len(source), outcome.converged)


_Statistics = tuple[Cells | Pull, Farthest | None]


@final
class _BatchRule(AbstractLearner[Array, _Statistics]):
    rule: Rule
    tol: np.ndarray
    may_stop: np.ndarray
    depth: int | None = eqx.field(static=True)

    def init(self, codebook: Float[Array, "codes d"]) -> Array:
        return codebook

    def summarise(self, state: Array, chunk: Chunk) -> _Statistics:
        sums, errors = summarise(self.rule, state, chunk, self.depth)
        if isinstance(self.rule, KMeansRule) and errors is not None:
            return sums, Farthest.of(chunk, errors, sums.mass)
        return sums, None

    def update(self, state: Array, statistics: _Statistics) -> tuple[Array, Report]:
        sums, farthest = statistics
        mass, drift, energy = total_pull(self.rule, state, sums)
        new = state + drift / jnp.where(mass > 0, mass, 1)
        repaired = jnp.array(False)
        if farthest is not None:
            new, moved = farthest.repair(new, ~mass.any(axis=1))
            repaired = moved.any()
        move = new.astype(state.dtype) - state
        # Rounding makes a prototype tremble, by its own last digit and by that of the sums.
        eps = jnp.finfo(state.dtype).eps
        at_rest = jnp.abs(move) <= eps * (
            jnp.abs(state) + 4 * jnp.sqrt(jnp.abs(energy) / mass.sum(axis=0).max())
        )
        settled = at_rest.all() | (jnp.sum(move**2) <= self.tol)
        return new, Report(settled & ~repaired & self.may_stop, energy[None])
