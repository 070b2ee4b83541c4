"""The online form of any rule: one datum, one step."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._core import (
    Frame,
    Source,
    as_matrix,
    cast_floats,
    check_count,
    check_features,
    check_finite,
    placed,
    queued,
)
from .rule import Rule, check_rule, is_built_in
from .schedules import Rebuild, Schedule, sample, with_graph, with_settings
from .stream import RUN_LENGTH, Run, centred, follow


def step(
    rule: Rule, prototypes: Float[Array, "codes d"], v: Float[Array, " d"], rate: ArrayLike
) -> Float[Array, "codes d"]:
    r"""$w_p + \alpha \psi_p (v - w_p)$: a pure function, for loops of your own."""
    return prototypes + (rate * rule.psi(prototypes, v))[:, None] * (v - prototypes)


def train_online(
    rule: Rule,
    prototypes: Float[ArrayLike, "codes d"],
    x: Float[ArrayLike, "rows d"] | Source,
    learning_rate: Schedule | float | None = None,
    *,
    steps: int,
    key: PRNGKeyArray,
    schedules: Mapping[str, Schedule] | None = None,
    rebuild: Rebuild | None = None,
    rebuild_every: int = 500,
    sample_weight: Float[ArrayLike, " rows"] | None = None,
    progress: Callable[[int], None] | None = None,
) -> Float[np.ndarray, "codes d"]:
    """Take `steps` steps, in runs that are each one `lax.scan`.

    A rule of your own sees the data as it is, in float64.

    Args:
        rule: Any rule.
        prototypes: The start.
        x: The rows, visited in shuffled passes.
        learning_rate: A number or an optax schedule. With None each prototype is the running mean
            of what drew it, weighted by psi, as in MacQueen's k-means.
        steps: The number of steps.
        key: Seeds the order of the rows.
        schedules: For fields of the rule, by step: `{"width": hard.decay(3, 0.5, steps)}`.
        rebuild: Makes the rule's graph afresh from the prototypes.
        rebuild_every: The steps between those graphs.
        sample_weight: Rows are drawn in proportion to these.
        progress: Called after each run with the steps done.
    """
    source, prototypes = (
        Source.of(x, sample_weight),
        np.asarray(as_matrix(prototypes, "prototypes")),
    )
    check_features(source.rows, prototypes.shape[1])
    check_finite(prototypes, "prototypes")
    check_rule(rule, prototypes)
    source = centred(source) if is_built_in(rule) else source.framed(Frame(0.0, 1.0), np.float64)
    assert (frame := source.frame) is not None
    length = RUN_LENGTH if rebuild is None else check_count(rebuild_every, "rebuild_every")

    schedules = dict(schedules or {})

    def advance(state: tuple, run: Run) -> tuple:
        now = rule
        if rebuild is not None:
            now = with_graph(rule, rebuild(np.asarray(frame.leave(state[0]))))
            now = placed(cast_floats(now, source.dtype))
        rates = sample(1 if learning_rate is None else learning_rate, run.step, "learning_rate")
        settings = {name: sample(s, run.step, name) for name, s in schedules.items()}
        rates, settings = cast_floats((rates * run.live, settings), source.dtype)
        return _run(now, state, run, rates, settings, bool(source.gaps))

    with jax.enable_x64(source.dtype == np.float64):
        rule = placed(cast_floats(rule, source.dtype))
        mass = np.zeros(len(prototypes), source.dtype) if learning_rate is None else None
        start = placed((frame.enter(prototypes, source.dtype), mass))
        settings = rule, learning_rate, schedules
        codes, _ = follow(advance, start, source, steps, key, settings, progress, length)
    result = np.asarray(frame.leave(codes))
    if not np.isfinite(result).all():
        raise FloatingPointError(
            "Training diverged. Keep psi finite, and the learning rate times psi below 2."
        )
    return result


@queued
def _run(
    rule: Rule,
    start: tuple[Float[Array, "codes d"], Float[Array, " codes"] | None],
    run: Run,
    rates: Float[Array, " steps"],
    settings: dict[str, Array],
    gaps: bool,
) -> tuple[Array, Array | None]:
    def one(carry: tuple[Array, Array | None], given: tuple) -> tuple[tuple, None]:
        (prototypes, mass), (row, rate, values) = carry, given
        now, v = with_settings(rule, values), run.pool[row]
        if mass is not None:
            mass = mass + rate * now.psi(prototypes, v)
            rate = rate / jnp.where(mass > 0, mass, 1)
        if gaps:  # with the missing features zeroed on both sides, any rule ignores them
            present = ~jnp.isnan(v)
            moved = step(now, prototypes * present, jnp.where(present, v, 0), rate)
            return (jnp.where(present, moved, prototypes), mass), None
        return (step(now, prototypes, v, rate), mass), None

    return jax.lax.scan(one, start, (run.order, rates, settings), unroll=4)[0]
